"""Objects on S3 and members of archives, as files in scratch that any worker can open.

A compressed tar can only be read forward. So rows set out in the archive's order, and a member that
the reader passes is kept if a row in flight needs it, or if a later row does and there is room.
An object stays for as long as there is room, since rows of other shards may be cut from it.
"""

import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from latentmill import files
from latentmill.archives.archive import Archive
from latentmill.archives.names import split
from latentmill.errors import BadRow, MachineFault, RowError
from latentmill.files import File, size_of
from latentmill.locations import CHUNK
from latentmill.media_root import MediaRoot, reading
from latentmill.s3.client import Refused
from latentmill.scratch import Scratch

T = TypeVar("T")


@dataclass(frozen=True, order=True, slots=True)
class Item:
    """One version of an object, or a member of one version of an archive."""

    source: str
    stamp: str
    place: int
    size: int
    member: str | None = field(compare=False)


@dataclass
class _Copy:
    lock: threading.Lock = field(default_factory=threading.Lock)
    path: Path | None = None


class Fetcher:
    """Copies take up to half of scratch. A row that needs more than that goes alone."""

    def __init__(self, media: MediaRoot, scratch: Scratch) -> None:
        self._media, self._scratch = media, scratch
        self._room = min(scratch.max_bytes, shutil.disk_usage(scratch.folder).free) / 2
        self._lock, self.stopped = threading.RLock(), False
        self._wanted = Counter[Item]()  # by rows that have not set out
        self._in_use = Counter[Item]()
        self._held: dict[Item, _Copy] = {}  # counted against the room
        self._spare: dict[Item, None] = {}  # objects that no row in flight needs, the oldest first
        self._spare_bytes = 0
        self._by_place: dict[tuple[str, str, int], Item] = {}

    def line_up(self, rows: Iterable[T], paths: Callable[[T], Iterable[str]]) -> Iterator[tuple[T, list[Item]]]:
        """Each row with the copies that it needs, in the order that reads each archive once."""
        later = []
        for row in rows:
            if copied := list(filter(self._needs_copy, paths(row))):
                later.append((row, copied))
            else:
                yield row, []
        found, copied = {}, sorted({path for _, copied in later for path in copied})
        for path, stamp in zip(copied, self._media.stamps(copied), strict=True):
            with suppress(RowError, Refused):  # the row meets it again, and fails
                if stamp:
                    found[path] = self._item(path, stamp)
        queue = [(row, [found[path] for path in copied if path in found]) for row, copied in later]
        with self._lock:
            for item in (item for _, needs in queue for item in needs):
                self._wanted[item] += 1
                self._by_place[item.source, item.stamp, item.place] = item
        yield from sorted(queue, key=lambda entry: entry[1])

    def has_room(self, needs: Iterable[Item]) -> bool:
        with self._lock:
            size = sum(item.size for item in set(needs) if item not in self._held or item in self._spare)
            return size <= max(0, self._room + self._spare_bytes)

    def reserve(self, needs: Sequence[Item]) -> ExitStack:
        """For a row that sets out. Close the result when the row no longer needs its files."""
        reserved = ExitStack()
        with self._lock:
            for item in needs:
                reserved.enter_context(self._using(item))
                self._wanted[item] -= 1
            while self._room < 0 and (idle := [item for item in self._held if not self._in_use[item]]):
                self._let_go(idle[-1])
        return reserved

    def sha256(self, path: str, stamp: str) -> str:
        """What is remote is fetched once, and the copy is hashed. A compressed tar's listing has the hashes."""
        member = split(path)[1]
        if not self._media.locate(path).remote or (member and self._media.archive(path, stamp).entry(member).sha256):
            return self._media.sha256(path, stamp)
        with self._using(item := self._item(path, stamp)):
            return files.sha256(self._fetch(item))

    @contextmanager
    def local(self, read: Mapping[str, File]) -> Iterator[dict[str, Path]]:
        """A path on disk for each file. A row's error names a file as the row does, and not its copy."""
        paths, copies = {}, {}
        with ExitStack() as stack:
            for written, file in read.items():
                if file.stamp and self._needs_copy(file.path):
                    stack.enter_context(self._using(item := self._item(file.path, file.stamp)))
                    with reading(written):
                        paths[written] = self._fetch(item)
                    copies[repr(paths[written].name)] = repr(written)
                else:
                    paths[written] = Path(self._media.locate(file.path).address)
            try:
                yield paths
            except RowError as error:
                for copy, written in copies.items():
                    error.args = (str(error).replace(copy, written),)
                raise

    def stop(self) -> None:
        """Rows that are fetching get a `MachineFault`."""
        self.stopped = True

    def close(self) -> None:
        with self._lock:
            for item in list(self._held):
                self._let_go(item)

    def _needs_copy(self, path: str) -> bool:
        return bool(split(path)[1]) or self._media.locate(path).remote

    def _item(self, path: str, stamp: str) -> Item:
        member = split(path)[1]
        place, size = self._media.archive(path, stamp).entry(member)[:2] if member else (-1, size_of(stamp))
        if size > self._scratch.max_bytes:
            raise BadRow(
                f"{path!r} takes {size / 1e9:.3g} GB, which is over scratch.max_gb; "
                "raise that, and run with --retry-failed"
            )
        return Item(self._media.locate(path).address, stamp, place, size, member)

    def _fetch(self, item: Item) -> Path:
        copy = self._held[item]
        if not item.member:
            with copy.lock:
                return copy.path or self._copy(item, self._media.locate(item.source).chunks(item.stamp))
        archive = self._media.archive(item.source, item.stamp)
        with archive.lock if archive.streamed else copy.lock:
            if copy.path:
                return copy.path
            for place in archive.on_the_way_to(item.place):
                if passed := self._by_place.get((item.source, item.stamp, place)):
                    self._keep(archive, passed)
            return self._unpack(archive, item)

    def _keep(self, archive: Archive, item: Item) -> None:
        with ExitStack() as stack:
            with self._lock:
                if (item in self._held and self._held[item].path) or not self.has_room([item]):
                    return
                stack.enter_context(self._using(item))
            self._unpack(archive, item)

    def _unpack(self, archive: Archive, item: Item) -> Path:
        with archive.open(item.place, item.member or "") as member:
            return self._copy(item, iter(lambda: member.read(CHUNK), b""))

    def _copy(self, item: Item, chunks: Iterable[bytes]) -> Path:
        path, file = self._scratch.new_file()
        try:
            with file:
                for chunk in chunks:
                    if self.stopped:
                        raise MachineFault("the run was stopped")
                    file.write(chunk)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        self._held[item].path = path
        return path

    @contextmanager
    def _using(self, item: Item) -> Iterator[None]:
        with self._lock:
            self._in_use[item] += 1
            self._unspare(item)
            if item not in self._held:
                self._held[item] = _Copy()
                while self._spare and self._room < item.size:
                    self._let_go(next(iter(self._spare)))
                self._take(item.size)
        try:
            yield
        finally:
            with self._lock:
                self._in_use[item] -= 1
                if not self._in_use[item] and not item.member and self._held[item].path:
                    self._spare[item] = None
                    self._spare_bytes += item.size
                elif not self._in_use[item] and not self._wanted[item]:
                    self._let_go(item)

    def _unspare(self, item: Item) -> None:
        if item in self._spare:
            del self._spare[item]
            self._spare_bytes -= item.size

    def _let_go(self, item: Item) -> None:
        if path := self._held.pop(item).path:
            path.unlink(missing_ok=True)
        self._unspare(item)
        self._take(-item.size)
        del self._in_use[item]
        if not self._wanted[item]:
            del self._wanted[item]
            self._by_place.pop((item.source, item.stamp, item.place), None)

    def _take(self, size: int) -> None:
        self._room -= size
        self._scratch.set_aside(size)
