"""Helping with a shard that another run holds, from its far end and by writing members only.

A helper leases each row, so that helpers divide the rows between them. The holder only looks for such a lease, just
before it encodes a row. So only the few rows that are at its workers when they meet can be encoded twice.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from latentmill.digest import digest
from latentmill.leases import POLL, Leases


class Helped(Exception):
    """A helper has taken the row."""


@dataclass
class RowLease:
    leases: Leases
    name: str
    helping: bool
    _waited: bool = False

    @classmethod
    def of(cls, leases: Leases, shard: str, contract: str, id: str, helping: bool) -> "RowLease":
        return cls(leases, f"{_rows_of(shard)}/{digest([contract, id])}", helping)

    def take(self) -> bool:
        """Whether this run is to go on with the row."""
        return not self.helping or not self.leases.grab(self.name)

    def end(self, encoded: bool) -> None:
        """That of a row that was encoded stays until it expires, which spares other helpers fetching its files."""
        if self.helping:
            (self.leases.abandon if encoded else self.leases.release)(self.name)

    def ask(self) -> None:
        if not self.helping and not self._waited and self.leases.exists(self.name):
            raise Helped

    def wait(self, over: Callable[[], bool]) -> None:
        self._waited = True
        while not over() and self.leases.holder(self.name):
            time.sleep(POLL / 5)


def end_help(leases: Leases, shard: str) -> None:
    leases.clear(_rows_of(shard))


def _rows_of(shard: str) -> str:
    return f"rows-of-{shard}"
