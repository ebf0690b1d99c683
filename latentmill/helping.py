"""Helping with a shard that another run holds, from its far end and by writing members only.

A helper leases each row. So does the holder, just before it encodes one, from when a helper has announced itself. Until
then it has only looked for that sign, so a run that is alone pays one request a row. A helper gives notice, in which
the holder leases the rows that were at its workers already.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from latentmill.ahead import ahead
from latentmill.digest import digest
from latentmill.leases import POLL, Leases


class Helped(Exception):
    """A helper has taken the row."""


@dataclass
class RowLease:
    leases: Leases
    shard: str
    key: object  # the contract and the row's id
    helping: bool
    _waited: bool = False
    unleased: bool = False  # although it is at the workers
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        return f"{_rows_of(self.shard)}/{digest(self.key)}"

    def take(self) -> bool:
        """Whether this run is to go on with the row."""
        return not self.helping or not self.leases.grab(self.name)

    def ask(self) -> None:
        """At the workers. A lease that is there, even an expired one, may stand for a member that has come since."""
        if self.helping:
            return
        self.unleased = not self.leases.exists(_sign(self.shard))
        if not self.unleased:
            seen = not self._waited and self.leases.exists(self.name)
            if (seen or self.leases.grab(self.name)) and not self._waited:
                raise Helped

    def take_late(self) -> None:
        with self._lock:
            if self.unleased:
                self.unleased = False
                self.leases.grab(self.name)

    def end(self, encoded: bool) -> None:
        """That of a row that was encoded stays until it expires, which spares helpers fetching its files."""
        with self._lock:
            self.unleased = False
        (self.leases.abandon if encoded else self.leases.release)(self.name)

    def wait(self, over: Callable[[], bool]) -> None:
        self._waited = True
        while not over() and self.leases.holder(self.name):
            time.sleep(POLL / 5)


def begin_help(leases: Leases, shard: str) -> None:
    leases.grab(_sign(shard))
    leases.abandon(_sign(shard))


def heed_helpers(leases: Leases, rows: Iterable[RowLease]) -> None:
    unleased = [row for row in rows if row.unleased]
    helped = {shard for shard in {row.shard for row in unleased} if leases.exists(_sign(shard))}
    deque(ahead(RowLease.take_late, [row for row in reversed(unleased) if row.shard in helped]), 0)


def end_help(leases: Leases, shard: str) -> None:
    leases.clear(_rows_of(shard))


def _sign(shard: str) -> str:
    return f"{_rows_of(shard)}/helped"


def _rows_of(shard: str) -> str:
    return f"rows-of-{shard}"
