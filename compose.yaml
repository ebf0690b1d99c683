# A Celery cluster on one host, which workers on other hosts can join. See docs/cluster.md.
# Every port is published on loopback only: Dagster's UI has no login, and whoever reaches it can run code.
name: latentmill

x-latentmill: &latentmill
  build: .
  init: true
  restart: unless-stopped
  working_dir: /dagster  # Dagster imports from its working folder, where a module of yours could hide latentmill's
  environment:
    DAGSTER_HOME: /dagster
    LATENTMILL_CONFIG: /project/latentmill.yaml
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${PASSWORD:?make one with `openssl rand -hex 16`}@${POSTGRES:-postgres:5432}/dagster
    CELERY_BROKER_URL: redis://:${PASSWORD}@${REDIS:-redis:6379}
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    HF_TOKEN:
  volumes:
    - ${PROJECT:?name the folder of your latentmill.yaml}:/project
    - ./examples/cluster/dagster.yaml:/dagster/dagster.yaml:ro
    - weights:/weights
    - locks:/locks
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${PASSWORD}
    healthcheck: {test: [CMD, pg_isready, --username, dagster, --host, 127.0.0.1], interval: 2s, retries: 30}
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --requirepass, "${PASSWORD}"]
    ports: ["127.0.0.1:6379:6379"]

  webserver:
    <<: *latentmill
    command: [dagster-webserver, --module-name, orchestration.definitions, --host, 0.0.0.0, --port, "3000"]
    ports: ["127.0.0.1:3000:3000"]

  daemon:
    <<: *latentmill
    command: [dagster-daemon, run, --module-name, orchestration.definitions]

  worker:
    <<: *latentmill
    command: [celery, --app, orchestration.cluster, worker, --loglevel, info]
    stop_grace_period: 1m

volumes:
  postgres:
  weights:
  locks:
