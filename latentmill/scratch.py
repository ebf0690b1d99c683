"""A run's own disk space, within a budget of bytes. Frames pass between processes as memory-mapped files in it."""

import fcntl
import mmap
import os
import pickle
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from latentmill.errors import MachineFault

_PREFIX, _LOCK = "latentmill-run-", ".scratch-lock"  # a user's own latentmill-run-nightly.lock must not match


@dataclass(frozen=True)
class Parcel:
    """A pickled value whose arrays lie in a file."""

    path: Path
    head: bytes
    spans: list[tuple[int, int]]
    size: int

    @classmethod
    def wrap(cls, value: object, folder: Path) -> "Parcel":
        buffers: list[pickle.PickleBuffer] = []
        head, spans = pickle.dumps(value, 5, buffer_callback=buffers.append), []
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            for buffer in buffers:
                start = file.tell()
                spans.append((start, start + file.write(buffer.raw())))
                file.write(bytes(-file.tell() % 64))
            file.write(b"\0")  # an empty file cannot be mapped
            return cls(Path(file.name), head, spans, file.tell())

    def unwrap(self) -> Any:
        with self.path.open("rb") as file:
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self.head, buffers=[view[start:end] for start, end in self.spans])


class Scratch:
    """One run's folder. A file beside it stays locked while the run lives, so the next run can clear a dead one's."""

    def __init__(self, parent: Path | None, max_bytes: float) -> None:
        parent = parent or Path(tempfile.gettempdir())
        parent.mkdir(parents=True, exist_ok=True)
        for path in parent.glob(f"{_PREFIX}*{_LOCK}"):
            with suppress(OSError), path.open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _clear(path)
        self._lock, self._lock_path = _new_lock(parent)
        self.folder = self._lock_path.with_suffix("")
        self.folder.mkdir(0o700)
        self.max_bytes = self._room = max_bytes
        self._parcels, self._changed = 0, threading.Condition()

    def new_file(self) -> tuple[Path, IO[bytes]]:
        try:
            descriptor, name = tempfile.mkstemp(prefix="copy-", dir=self.folder)
        except OSError as error:  # or a missing folder could pass for a row's missing file
            raise MachineFault(f"nothing can be written in {self.folder} ({error.strerror})") from None
        return Path(name), os.fdopen(descriptor, "wb")

    def wait_for_room(self) -> None:
        """A row's size is known only once it is prepared, so each worker can overdraw by one row."""
        with self._changed:
            self._changed.wait_for(lambda: self._room > 0 or not self._parcels)

    def hold(self, parcel: Parcel) -> None:
        with self._changed:
            self._parcels += 1
            self.set_aside(parcel.size)

    def release(self, parcel: Parcel) -> None:
        parcel.path.unlink(missing_ok=True)
        with self._changed:
            self._parcels -= 1
            self.set_aside(-parcel.size)

    def set_aside(self, size: int) -> None:
        """Take room without waiting for it, or give it back."""
        with self._changed:
            self._room -= size
            self._changed.notify_all()

    def close(self) -> None:
        _clear(self._lock_path)
        os.close(self._lock)


def _new_lock(parent: Path) -> tuple[int, Path]:
    while True:
        lock, name = tempfile.mkstemp(_LOCK, _PREFIX, parent)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (path := Path(name)).exists():  # until it was locked, another run could take it for a dead one's
            return lock, path
        os.close(lock)


def _clear(lock: Path) -> None:
    """The lock comes first and goes last, so that a kill or a late write leaves nothing that the next run misses."""
    shutil.rmtree(folder := lock.with_suffix(""), ignore_errors=True)
    if not folder.exists():
        lock.unlink(missing_ok=True)
