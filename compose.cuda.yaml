# docker compose --file compose.yaml --file compose.cuda.yaml up
services:
  worker:
    build:
      args: {DEVICE: cuda}
    gpus: all
