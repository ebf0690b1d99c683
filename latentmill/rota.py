"""Which shard a run takes next: one that no other run holds, and else one that it can help with."""

import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterable

from latentmill.heartbeat import Heartbeat
from latentmill.helping import begin_help
from latentmill.leases import ALL, POLL, Leases
from latentmill.ledger import Ledger
from latentmill.manifest import shard_name

_NOTICE = 3  # polls, by when the holder has seen a helper's sign
_HELP_AGAIN = 60.0  # seconds, by when the holder has saved what is left


class Rota:
    """Each shard is planned in its turn, so memory follows a shard and not the set."""

    def __init__(
        self, shards: int, leases: Leases, ledger: Callable[[int], Ledger], say: Callable[[str], None], helps: bool
    ) -> None:
        self._shards, self._leases, self._ledger, self._say, self._helps = shards, leases, ledger, say, helps
        self._waiting, self._next_look = deque[int](), 0.0
        self._held_up: dict[int, Ledger | None] = {}  # by another run; with what this one has done of each so far
        self._helped: dict[int, float] = {}
        self._announced: int | None = None  # the shard that it is about to help with

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, shards: Iterable[int]) -> None:
        self._waiting += shards

    def again(self, shard: Ledger) -> None:
        shard.set_aside()
        self._held_up[shard.number], self._next_look = shard, 0.0
        self._waiting.append(shard.number)

    def next(self, stopping: bool) -> Ledger | None:
        """A run that is stopping takes no more rows, and so needs no lease."""
        if time.monotonic() < self._next_look:
            return None
        for _ in range(len(self._waiting)):
            if shard := self._take(number := self._waiting.popleft(), stopping):
                return shard
            self._waiting.append(number)
        self._next_look = time.monotonic() + POLL
        return self._help() if self._helps else None

    def _take(self, number: int, stopping: bool) -> Ledger | None:
        lease = shard_name(number, self._shards)
        if stopping or not (holder := self._in_the_way(number, lease)):
            shard = self._held_up.get(number) or self._ledger(number)
            needs_lease = (shard.needs_new_plan or len(shard.plan.positions)) and not stopping
            if not needs_lease or not (holder := self._leases.take(lease)):
                if needs_lease or shard.needs_new_plan:
                    shard.refresh()
                return shard
        if number not in self._held_up:
            self._say(f"{holder} holds shard {lease}, so that waits")
            self._held_up[number] = None
        return None

    def _in_the_way(self, number: int, lease: str) -> Heartbeat | None:
        return self._leases.holder(lease) or (self._leases.holder(ALL) if number in self._held_up else None)

    def _help(self) -> Ledger | None:
        """Chosen at random, so that helpers spread out."""
        due = [n for n in self._waiting if time.monotonic() > self._helped.get(n, -math.inf) + _HELP_AGAIN]
        if self._announced is None or self._announced not in due:
            if due and self._leases.holder(name := shard_name(number := random.choice(due), self._shards)):
                begin_help(self._leases, name)
                self._announced, self._next_look = number, time.monotonic() + _NOTICE * POLL
            return None
        number, self._announced = self._announced, None
        self._waiting.remove(number)
        if number not in self._helped:
            self._say(f"helping with shard {shard_name(number, self._shards)}")
        self._helped[number] = time.monotonic()
        if shard := self._held_up[number]:
            shard.refresh()
        else:
            shard = self._ledger(number)
        shard.helping = shard.was_held = True
        return shard
