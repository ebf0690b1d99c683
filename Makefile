PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

export DAGSTER_DISABLE_TELEMETRY := 1
export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo test test-slow lint bench constraints

demo: $(INSTALLED)
	@$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/pytest -q -n auto --maxprocesses 8

# Needs chromium and ffmpeg on the PATH, and downloads the V-JEPA 2 weights.
test-slow: $(INSTALLED)
	$(BIN)/pytest -q -m slow --durations 10

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.vjepa2
	$(BIN)/python -m benchmarks.rerun

# Records what .venv holds as the tested versions. A local label such as +cpu would tie them to one build.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing latentmill and its dependencies into .venv; this takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
