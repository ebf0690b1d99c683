# docker build --tag latentmill .                        for a CPU
# docker build --tag latentmill --build-arg DEVICE=cuda .    for NVIDIA GPUs; torch brings its own CUDA libraries
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN --mount=source=constraints.txt,target=constraints.txt \
    pip install --no-cache-dir --constraint constraints.txt --extra-index-url "$TORCH_INDEX" torch torchvision

FROM base AS cuda
# torch.compile builds a launcher for each of its kernels.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists
RUN --mount=source=constraints.txt,target=constraints.txt \
    pip install --no-cache-dir --constraint constraints.txt torch torchvision

FROM ${DEVICE}
WORKDIR /source
RUN --mount=target=. pip install --no-cache-dir --constraint constraints.txt ".[cluster]"

# Any user may write to these, since `--user` and Kubernetes choose their own.
RUN useradd --uid 1000 --create-home latentmill && install --directory --mode 1777 /weights /locks /dagster /project
ENV XDG_CACHE_HOME=/weights LATENTMILL_LOCKS=/locks DAGSTER_DISABLE_TELEMETRY=1
VOLUME /weights
USER 1000
WORKDIR /project
CMD ["latentmill", "work"]
