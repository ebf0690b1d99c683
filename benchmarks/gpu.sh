#!/bin/sh
# The GPU tests and benchmarks, from a checkout, without Dagster or a download.
# The models have the released architectures and random weights. PYTHON names the interpreter.
# Given arguments, it runs the interpreter on those instead.
set -eu
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
if [ -d build/wheels ]; then  # from `make gpu-wheels`, for an offline host
    site=$(mktemp -d)
    trap 'rm -r "$site"' EXIT
    "${PYTHON:-python3}" -m pip install --quiet --no-index --no-deps --no-compile --target "$site" build/wheels/*.whl
    PYTHONPATH="$site:$PYTHONPATH"
fi
if [ $# -gt 0 ]; then
    "${PYTHON:-python3}" "$@"
    exit
fi
race() {
    "${PYTHON:-python3}" -m "benchmarks.$1" --precision "$2" --clips "$3" --stock-clips "$4" \
        --device cuda --weights random --no-dagster
}
"${PYTHON:-python3}" -m pytest tests/test_gpu.py
race vjepa2 float32 192 16
race vjepa2 bfloat16 1024 16
race shadow auto 1024 16
race shadow float32 256 16
race minimax_h3 reference 24 3
