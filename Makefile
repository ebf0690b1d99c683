PYTHON ?= python3
GPU_PYTHON_VERSION ?= 3.12
BIN := .venv/bin
INSTALLED := .venv/installed
DOWNLOAD := $(BIN)/pip download --quiet --constraint constraints.txt --dest build/wheels --only-binary :all: \
	--python-version $(GPU_PYTHON_VERSION) --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64

export DAGSTER_DISABLE_TELEMETRY := 1
export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo test test-slow lint bench gpu-wheels constraints

demo: $(INSTALLED)
	@$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/pytest -q -n auto --maxprocesses 8

# Needs chromium, ffmpeg and micromamba on the PATH, and downloads the real weights.
test-slow: $(INSTALLED) build/servers
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist worksteal -m slow --durations 10

build/servers:
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge \
		minio-server postgresql redis-server docker-compose

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# torchcodec needs FFmpeg's shared libraries, which come with the ffmpeg package.
bench: $(INSTALLED) build/servers
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.vjepa2
	$(BIN)/python -m benchmarks.shadow
	$(BIN)/python -m benchmarks.shadow --precision int8
	$(BIN)/python -m benchmarks.seeking
	$(BIN)/python -m benchmarks.h3_host
	$(BIN)/python -m benchmarks.exporting
	$(BIN)/python -m benchmarks.decoding
	$(BIN)/python -m benchmarks.lists
	$(BIN)/python -m benchmarks.rerun
	$(BIN)/python -m benchmarks.upkeep
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.spreading

# What benchmarks/gpu.sh needs on an offline host whose image has torch, torchvision, pytest and some version of transformers.
gpu-wheels: $(INSTALLED)
	rm -rf build/wheels
	$(DOWNLOAD) av pydantic
	$(DOWNLOAD) --no-deps transformers sentence-transformers tokenizers safetensors \
		diffusers accelerate importlib-metadata lazy-importer huggingface-hub httpx2 httpcore2 truststore kernels tomlkit

# Records what .venv holds as the tested versions. A local label such as +cpu would tie them to one build.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing latentmill and its dependencies into .venv; this takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[cluster,dev]'
	@touch $@
