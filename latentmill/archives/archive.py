"""A set's archives. Each version of one is listed once, and the listing is kept in the store."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import IO
from weakref import finalize

from latentmill.archives.formats import Tar, Zip, blaming_the_archive, open_archive
from latentmill.archives.listing import Entry, Listing, sha256
from latentmill.digest import digest
from latentmill.errors import BadRow, MissingMedia
from latentmill.locations import Location
from latentmill.store import SetFolder

_OPEN_AT_ONCE = 16
_READERS = 8  # of one archive; each reads its directory anew


class Archive:
    """One version of one archive. A compressed tar is read by whoever holds `lock`, and others side by side."""

    def __init__(self, path: Location, stamp: str, list_it: Callable[[Location, str], Listing]) -> None:
        self._path, self._stamp, self._list_it = path, stamp, list_it
        self._listing: Listing | None = None
        self._idle: list[Zip | Tar] = []
        self._readers = threading.Semaphore(_READERS if path.remote else 1)
        self.lock = threading.RLock()
        self._last_place = -1

    @property
    def listing(self) -> Listing:
        if not self._listing:
            with self.lock:
                self._listing = self._listing or self._list_it(self._path, self._stamp)
        return self._listing

    @property
    def streamed(self) -> bool:
        return bool(self.listing.streamed_places)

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
        with self.open(entry.place, member) as file:
            return sha256(file)

    def on_the_way_to(self, place: int) -> list[int]:
        """The places of the members that have to be unpacked to reach this one."""
        places, start = self.listing.streamed_places, self._last_place if self._last_place < place else -1
        return places[bisect_right(places, start) : bisect_left(places, place)]

    @contextmanager
    def open(self, place: int, member: str) -> Iterator[IO[bytes]]:
        turn = self.lock if self.streamed else self._readers
        with turn, blaming_the_archive(f"{member!r} in {self._path.name!r}"):
            try:
                reader = self._idle.pop()
            except IndexError:
                reader = open_archive(self._path, self._stamp)
                finalize(self, reader.close)
            self._last_place = place
            try:
                with reader.open(place) as file:
                    yield file
            finally:
                self._idle.append(reader)


def listing_prefix(stamp: str) -> str:
    """A listing's name begins with its archive's stamp, by which `gc` knows it from the manifests."""
    return f"archives/{digest(stamp)[:16]}-"


class Archives:
    """Without `keep`, a new listing lasts only as long as this does."""

    def __init__(self, folder: SetFolder | None, keep: bool) -> None:
        self._folder, self._keep = folder, keep
        self._unkept: dict[str, bytes] = {}
        self._lock = threading.Lock()
        self._recent = lru_cache(_OPEN_AT_ONCE)(lambda path, stamp: Archive(path, stamp, self._listing))

    def get(self, path: Location, stamp: str) -> Archive:
        with self._lock:
            return self._recent(path, stamp)

    def _listing(self, path: Location, stamp: str) -> Listing:
        name, folder = f"{listing_prefix(stamp)}{digest(path.real().address)[:16]}.parquet", self._folder
        if data := self._unkept.get(name) or (folder and folder.samples.load(name, bytes)):
            with suppress(ValueError, OSError):
                return Listing.from_bytes(data)
        listing = Listing.of(path, stamp)
        if path.stamp() != stamp:
            return listing
        if folder and self._keep:
            folder.mark_format()
            folder.samples.put(name, listing.to_bytes())
        else:
            self._unkept[name] = listing.to_bytes()
        return listing
