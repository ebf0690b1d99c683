"""Cheaper events on Dagster's SQLite storage. A run has three for each shard."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS


@contextmanager
def kept_connections(instance: dg.DagsterInstance) -> Iterator[None]:
    """For each event, Dagster would open the database, compile its statements and wait for the disk.

    With a write-ahead log, a power cut can then lose the last events, but cannot damage the database.
    """
    if not isinstance(events := instance.event_log_storage, SqliteEventLogStorage) or "_connect" in vars(events):
        yield
        return
    connect = events._connect

    @cache
    def engine(name: str) -> sqlalchemy.Engine:
        with connect(name) as first:  # which makes the tables
            made = sqlalchemy.create_engine(first.engine.url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS})
        sqlalchemy.event.listen(made, "connect", lambda new, _: new.execute("pragma synchronous = normal"))
        at_the_end.callback(made.dispose)
        return made

    with ExitStack() as at_the_end:
        vars(events)["_connect"] = lambda name: engine(name).begin()
        at_the_end.callback(vars(events).pop, "_connect")
        yield
