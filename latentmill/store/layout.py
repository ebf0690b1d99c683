"""The store's folders, from the top down. docs/store.md draws the tree."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from latentmill.contract import Contract
from latentmill.errors import UsageError
from latentmill.locations import Location, looks_like_an_address
from latentmill.s3.client import split
from latentmill.store.bucket import BucketStorage
from latentmill.store.contracts import ContractFolder
from latentmill.store.folder import FolderStorage
from latentmill.store.records import Folder, to_json
from latentmill.store.storage import Storage

FORMAT = 1

_CONTRACT = re.compile(r"[0-9a-f]{16}")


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
