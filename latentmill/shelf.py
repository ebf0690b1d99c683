"""What the store already holds under a contract, in any set, so that nothing is encoded twice."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.contract import member_key
from latentmill.errors import DamagedMember
from latentmill.member import Member, Part
from latentmill.store import ContractFolder, Store


class Shelf:
    def __init__(self, store: Store, own: ContractFolder) -> None:
        self._own = own
        self._folders = [own, *(folder for folder in store.everywhere(own.id) if folder != own)]
        self._listed: _ListedParts | None = None
        self._added: dict[str, str] = {}  # the member that holds each part written by this run
        self._lock = threading.Lock()
        self._claimed: set[str] = set()
        self._released = threading.Condition()

    def has_member(self, key: str, *, here: bool = False) -> bool:
        folders = [self._own] if here else self._folders
        return any(folder.storage.stat(folder.member_name(key)) for folder in folders)

    def adopt(self, key: str) -> Member | None:
        """A sound member with this key, listed or not, linked here if it lay in another set."""
        folder, member = self._find(key)
        if member and folder != self._own:
            folder.storage.copy(folder.member_name(key), self._own.member_name(key))
        return member

    def has_parts(self, digests: Mapping[str, str]) -> set[str]:
        return {name for name in digests if any(map(self.has_member, self._holders(digests, name)))}

    def parts(self, digests: Mapping[str, str]) -> dict[str, Part]:
        """Those of a member's parts that other sound members hold."""
        found = {}
        for name in digests:
            members = (self._find(key)[1] for key in self._holders(digests, name))
            if member := next(filter(None, members), None):
                found[name] = member.part(name)
        return found

    def add(self, member: Member) -> None:
        digests = member.digests
        key = member_key(digests)
        self._own.storage.write(self._own.member_name(key), member.data)
        if len(digests) > 1:
            self._added.update(dict.fromkeys(digests.values(), key))

    @contextmanager
    def claim(self, digests: Iterable[str]) -> Iterator[Callable[[Iterable[str]], None]]:
        """Wait until no other row of this run is making these parts. Gives a way to let some go early."""
        mine = set(digests)

        def release(some: Iterable[str]) -> None:
            with self._released:
                some = mine.intersection(some)
                mine.difference_update(some)
                self._claimed -= some
                self._released.notify_all()

        with self._released:
            self._released.wait_for(lambda: self._claimed.isdisjoint(mine))
            self._claimed |= mine
        try:
            yield release
        finally:
            release(mine)

    def _find(self, key: str) -> tuple[ContractFolder, Member | None]:
        for folder in self._folders:
            if folder.storage.stat(folder.member_name(key)):
                try:
                    return folder, folder.member(key)
                except DamagedMember:
                    if folder == self._own:  # members are only ever created, so make way
                        folder.storage.delete(folder.member_name(key))
        return self._own, None

    def _holders(self, digests: Mapping[str, str], name: str) -> Iterator[str]:
        if len(digests) == 1:
            return  # the part is the member, which is found by its key
        with self._lock:
            self._listed = self._listed or _ListedParts(self._folders)
        if key := self._added.get(digests[name]):
            yield key
        yield from self._listed.holders(digests[name])


class _ListedParts:
    """The parts in the manifests, sorted by digest, without a Python object for each."""

    def __init__(self, folders: list[ContractFolder]) -> None:
        manifests = (folder.manifest(*shard, ["parts"]) for folder in folders for shard in folder.shards())
        chunks = [chunk for manifest in manifests if manifest for chunk in manifest.table["parts"].chunks]
        pairs = pa.list_(pa.struct({"key": pa.string(), "value": pa.large_string()}))
        self._parts = pa.concat_arrays([pa.array([], pairs), *(chunk.cast(pairs) for chunk in chunks)])
        digests = self._parts.flatten().field("value").cast(pa.binary(32))
        unsorted = np.frombuffer(digests.buffers()[1] or b"", "S32", len(digests))
        order = np.argsort(unsorted)
        self._digests, self._rows = unsorted[order], pc.list_parent_indices(self._parts).to_numpy()[order]

    def holders(self, digest: str) -> Iterator[str]:
        first, end = (np.searchsorted(self._digests, digest.encode(), side) for side in ("left", "right"))
        for row in self._rows[first:end]:
            yield member_key({part["key"]: part["value"] for part in self._parts[int(row)].as_py()})
