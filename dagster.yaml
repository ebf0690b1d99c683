telemetry:
  enabled: false

# Dagster's sign-up dialog, which would cover the first page.
nux:
  enabled: false

# Runs that encode take turns, since each uses all of this machine's devices.
concurrency:
  pools:
    granularity: run
    default_limit: 1
