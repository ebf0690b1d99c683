"""A set's media, whether files, objects or members of archives: where they are, and what they hold."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from latentmill.archives.archive import Archive, Archives
from latentmill.archives.names import split
from latentmill.digest import digest, sha256_of
from latentmill.errors import BadRow, MissingMedia, unreadable
from latentmill.files import File
from latentmill.locations import Location
from latentmill.rows import is_absolute
from latentmill.stamps import Stamps

_HASHES_KEPT = 1 << 16


def not_there(path: str) -> MissingMedia:
    origin = "" if is_absolute(path) else ", which starts at the list's folder or the set's media_root"
    origin += ", with / between folders" if "\\" in path else ""
    return MissingMedia(f"there is no file {split(path)[0]!r}; put it there or correct the path{origin}")


@dataclass
class _Hash:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: str | None = None


class MediaRoot:
    """The folder where a set's relative paths start."""

    def __init__(self, folder: Location, archives: Archives) -> None:
        self._prefix, self._archives, self._stamps = f"{folder}/", archives, Stamps()
        self.id = digest(folder.real().address)[:16]
        self._hash_of = lru_cache(_HASHES_KEPT)(lambda file: _Hash())  # many rows may be cut from one long video

    def locate(self, path: str) -> Location:
        """The file or object, which for a member is its archive."""
        return Location.of(self._address(path))

    def stamp(self, path: str) -> str | None:
        return self.locate(path).stamp()

    def file(self, path: str) -> File:
        """As it is now. Raises if it is not there."""
        if not (stamp := self.stamp(path)):
            raise not_there(path)
        return File(path, stamp)

    def stamps(self, paths: Iterable[str], whole_set: bool = False) -> list[str | None]:
        """For planning. Those of objects may be as old as the run. After asking for a whole set's, call `close`."""
        return self._stamps.of(list(map(self._address, paths)), more_to_come=whole_set)

    def close(self) -> None:
        self._stamps.close()

    def archive(self, path: str, stamp: str) -> Archive:
        return self._archives.get(self.locate(path), stamp)

    def hashed(self, file: File, known: File | None, sha256: Callable[[str, str], str]) -> File:
        """Hash a file that was just stamped, unless it is the known one, unchanged or gone."""
        if "://" in file.path and not file.path.startswith("s3://"):
            raise BadRow(f"{file.path!r} is an address; download it, and give its local path or its s3://bucket/key")
        if known and known.sha256 and file.stamp in (known.stamp, None):
            return known
        if file.stamp is None:
            return file
        with (hashed := self._hash_of(file)).lock, reading(file.path):
            hashed.value = hashed.value or sha256(file.path, file.stamp)
        return File(file.path, file.stamp, hashed.value)

    def sha256(self, path: str, stamp: str) -> str:
        """Read where it lies."""
        if member := split(path)[1]:
            return self.archive(path, stamp).sha256(member)
        return sha256_of(self.locate(path).chunks(stamp))

    @contextmanager
    def unchanged(self, read: Sequence[File]) -> Iterator[None]:
        """Raise unless the files hold the bytes that were hashed, both before and after they are read.

        That outranks an error in reading them: a file that is still being written is not a bad row.
        """
        self._confirm(read := [file for file in read if not self.locate(file.path).remote])
        try:
            yield
        finally:
            self._confirm(read)

    def _address(self, path: str) -> str:
        path = split(path)[0]
        return path if is_absolute(path) else self._prefix + path

    def _confirm(self, read: Sequence[File]) -> None:
        for file in read:
            if self.file(file.path).stamp != file.stamp:
                raise MissingMedia(f"{file.path!r} changed while it was read; run again once it is fully written")


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise unreadable(repr(path), error) from None
