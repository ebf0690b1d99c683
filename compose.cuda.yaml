# docker compose --file compose.yaml --file compose.cuda.yaml up
services:
  worker:
    image: latentmill-worker-cuda  # or the CPU's image would do, if that was built before
    pull_policy: build
    build:
      args: {DEVICE: cuda}
    gpus: all
