#!/bin/sh
# The GPU tests and benchmarks, from a checkout, without Dagster or a download.
# The model has the released architecture and random weights. PYTHON names the interpreter.
set -eu
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
if [ -d build/wheels ]; then  # from `make gpu-wheels`, for an offline host
    site=$(mktemp -d)
    trap 'rm -r "$site"' EXIT
    "${PYTHON:-python3}" -m pip install --quiet --no-index --no-deps --no-compile --target "$site" build/wheels/*.whl
    PYTHONPATH="$site:$PYTHONPATH"
fi
"${PYTHON:-python3}" -m pytest tests/test_gpu.py
for precision in float32 bfloat16; do
    "${PYTHON:-python3}" -m benchmarks.vjepa2 --device cuda --weights random --no-dagster \
        --precision "$precision" --clips "${CLIPS:-96}"
done
