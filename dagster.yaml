telemetry:
  enabled: false

# Dagster's sign-up dialog, which would cover the first page.
nux:
  enabled: false

# The runs of backfills take turns, since each uses all of this machine's devices.
concurrency:
  runs:
    tag_concurrency_limits:
      - key: dagster/backfill
        limit: 1
