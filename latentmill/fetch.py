"""Members of archives, as files in scratch that any worker can open.

A compressed tar can only be read forward. So rows set out in the archive's order, and a member that
the reader passes is kept if a row in flight needs it, or if a later row does and there is room.
"""

import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from latentmill.archives.archive import Archive
from latentmill.archives.formats import CHUNK
from latentmill.archives.names import split
from latentmill.errors import BadRow, RowError
from latentmill.files import File
from latentmill.media_root import MediaRoot
from latentmill.scratch import Scratch

T = TypeVar("T")


@dataclass(frozen=True, order=True, slots=True)
class Packed:
    """A member of one version of an archive."""

    archive: str
    stamp: str
    place: int
    size: int
    name: str = field(compare=False)


class Fetcher:
    """Members take up to half of scratch. A row that needs more than that goes alone."""

    def __init__(self, media: MediaRoot, scratch: Scratch) -> None:
        self._media, self._scratch = media, scratch
        self._room = scratch.max_bytes / 2
        self._lock = threading.RLock()
        self._wanted = Counter[Packed]()  # by rows that have not set out
        self._in_use = Counter[Packed]()
        self._held: dict[Packed, Path | None] = {}  # counted against the room; with its copy, once there is one
        self._by_place: dict[tuple[str, str, int], Packed] = {}

    def line_up(self, rows: Iterable[T], paths: Callable[[T], Iterable[str]]) -> Iterator[tuple[T, list[Packed]]]:
        """Each row with the members that it needs, in the order that reads each archive once."""
        later = []
        for row in rows:
            if members := [path for path in paths(row) if split(path)[1]]:
                later.append((row, members))
            else:
                yield row, []
        found = {}
        for path in sorted({path for _, members in later for path in members}):
            with suppress(RowError):  # the row meets it again, and fails
                if stamp := self._media.stamp(path):
                    found[path] = self._packed(path, stamp)
        queue = [(row, [found[path] for path in members if path in found]) for row, members in later]
        with self._lock:
            for packed in (packed for _, needs in queue for packed in needs):
                self._wanted[packed] += 1
                self._by_place[packed.archive, packed.stamp, packed.place] = packed
        yield from sorted(queue, key=lambda item: item[1])

    def has_room(self, needs: Iterable[Packed]) -> bool:
        with self._lock:
            return sum(packed.size for packed in set(needs) if packed not in self._held) <= max(0, self._room)

    def reserve(self, needs: Sequence[Packed]) -> ExitStack:
        """For a row that sets out. Close the result when the row no longer needs its files."""
        reserved = ExitStack()
        with self._lock:
            for packed in needs:
                reserved.enter_context(self._using(packed))
                self._wanted[packed] -= 1
            while self._room < 0 and (idle := [packed for packed in self._held if not self._in_use[packed]]):
                self._let_go(idle[-1])
        return reserved

    @contextmanager
    def local(self, files: Mapping[str, File]) -> Iterator[dict[str, Path]]:
        """A path on disk for each file. A row's error names a member as the row does, and not its copy."""
        paths, copies = {}, {}
        with ExitStack() as stack:
            for written, file in files.items():
                if file.stamp and split(file.path)[1]:
                    packed = self._packed(file.path, file.stamp)
                    stack.enter_context(self._using(packed))
                    paths[written] = self._fetch(packed)
                    copies[repr(paths[written].name)] = repr(written)
                else:
                    paths[written] = Path(self._media.locate(file.path))
            try:
                yield paths
            except RowError as error:
                for copy, written in copies.items():
                    error.args = (str(error).replace(copy, written),)
                raise

    def close(self) -> None:
        with self._lock:
            for packed in list(self._held):
                self._let_go(packed)

    def _packed(self, path: str, stamp: str) -> Packed:
        name = split(path)[1] or ""
        entry = self._media.archive(path, stamp).entry(name)
        if entry.size > self._scratch.max_bytes:
            raise BadRow(
                f"{path!r} unpacks to {entry.size / 1e9:.3g} GB, which is over scratch.max_gb; "
                "raise that, and run with --retry-failed"
            )
        return Packed(str(Path(self._media.locate(path)).absolute()), stamp, entry.place, entry.size, name)

    def _fetch(self, packed: Packed) -> Path:
        archive = self._media.archive(packed.archive, packed.stamp)
        with archive.lock:
            if copy := self._held[packed]:
                return copy
            for place in archive.on_the_way_to(packed.place):
                if passed := self._by_place.get((packed.archive, packed.stamp, place)):
                    self._keep(archive, passed)
            return self._copy(archive, packed)

    def _keep(self, archive: Archive, packed: Packed) -> None:
        with ExitStack() as stack:
            with self._lock:
                if self._held.get(packed) or not self.has_room([packed]):
                    return
                stack.enter_context(self._using(packed))
            self._copy(archive, packed)

    def _copy(self, archive: Archive, packed: Packed) -> Path:
        copy = self._scratch.folder / f"member-{uuid4().hex}"
        try:
            with copy.open("xb") as file, archive.open(packed.place, packed.name) as member:
                shutil.copyfileobj(member, file, CHUNK)
        except BaseException:
            copy.unlink(missing_ok=True)
            raise
        self._held[packed] = copy
        return copy

    @contextmanager
    def _using(self, packed: Packed) -> Iterator[None]:
        with self._lock:
            self._in_use[packed] += 1
            if packed not in self._held:
                self._held[packed] = None
                self._take(packed.size)
        try:
            yield
        finally:
            with self._lock:
                self._in_use[packed] -= 1
                if not self._in_use[packed] and not self._wanted[packed]:
                    self._let_go(packed)

    def _let_go(self, packed: Packed) -> None:
        if copy := self._held.pop(packed):
            copy.unlink(missing_ok=True)
        self._take(-packed.size)
        del self._in_use[packed]
        if not self._wanted[packed]:
            del self._wanted[packed]
            self._by_place.pop((packed.archive, packed.stamp, packed.place), None)

    def _take(self, size: int) -> None:
        self._room -= size
        self._scratch.set_aside(size)
