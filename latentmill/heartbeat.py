"""How one process tells whether another, perhaps on another machine, is still there."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from latentmill.digest import digest

EVERY = 20.0  # seconds
LASTS = 120.0  # also covers clocks that differ by a minute


@dataclass(frozen=True)
class Heartbeat:
    host: str
    pid: int
    process: str | None  # when it began, since process ids are used again
    machine: str | None  # equal for processes that can see each other
    at: float

    @classmethod
    def now(cls) -> "Heartbeat":
        return cls(socket.gethostname(), os.getpid(), _began(os.getpid()), _machine(), time.time())

    @classmethod
    def from_text(cls, text: str | bytes) -> "Heartbeat":
        return cls(**json.loads(text))

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def expired(self) -> bool:
        return time.time() > self.at + LASTS

    @property
    def gone(self) -> bool:
        """On this machine that is known at once, and for certain."""
        return _began(self.pid) != self.process if self.machine and self.machine == _machine() else self.expired


@contextmanager
def beating(beat: Callable[[], None]) -> Iterator[None]:
    """Call it again and again in the background. One that fails is made up for by the next."""
    ended = threading.Event()

    def keep_on() -> None:
        while not ended.wait(EVERY):
            with suppress(Exception):
                beat()

    threading.Thread(target=keep_on, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _began(pid: int) -> str | None:
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else fields[18].decode()
    return None


def _machine() -> str | None:
    """A host's name will not do: containers share one, and each has process ids of its own."""
    with suppress(OSError):
        boot, ids = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
        return digest([boot, str(ids), os.getuid()])
    return None
