"""One asset's manifests and members under one contract."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache, partial

from latentmill.ahead import ahead
from latentmill.contract import Contract
from latentmill.digest import digest
from latentmill.errors import DamagedMember
from latentmill.manifest import Manifest, Summary, shard_name
from latentmill.member import Member, RunningChecksum
from latentmill.store.records import Folder, to_json
from latentmill.store.storage import update

MANIFEST = re.compile(r"(\d+)-of-(\d+)\.parquet")
_ENDING = ".safetensors"
_KEY = slice(-len(_ENDING))  # of a member's file name
_FOOTER_BYTES = 1 << 17
_IN_PIECES_FROM = 8 << 20  # bytes; the processor's cache still holds a smaller member once it is read
_decoded = lru_cache(4)(Manifest.from_bytes)  # a run reads one to plan, under its lease, and to save
_summaries: dict[str, tuple[str, Summary]] = {}  # by where the manifest is, with its tag


class ContractFolder(Folder):
    @property
    def id(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def target(self) -> str:
        """SET/ENCODER"""
        return self.path.rpartition("/")[0]

    def contract(self) -> Contract | None:
        return self.load_json("contract.json", Contract)

    def describe(self, contract: Contract) -> None:
        self.create("contract.json", to_json(asdict(contract)))

    def record_environment(self, environment: Mapping[str, str]) -> None:
        self.create(f"environments/{digest(environment)[:16]}.json", to_json(environment))

    def shards(self) -> list[tuple[int, int]]:
        """The shard and shard count of each manifest."""
        return sorted(self.manifest_tags())

    def manifest_tags(self) -> dict[tuple[int, int], str]:
        """By shard and shard count."""
        found = ((MANIFEST.fullmatch(blob.name), blob.tag) for blob in self.storage.scan(f"{self.path}/manifests"))
        return {(int(match[1]), int(match[2])): tag for match, tag in found if match}

    def manifest(self, shard: int, shards: int, columns: Sequence[str] | None = None) -> Manifest | None:
        return self.load(
            _manifest(shard, shards), partial(Manifest.from_bytes, columns=columns) if columns else _decoded
        )

    def summary(self, shard: int, shards: int) -> Summary | None:
        return self.load(_manifest(shard, shards), Summary.from_bytes, _FOOTER_BYTES)

    def summaries(self, shards: int) -> dict[int, tuple[Summary, str]]:
        """With their manifests' tags. A sensor asks at every tick, so only those that changed are read again."""

        def summary(shard: int) -> Summary | None:
            name = self.manifest_name(shard, shards)
            tag, known = _summaries.get(self.storage.locate(name), (None, None))
            if tag != tags[shard] and (blob := self.storage.read(name, _FOOTER_BYTES)):
                with self._parsing(_manifest(shard, shards)):
                    _summaries[self.storage.locate(name)] = blob.tag, (known := Summary.from_bytes(blob.data))
            return known

        tags = {shard: tag for (shard, of), tag in sorted(self.manifest_tags().items()) if of == shards}
        return {shard: (found, tags[shard]) for shard, found in zip(tags, ahead(summary, tags), strict=True) if found}

    def save(self, shard: int, shards: int, merge: Callable[[Manifest | None], Manifest | None]) -> None:
        """Replace a shard's manifest with what `merge` makes of the one that is there. None keeps it."""

        def change(data: bytes | None) -> bytes | None:
            with self._parsing(_manifest(shard, shards)):
                stored = None if data is None else _decoded(data)
            return merged.to_bytes() if (merged := merge(stored)) else None

        update(self.storage, self.manifest_name(shard, shards), change)

    def manifest_name(self, shard: int, shards: int) -> str:
        return f"{self.path}/{_manifest(shard, shards)}"

    def member_name(self, key: str) -> str:
        return member_in(self.path, key)

    def keys(self) -> set[str]:
        found = self.storage.leaves(f"{self.path}/members")
        return {name[_KEY] for start, names in found for name in names if name[:2] == start and name.endswith(_ENDING)}

    def sizes(self, but: Container[str] = ()) -> Iterator[tuple[str, int]]:
        """Each member's key and size. A copy of one in another folder is no member."""
        for blob in self.storage.scan(folder := f"{self.path}/members", wanted=lambda name: name[3:][_KEY] not in but):
            if f"{folder}/{blob.name}" == self.member_name(key := blob.name[3:][_KEY]):
                yield key, blob.size

    def has_member(self, key: str) -> bool:
        return self.storage.stat(self.member_name(key)) is not None

    def member(self, key: str, size: int | None = None, of_row: str | None = None) -> Member:
        """Given a row's id, an error names it and the remedy, for those who can only pass that on."""
        checksum = None if size and size < _IN_PIECES_FROM else RunningChecksum()
        try:
            if (data := self.storage.view(member_in(self.path, key), size, checksum)) is None:
                raise DamagedMember("is missing")
            return Member.check(data, key, checksum)
        except DamagedMember as error:
            if of_row is None:
                raise
            raise DamagedMember(
                f"the member of row {of_row!r} {error} ({member_in(self.address, key)}); "
                f"after `latentmill verify {self.target} --repair`, "
                "the next run encodes it again if it is still listed"
            ) from None

    def holders(self, part: str) -> list[str]:
        """The keys of the last few members that were stored with a part of this digest."""
        return self.load(_part(part), lambda data: data.decode().split()) or []

    def add_holder(self, part: str, key: str) -> None:
        def change(data: bytes | None) -> bytes | None:
            keys = (data or b"").decode().split()
            return None if key in keys else "\n".join([key, *keys[:3]]).encode()

        self.update(_part(part), change)


def member_in(folder: str, key: str) -> str:
    """Its name or its address, given that of a contract's folder."""
    return f"{folder}/members/{key[:2]}/{key}{_ENDING}"


def _part(digest: str) -> str:
    return f"parts/{digest[:2]}/{digest}"


def _manifest(shard: int, shards: int) -> str:
    return f"manifests/{shard_name(shard, shards)}.parquet"
