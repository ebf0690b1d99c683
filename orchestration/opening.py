"""Opening Dagster's instance in this process."""

from pathlib import Path

import dagster as dg

from latentmill.errors import UsageError

# Dagster would otherwise redirect standard output and error through `tee`, under the progress bar.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def open_instance(home: Path) -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
    except dg.DagsterInvalidConfigError as error:
        why = " ".join(error.errors[0].message.partition("Stack Trace")[0].split())
        raise UsageError(f"{home / 'dagster.yaml'}: {why}") from None
