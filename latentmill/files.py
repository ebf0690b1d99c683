"""Input files: the stamp that tells that one is unchanged, and the hash of what it holds."""

import errno
import hashlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_NOT_THERE = {errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES}


@dataclass(frozen=True)
class File:
    """One of a row's files as it was last seen. A relative path starts at the set's root."""

    path: str
    stamp: str | None = None
    sha256: str | None = None


def stamp(path: str | Path) -> str | None:
    """Changes whenever the file may have changed; None if no file is there.

    The ctime catches a rewrite that restores the size and mtime, as `cp -p` and rsync can.
    """
    try:
        info = os.stat(path)  # noqa: PTH116 - called for every row of every run
    except OSError as error:
        if error.errno in _NOT_THERE:
            return None
        raise
    return f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}" if stat.S_ISREG(info.st_mode) else None


def stamps(paths: Iterable[str]) -> list[str | None]:
    return list(map(stamp, paths))


def size_of(stamp: str) -> int:
    """Every stamp begins with it."""
    return int(stamp.partition(":")[0])


def mtime_of(stamp: str) -> int | None:
    """In nanoseconds. An object's stamp has none."""
    return int(fields[1]) if len(fields := stamp.split(":")) == 3 else None


def sync(path: Path) -> None:
    """Make a file's bytes or a folder's entries survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_whole(path: Path, data: bytes) -> None:
    """Write a file of the user's, so that nobody sees half of it."""
    with _written_beside(path, data) as temporary:
        temporary.replace(path)


def create_whole(path: Path, data: bytes) -> bool:
    """The same, unless it exists."""
    with _written_beside(path, data) as temporary:
        try:
            path.hardlink_to(temporary)
        except FileExistsError:
            return False
        except OSError:  # a file system without links
            temporary.rename(path)
    return True


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """A hidden name in the same folder. Whatever has it at the end is deleted."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _written_beside(path: Path, data: bytes) -> Iterator[Path]:
    with temporary_beside(path) as temporary:
        temporary.write_bytes(data)
        sync(temporary)
        yield temporary


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
