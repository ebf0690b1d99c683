"""The store's folders, from the top down. docs/store.md draws the tree."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from latentmill.ahead import ahead
from latentmill.contract import Contract
from latentmill.digest import digest
from latentmill.errors import DamagedMember, DamagedRecord, UsageError
from latentmill.locations import Location, looks_like_an_address
from latentmill.manifest import Manifest, Summary, shard_name
from latentmill.member import Member
from latentmill.s3.client import split
from latentmill.store.bucket import BucketStorage
from latentmill.store.folder import FolderStorage
from latentmill.store.storage import Storage, update

FORMAT = 1
_MANIFEST = re.compile(r"(\d+)-of-(\d+)\.parquet")
_CONTRACT = re.compile(r"[0-9a-f]{16}")
_FOOTER_BYTES = 1 << 17
_summaries: dict[str, tuple[str, Summary]] = {}  # by where the manifest is, with its tag
T = TypeVar("T")


@dataclass(frozen=True)
class Latest:
    """latest.json: what the latest run worked toward."""

    contract: str
    shards: int
    begun: str
    max_failed_fraction: float


@dataclass(frozen=True)
class Current:
    """current.json: what readers get, and the shard count of each contract that was ever completed."""

    contract: str
    shards: int
    completed: Mapping[str, int]


@dataclass(frozen=True)
class Folder:
    storage: Storage
    path: str

    def load(self, name: str, parse: Callable[[bytes], T], last: int | None = None) -> T | None:
        blob = self.storage.read(f"{self.path}/{name}", last)
        with self._parsing(name):
            return parse(blob.data) if blob else None

    def load_json(self, name: str, record: Callable[..., T]) -> T | None:
        return self.load(name, lambda data: record(**json.loads(data)))

    def create(self, name: str, data: bytes) -> bool:
        name = f"{self.path}/{name}"
        return not self.storage.stat(name) and self.storage.write(name, data)

    def put(self, name: str, data: bytes) -> None:
        self.update(name, lambda _: data)

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> None:
        with self._parsing(name):
            update(self.storage, f"{self.path}/{name}", change)

    @contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # Arrow's have no number
                raise
            raise DamagedRecord(
                f"{self.storage.locate(f'{self.path}/{name}')} is damaged ({error}); "
                "delete it, as `latentmill verify --repair` does a manifest, and run again, which keeps every member"
            ) from None


def to_json(values: Mapping[str, Any]) -> bytes:
    return json.dumps(values, indent=2).encode() + b"\n"


class ContractFolder(Folder):
    """One asset's manifests and members under one contract."""

    @property
    def id(self) -> str:
        return self.path.rpartition("/")[2]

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
        found = ((_MANIFEST.fullmatch(blob.name), blob.tag) for blob in self.storage.scan(f"{self.path}/manifests"))
        return {(int(match[1]), int(match[2])): tag for match, tag in found if match}

    def manifest(self, shard: int, shards: int, columns: Sequence[str] | None = None) -> Manifest | None:
        return self.load(_manifest(shard, shards), lambda data: Manifest.from_bytes(data, columns))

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
                stored = None if data is None else Manifest.from_bytes(data)
            return merged.to_bytes() if (merged := merge(stored)) else None

        update(self.storage, self.manifest_name(shard, shards), change)

    def manifest_name(self, shard: int, shards: int) -> str:
        return f"{self.path}/{_manifest(shard, shards)}"

    def member_name(self, key: str) -> str:
        return f"{self.path}/members/{key[:2]}/{key}.safetensors"

    def keys(self) -> set[str]:
        return {name[3:-12] for name in self.storage.list(f"{self.path}/members") if name.endswith(".safetensors")}

    def sizes(self) -> Iterator[tuple[str, int]]:
        """Each member's key and size."""
        blobs = self.storage.scan(f"{self.path}/members")
        return ((blob.name[3:-12], blob.size) for blob in blobs if blob.name.endswith(".safetensors"))

    def has_member(self, key: str) -> bool:
        return self.storage.stat(self.member_name(key)) is not None

    def member(self, key: str) -> Member:
        if (data := self.storage.view(self.member_name(key))) is not None:
            return Member.check(data, key)
        raise DamagedMember("is missing")

    def member_of(self, id: str, key: str) -> Member:
        """For those who read a row, and can only tell the user how to mend it."""
        try:
            return self.member(key)
        except DamagedMember as error:
            raise DamagedMember(
                f"the member of row {id!r} {error} ({self.storage.locate(self.member_name(key))}); "
                f"after `latentmill verify {self.path.rpartition('/')[0]} --repair`, the next run encodes it again"
            ) from None

    def holders(self, part: str) -> list[str]:
        """The keys of the last few members that were stored with a part of this digest."""
        return self.load(_part(part), lambda data: data.decode().split()) or []

    def add_holder(self, part: str, key: str) -> None:
        def change(data: bytes | None) -> bytes | None:
            keys = (data or b"").decode().split()
            return None if key in keys else "\n".join([key, *keys[:3]]).encode()

        self.update(_part(part), change)


