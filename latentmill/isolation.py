"""Telling a row that crashes its worker from a machine that crashes whatever it is given."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from latentmill.errors import Crash, Crashed

T = TypeVar("T")


class Turns:
    """Lets rows at the workers in the order of their coming: as many as keep them busy, or one alone."""

    def __init__(self, appetite: Callable[[], int]) -> None:
        self._appetite, self._changed = appetite, threading.Condition()
        self._line, self._inside, self._alone = deque[object](), 0, False

    @contextmanager
    def take(self, alone: bool = False) -> Iterator[None]:
        def my_turn() -> bool:
            return self._line[0] is me and self._inside < (1 if alone or self._alone else self._appetite())

        with self._changed:
            self._line.append(me := object())
            while not self._changed.wait_for(my_turn, 0.2):  # the appetite grows unannounced, as devices start
                pass
            self._line.popleft()
            self._inside, self._alone = self._inside + 1, alone
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._inside, self._alone = self._inside - 1, False
                self._changed.notify_all()


def isolated(turns: Turns, attempt: Callable[[Crash | None], T], prove: Callable[[Crash], None]) -> T:
    """Try a row in company. If a worker crashes, try it twice alone, on the device that crashed.

    After each of those `prove` must get a sound clip through the same workers, or raise the machine's fault.
    """
    try:
        with turns.take():
            return attempt(None)
    except Crash as first:
        crash = first
    with turns.take(alone=True):
        for _ in range(2):
            try:
                return attempt(crash)
            except Crash as again:
                prove(crash := again)
    remedy = "shorten it or scale it down" if crash.out_of_memory else "check that its files play, or remove it"
    raise Crashed(f"tried alone twice, {crash}, while a built-in clip passes; {remedy}")
