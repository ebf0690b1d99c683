"""Opening Dagster's instance in this process."""

from functools import lru_cache
from pathlib import Path

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage

from latentmill.errors import UsageError

# Dagster would otherwise redirect standard output and error through `tee`, under the progress bar.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def open_instance(home: Path) -> dg.DagsterInstance:
    try:
        instance = dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
    except dg.DagsterInvalidConfigError as error:
        why = " ".join(error.errors[0].message.partition("Stack Trace")[0].split())
        raise UsageError(f"{home / 'dagster.yaml'}: {why}") from None
    if isinstance(events := instance.event_log_storage, SqliteEventLogStorage):
        _keep_connections(events)
    return instance


def _keep_connections(events: SqliteEventLogStorage) -> None:
    """Dagster opens the database and compiles its statements anew for each event, which is half of what one costs."""
    connect = events._connect

    @lru_cache(2)  # the index, and the run's own
    def engine(name: str) -> sqlalchemy.Engine:
        with connect(name) as first:  # which makes the tables
            return sqlalchemy.create_engine(first.engine.url, connect_args={"timeout": 30})

    events._connect = lambda shard: engine(shard).begin()  # type: ignore[method-assign]
