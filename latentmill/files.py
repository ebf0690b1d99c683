"""Input files: the stamp that tells that one is unchanged, and the hash of what it holds."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from latentmill.errors import BadRow, MissingMedia

_NOT_THERE = {errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES}


@dataclass(frozen=True)
class File:
    """One of a row's files as it was last seen. The path is as the row writes it."""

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


def same_size(stamp: str, other: str | None) -> bool:
    return other is not None and stamp.partition(":")[0] == other.partition(":")[0]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def not_there(path: str) -> MissingMedia:
    origin = "" if path.startswith("/") else ", which starts at the list's folder or the set's media_root"
    return MissingMedia(f"there is no file {path!r}; put it there or correct the path{origin}")


class MediaRoot:
    """The folder where a set's relative paths start."""

    def __init__(self, folder: Path) -> None:
        self._prefix = f"{folder}/"

    def locate(self, path: str) -> str:
        return path if path.startswith("/") else self._prefix + path

    def stamp(self, path: str) -> str | None:
        return stamp(self.locate(path))

    def look(self, path: str, known: File | None) -> File:
        """Stamp a file, then hash it, unless it is the known one unchanged or gone."""
        if "://" in path:
            raise BadRow(f"{path!r} is an address; download it, and give the path of the local file")
        now = self.stamp(path)
        if known and known.sha256 and now in (known.stamp, None):
            return known
        if now is None:
            return File(path)
        try:
            return File(path, now, sha256(Path(self.locate(path))))
        except (FileNotFoundError, PermissionError) as error:
            raise MissingMedia(f"{path!r} cannot be read ({error.strerror}); check its permissions") from None

    @contextmanager
    def unchanged(self, files: Sequence[File]) -> Iterator[None]:
        """Raise unless the files hold the bytes that were hashed, both before and after they are read.

        That outranks an error in reading them: a file that is still being written is not a bad row.
        """
        self._confirm(files)
        try:
            yield
        finally:
            self._confirm(files)

    def _confirm(self, files: Sequence[File]) -> None:
        for file in files:
            if (now := self.stamp(file.path)) is None:
                raise not_there(file.path)
            if now != file.stamp:
                raise MissingMedia(f"{file.path!r} changed while it was read; run again once it is fully written")
