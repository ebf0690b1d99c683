"""Storage in a folder: a temporary file, fsync, and a rename under a lock."""

import fcntl
import os
import posixpath
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from latentmill.files import sync, temporary_beside
from latentmill.store.storage import Blob, Follow, Stored

_PIECE = 2 << 20  # bytes, which are still in the processor's cache when `follow` sees them
_POOLED_FROM = 600_000  # bytes; Arrow lets go of the interpreter to allocate, which costs a smaller read too much


@dataclass(frozen=True)
class FolderStorage:
    root: Path

    def locate(self, name: str) -> str:
        return f"{self._top}/{name}" if name else self._top

    @cached_property
    def _top(self) -> str:
        return str(self.root)

    def stat(self, name: str) -> str | None:
        try:
            return _tag((self.root / name).stat())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def list(self, folder: str) -> Iterator[str]:
        below = [""]
        while below:
            for entry in self._entries(posixpath.join(folder, start := below.pop())):
                if entry.is_dir():
                    below.append(f"{start}{entry.name}/")
                else:
                    yield start + entry.name

    def leaves(self, folder: str) -> Iterator[tuple[str, Iterable[str]]]:
        return ((name, _names(self.root / folder / name)) for name in self.folders(folder))

    def scan(self, folder: str, deep: bool = True, wanted: Callable[[str], bool] = bool) -> Iterator[Stored]:
        names = self.list(folder) if deep else (entry.name for entry in self._entries(folder) if not entry.is_dir())
        return _described(self.root / folder, filter(wanted, names))

    def folders(self, folder: str) -> Iterator[str]:
        return (entry.name for entry in self._entries(folder) if entry.is_dir())

    def read(self, name: str, last: int | None = None) -> Blob | None:
        try:
            with (self.root / name).open("rb", buffering=0) as file:
                info = os.fstat(file.fileno())
                if last:
                    file.seek(max(0, info.st_size - last))
                return Blob(file.readall(), _tag(info))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def view(self, name: str, size: int | None = None, follow: Follow | None = None) -> memoryview | None:
        try:
            descriptor = os.open(path := self.locate(name), os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            size = size or os.fstat(descriptor).st_size
            most = size + 1  # the last shows a file that is longer than expected
            data = os.read(descriptor, most) if size < _POOLED_FROM else _pooled_read(descriptor, most, follow)
            return memoryview(data if len(data) == size else Path(path).read_bytes())
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(descriptor)

    def write(self, name: str, data: bytes, replacing: str | None = None) -> bool:
        with self._temporary(name) as temporary:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                # The kernel's own timestamps are too coarse to tell two quick writes apart.
                os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
                os.fsync(file.fileno())
            return self._publish(temporary, name, replacing)

    def link(self, source: str, name: str, data: bytes) -> None:
        with self._temporary(name) as temporary:
            try:
                temporary.hardlink_to(self.root / source)
            except OSError:  # another file system, one without links, or a source that is gone
                self.write(name, data)
            else:
                self._publish(temporary, name, None)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.root / folder)

    def leftovers(self, folder: str) -> Iterator[Stored]:
        for place, _, names in os.walk(self.root / folder):
            temporary = (Path(place, name) for name in names if name[0] == "." and name.endswith(".tmp"))
            yield from _described(self.root, (str(path.relative_to(self.root)) for path in temporary))

    def discard(self, leftover: Stored) -> None:
        self.delete(leftover.name)

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as entries:
                yield from (entry for entry in entries if not entry.name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return

    def _temporary(self, name: str) -> AbstractContextManager[Path]:
        _make_folder((path := self.root / name).parent)
        return temporary_beside(path)

    def _publish(self, temporary: Path, name: str, replacing: str | None) -> bool:
        with (self.root / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.stat(name) != replacing:
                return False
            temporary.replace(self.root / name)
        sync(temporary.parent)
        return True


def _pooled_read(descriptor: int, size: int, follow: Follow | None) -> memoryview:
    """Arrow's allocator uses freed memory again, where malloc has a thread's big reads fault in every page."""
    data = memoryview(pa.allocate_buffer(size))
    if not follow:
        return data[: os.readv(descriptor, [data])]
    filled = 0
    while (count := os.readv(descriptor, [data[filled : filled + _PIECE]])) == _PIECE:
        filled += count
        follow(data[:filled])
    return data[: filled + count]


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - called for every member
    except FileNotFoundError:
        return []


def _described(folder: Path, names: Iterator[str]) -> Iterator[Stored]:
    for name in names:
        with suppress(FileNotFoundError):
            info = os.stat(f"{folder}/{name}")  # noqa: PTH116 - called for every member
            yield Stored(name, info.st_size, _tag(info))


def _tag(info: os.stat_result) -> str:
    return f"{info.st_size}:{info.st_mtime_ns}"


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)
