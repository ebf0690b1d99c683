"""Leases on an asset's shards. They only save work: nothing is lost if two runs both believe that they hold one."""

import json
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from uuid import uuid4

from latentmill import heartbeat
from latentmill.ahead import ahead
from latentmill.errors import MachineFault
from latentmill.heartbeat import Heartbeat, beating
from latentmill.progress import Progress
from latentmill.store import AssetFolder

ALL = "all"  # what `gc` holds, if nobody holds any other
POLL = 1.0  # seconds between two looks at a lease that is waited for


class Leases:
    """Those of one holder."""

    def __init__(self, asset: AssetFolder) -> None:
        self._storage, self._folder = asset.storage, f"{asset.path}/leases"
        self._id, self._held, self._lock = uuid4().hex, set[str](), threading.RLock()
        self._renewed, self._lapsed = math.inf, False

    @contextmanager
    def kept(self) -> Iterator["Leases"]:
        """Renew them while this lasts, and then give them up."""
        try:
            with beating(self._renew):
                yield self
        finally:
            with suppress(MachineFault, OSError):  # then they expire
                for name in list(self._held):
                    self.release(name)

    @property
    def lapsed(self) -> bool:
        """Whether they may have expired at any time, as while the machine slept."""
        return self._lapsed or time.time() > self._renewed + heartbeat.LASTS

    def holder(self, name: str) -> Heartbeat | None:
        """Who else has it."""
        return self._look(name)[0]

    def take(self, name: str) -> Heartbeat | None:
        """None if it is ours now, and else whoever is in the way.

        Each side writes its own lease before it looks for the other's, so `gc` and a run cannot miss each other.
        """
        if not (holder := self.grab(name)):
            rivals = self._storage.list(self._folder) if name == ALL else [ALL]
            if holder := next(filter(None, map(self.holder, rivals)), None):
                self.release(name)
        return holder

    def grab(self, name: str) -> Heartbeat | None:
        """The same without a look for `gc`, for what lies within a lease that someone has taken."""
        if not (holder := self._write(name)):
            self._held.add(name)
        return holder

    def exists(self, name: str) -> bool:
        """Even if it has expired."""
        return self._storage.stat(f"{self._folder}/{name}") is not None

    def wait(self, name: str, progress: Progress, take: bool) -> None:
        """Until it is ours, or just until it is free."""
        look = self.take if take else self.holder
        if holder := look(name):
            progress.say(f"Waiting for {holder}, which holds {self._storage.locate(f'{self._folder}/{name}')}")
            while look(name):
                time.sleep(POLL)

    def release(self, name: str) -> bool:
        """Whether it was ours."""
        with self._lock:
            held = name in self._held
            self._held.discard(name)
        if held and not self.holder(name):
            self._storage.delete(f"{self._folder}/{name}")
        return held

    def abandon(self, name: str) -> None:
        """Leave it to expire."""
        self._held.discard(name)

    def clear(self, folder: str) -> None:
        names = [f"{self._folder}/{folder}/{name}" for name in self._storage.list(f"{self._folder}/{folder}")]
        deque(ahead(self._storage.delete, names), 0)

    def _look(self, name: str) -> tuple[Heartbeat | None, str | None]:
        if not (blob := self._storage.read(f"{self._folder}/{name}")):
            return None, None
        with suppress(ValueError, TypeError, KeyError):
            lease = json.loads(blob.data)
            beat = Heartbeat(**lease["heartbeat"])
            if lease["holder"] != self._id and not beat.expired and not beat.gone:
                return beat, blob.tag
        return None, blob.tag

    def _write(self, name: str) -> Heartbeat | None:
        while True:
            holder, tag = self._look(name)
            lease = json.dumps({"holder": self._id, "heartbeat": asdict(Heartbeat.now())}).encode()
            if holder or self._storage.write(f"{self._folder}/{name}", lease, tag):
                self._lapsed, self._renewed = self.lapsed, time.time()
                return holder

    def _renew(self) -> None:
        for name in list(self._held):
            with self._lock:
                if name in self._held:
                    self._write(name)
