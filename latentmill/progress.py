"""How long work tells whoever is watching."""

import mmap
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

sign: bytearray | mmap.mmap = bytearray(8)  # in a worker, memory that its parent watches


def still_working() -> None:
    """For any loop in a worker that can outlast `hang_after`. It costs next to nothing."""
    sign[:] = time.monotonic_ns().to_bytes(8)


class Progress:
    """Tells no one. The command line draws bars, and a Dagster run writes to its log.

    Both methods may be called from any thread.
    """

    def say(self, text: str) -> None:
        """Something that the user should know."""

    def show(self, label: str, done: int, total: int) -> None:
        """How far the work of that name has come."""


def shown(items: Iterable[T], label: str, total: int, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items):
        progress.show(label, done, total)
        yield item
