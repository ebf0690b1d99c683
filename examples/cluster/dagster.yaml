# The instance of a Celery cluster. Its web server, daemon and workers all have this file in their DAGSTER_HOME.
telemetry:
  enabled: false
nux:
  enabled: false

storage:
  postgres:
    postgres_url: {env: DAGSTER_POSTGRES_URL}

run_launcher:
  module: orchestration.cluster
  class: Launcher

# A run that was lost or pre-empted goes on elsewhere. One whose step failed has had its retries.
run_retries:
  enabled: true
  max_retries: 20
  retry_on_asset_or_op_failure: false

# The sensor latentmill_dead_runs keeps the pool's limit at the number of workers.
concurrency:
  runs:
    max_concurrent_runs: -1
  pools:
    granularity: run
    default_limit: 1

# A worker's files are out of the web server's reach, so what a run prints stays in the worker's output.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
