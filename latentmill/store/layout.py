"""The store's folders, from the top down. docs/store.md draws the tree."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from latentmill.contract import Contract
from latentmill.digest import digest
from latentmill.errors import DamagedMember, LatentmillError, UsageError
from latentmill.manifest import Manifest, Summary, shard_name
from latentmill.member import Member
from latentmill.store.folder import FolderStorage
from latentmill.store.storage import Storage, update

FORMAT = 1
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

    def load(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        blob = self.storage.read(f"{self.path}/{name}")
        with self._parsing(name):
            return parse(blob.data) if blob else None

    def load_json(self, name: str, record: Callable[..., T]) -> T | None:
        return self.load(name, lambda data: record(**json.loads(data)))

    def create(self, name: str, data: bytes) -> bool:
        name = f"{self.path}/{name}"
        return not self.storage.stat(name) and self.storage.write(name, data)

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> None:
        with self._parsing(name):
            update(self.storage, f"{self.path}/{name}", change)

    @contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError) as error:
            raise LatentmillError(
                f"{self.storage.locate(f'{self.path}/{name}')} is damaged ({error}); "
                "delete it and run again, which keeps every member"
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

    def record_environment(self, environment: Mapping[str, str]) -> None:
        self.create(f"environments/{digest(environment)[:16]}.json", to_json(environment))

    def shards(self) -> list[tuple[int, int]]:
        """The shard and shard count of each manifest."""
        names = self.storage.list(f"{self.path}/manifests")
        matches = (re.fullmatch(r"(\d+)-of-(\d+)\.parquet", name) for name in names)
        return sorted((int(match[1]), int(match[2])) for match in matches if match)

    def manifest(self, shard: int, shards: int, columns: Sequence[str] | None = None) -> Manifest | None:
        return self.load(_manifest(shard, shards), lambda data: Manifest.from_bytes(data, columns))

    def summary(self, shard: int, shards: int) -> Summary | None:
        return self.load(_manifest(shard, shards), Summary.from_bytes)

    def save(self, shard: int, shards: int, merge: Callable[[Manifest | None], Manifest | None]) -> None:
        """Replace a shard's manifest with what `merge` makes of the one that is there. None keeps it."""

        def change(data: bytes | None) -> bytes | None:
            merged = merge(None if data is None else Manifest.from_bytes(data))
            return merged.to_bytes() if merged else None

        self.update(_manifest(shard, shards), change)

    def member_name(self, key: str) -> str:
        return f"{self.path}/members/{key[:2]}/{key}.safetensors"

    def keys(self) -> set[str]:
        return {name[3:-12] for name in self.storage.list(f"{self.path}/members") if name.endswith(".safetensors")}

    def has_member(self, key: str) -> bool:
        return self.storage.stat(self.member_name(key)) is not None

    def member(self, key: str) -> Member:
        if blob := self.storage.read(self.member_name(key)):
            return Member.check(blob.data, key)
        raise DamagedMember("is missing")

    def member_of(self, id: str, key: str) -> Member:
        """For those who read a row, and can only tell the user how to mend it."""
        try:
            return self.member(key)
        except DamagedMember as error:
            raise DamagedMember(
                f"the member of row {id!r} {error}; delete {self.storage.locate(self.member_name(key))} "
                "if it is there, and `latentmill run` encodes it again"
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

    def latest(self) -> Latest | None:
        return self.load_json("latest.json", Latest)

    def current(self) -> Current | None:
        return self.load_json("current.json", Current)

    def begin(self, contract: Contract, shards: int, max_failed_fraction: float) -> Latest:
        """Work toward this contract and shard count. If they are new, no manifest counts as checked."""
        self.under(contract.id).create("contract.json", to_json(asdict(contract)))
        latest = Latest(contract.id, shards, "", max_failed_fraction)

        def change(data: bytes | None) -> bytes:
            nonlocal latest
            old = None if data is None else Latest(**json.loads(data))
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
    def at(cls, location: str | Path) -> "Store":
        if "://" in str(location):
            raise UsageError(f"the store {location} is an address; it must be a local folder")
        return cls(FolderStorage(Path(location).expanduser().absolute()))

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
