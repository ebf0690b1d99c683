"""A set's archives. Each version of one is listed once, and the listing is kept in the store."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO
from weakref import finalize

from latentmill import files
from latentmill.archives.formats import Tar, Zip, blaming_the_archive, open_archive
from latentmill.archives.listing import Entry, Listing, sha256
from latentmill.digest import digest
from latentmill.errors import BadRow, MissingMedia
from latentmill.store import SetFolder

_OPEN_AT_ONCE = 16


class Archive:
    """One version of one archive. Its members are read one at a time, by whoever holds `lock`."""

    def __init__(self, path: Path, list_it: Callable[[], Listing]) -> None:
        self._path, self._list_it = path, list_it
        self._listing: Listing | None = None
        self._reader: Zip | Tar | None = None
        self.lock = threading.RLock()
        self._last_place = -1
        self._hashes: dict[int, str] = {}

    @property
    def listing(self) -> Listing:
        if not self._listing:
            with self.lock:
                self._listing = self._listing or self._list_it()
        return self._listing

    def entry(self, member: str) -> Entry:
        entry, damage = self.listing.entries.get(member), self.listing.damage
        if problem := entry.problem if entry else damage:
            raise BadRow(problem)
        if not entry:
            raise MissingMedia(f"{self._path.name!r} has no member {member!r}; add it or correct the path")
        return entry

    def sha256(self, member: str) -> str:
        if (entry := self.entry(member)).sha256:
            return entry.sha256
        with self.lock:
            if entry.place not in self._hashes:
                with self.open(entry.place, member) as file:
                    self._hashes[entry.place] = sha256(file)
            return self._hashes[entry.place]

    def on_the_way_to(self, place: int) -> list[int]:
        """The places of the members that have to be unpacked to reach this one."""
        places, start = self.listing.streamed_places, self._last_place if self._last_place < place else -1
        return places[bisect_right(places, start) : bisect_left(places, place)]

    @contextmanager
    def open(self, place: int, member: str) -> Iterator[IO[bytes]]:
        with self.lock, blaming_the_archive(f"{member!r} in {self._path.name!r}"):
            if not self._reader:
                self._reader = open_archive(self._path)
                finalize(self, self._reader.close)
            self._last_place = place
            with self._reader.open(place) as file:
                yield file


class Archives:
    """Without `keep`, a new listing lasts only as long as this does."""

    def __init__(self, folder: SetFolder | None, keep: bool) -> None:
        self._folder, self._keep = folder, keep
        self._unkept: dict[str, bytes] = {}
        self._lock = threading.Lock()
        self._recent = lru_cache(_OPEN_AT_ONCE)(lambda path, stamp: Archive(path, lambda: self._listing(path, stamp)))

    def get(self, path: Path, stamp: str) -> Archive:
        with self._lock:
            return self._recent(path, stamp)

    def _listing(self, path: Path, stamp: str) -> Listing:
        name, folder = f"archives/{digest([str(path.resolve()), stamp])}.parquet", self._folder
        if data := self._unkept.get(name) or (folder and folder.samples.load(name, bytes)):
            with suppress(ValueError, OSError):
                return Listing.from_bytes(data)
        listing = Listing.of(path)
        if files.stamp(path) != stamp:
            return listing
        if folder and self._keep:
            folder.mark_format()
            folder.samples.update(name, lambda _: listing.to_bytes())
        else:
            self._unkept[name] = listing.to_bytes()
        return listing