class AssetFolder(Folder):
    def under(self, contract: str) -> ContractFolder:
        return ContractFolder(self.storage, f"{self.path}/{contract}")

    def contracts(self) -> list[ContractFolder]:
        return [self.under(name) for name in sorted(self.storage.folders(self.path)) if _CONTRACT.fullmatch(name)]

    def latest(self) -> Latest | None:
        return self.load_json("latest.json", Latest)

    def current(self) -> Current | None:
        return self.load_json("current.json", Current)

    def begin(self, contract: Contract, shards: int, max_failed_fraction: float, unattended: bool) -> Latest:
        """Work toward this contract and shard count. If they are new, no manifest counts as checked."""
        latest = Latest(contract.id, shards, "", max_failed_fraction)

        def change(data: bytes | None) -> bytes:
            nonlocal latest
            old = None if data is None else Latest(**json.loads(data))
            if unattended and (before := old or self.current()) and before.contract != contract.id:
                changes = contract.differences(terms) if (terms := self.under(before.contract).contract()) else []
                raise UsageError(
                    f"{self.path} would be encoded all over again ({'; '.join(changes) or 'its contract changed'}), "
                    f"which no sensor or schedule begins; undo that, or begin it with `latentmill run {self.path}`"
                )
            same = old and (old.contract, old.shards) == (contract.id, shards)
            begun = old.begun if old and same else datetime.now(UTC).isoformat(timespec="microseconds")
            latest = Latest(contract.id, shards, begun, max_failed_fraction)
            return to_json(asdict(latest))

        self.update("latest.json", change)
        return latest

    def complete(self, latest: Latest) -> None:
        def change(data: bytes | None) -> bytes:
            before = {} if data is None else Current(**json.loads(data)).completed
            return to_json(asdict(Current(latest.contract, latest.shards, {**before, latest.contract: latest.shards})))

        self.update("current.json", change)

    def forget(self, contract: str) -> None:
        """Delete an old contract. Readers lose it first, so that none opens half of it."""

        def change(data: bytes | None) -> bytes | None:
            if data is None:
                return None
            old = Current(**json.loads(data))
            return to_json(asdict(old) | {"completed": {id: n for id, n in old.completed.items() if id != contract}})

        self.update("current.json", change)
        self.storage.clear(self.under(contract).path)


class SetFolder(Folder):
    """Complete in itself, down to its format version, so that it can be moved alone."""

    @property
    def samples(self) -> Folder:
        return Folder(self.storage, f"{self.path}/samples")

    def encoders(self) -> list[str]:
        return sorted(set(self.storage.folders(self.path)) - {"samples"})

    def asset(self, encoder: str) -> AssetFolder:
        return AssetFolder(self.storage, f"{self.path}/{encoder}")

    def mark_format(self) -> None:
        self.create("format.json", to_json({"format": FORMAT}))


@dataclass(frozen=True)
class Store:
    storage: Storage

    @classmethod
    def at(cls, location: str | Path | Location) -> "Store":
        if Location.of(address := str(location)).remote:
            bucket, prefix = split(address)
            return cls(BucketStorage(bucket, f"{prefix.rstrip('/')}/".lstrip("/")))
        if looks_like_an_address(address):
            raise UsageError(f"the store {location} is neither a local folder nor s3://bucket/prefix")
        return cls(FolderStorage(Path(address).expanduser().absolute()))

    def sets(self) -> list[str]:
        found = []
        for name in self.storage.folders(""):
            with suppress(PermissionError):  # such as lost+found
                found += [name] if self.storage.stat(f"{name}/format.json") else []
        return sorted(found)

    def set(self, name: str) -> SetFolder:
        folder = SetFolder(self.storage, name)
        version = folder.load("format.json", lambda data: json.loads(data)["format"])
        if version not in (None, FORMAT):
            raise UsageError(
                f"{self.storage.locate(name)} has store format {version}, and this latentmill reads "
                f"format {FORMAT}; upgrade latentmill"
            )
        return folder

    def everywhere(self, contract: str) -> list[ContractFolder]:
        """This contract's folder in each asset that has one."""
        sets = [SetFolder(self.storage, name) for name in self.sets()]
        folders = [folder.asset(encoder).under(contract) for folder in sets for encoder in folder.encoders()]
        return [folder for folder in folders if self.storage.stat(f"{folder.path}/contract.json")]


def _part(digest: str) -> str:
    return f"parts/{digest[:2]}/{digest}"


def _manifest(shard: int, shards: int) -> str:
    return f"manifests/{shard_name(shard, shards)}.parquet"
