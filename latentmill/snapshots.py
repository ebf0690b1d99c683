"""Snapshots: an asset's rows under a name, for a training run to cite. `gc` keeps their members."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from latentmill.errors import DamagedRecord, NotReady, UsageError, suggest
from latentmill.store import AssetFolder, ContractFolder
from latentmill.tables import open_parquet, parquet_bytes


@dataclass(frozen=True)
class Snapshot:
    folder: ContractFolder
    table: pa.Table
    failed: int
    pending: int


def snapshot_names(asset: AssetFolder) -> list[str]:
    files = asset.storage.list(f"{asset.path}/snapshots")
    return sorted(name.removesuffix(".parquet") for name in files if name.endswith(".parquet"))


def read_snapshot(asset: AssetFolder, name: str, columns: Sequence[str] | None = None) -> Snapshot:
    def parse(data: bytes) -> Snapshot:
        file = open_parquet(data)
        about = json.loads(file.schema_arrow.metadata[b"latentmill"])
        return Snapshot(asset.under(about["contract"]), file.read(columns).combine_chunks(), *about["lacks"])

    try:
        snapshot = asset.load(_file(name), parse)
    except DamagedRecord:
        raise DamagedRecord(
            f"{asset.address}/{_file(name)} is damaged; restore it, "
            f"or give it up with `latentmill snapshot {asset.path} {name} --delete`"
        ) from None
    if not snapshot:
        raise NotReady(f"{asset.path} has no snapshot {name!r}; {suggest(name, snapshot_names(asset))}")
    return snapshot


def write_snapshot(asset: AssetFolder, name: str, snapshot: Snapshot) -> None:
    """One that exists is never replaced."""
    about = {"contract": snapshot.folder.id, "lacks": [snapshot.failed, snapshot.pending]}
    table = snapshot.table.replace_schema_metadata({"latentmill": json.dumps(about)})
    if not asset.create(_file(name), parquet_bytes(table)) and read_snapshot(asset, name) != snapshot:
        raise UsageError(f"{asset.path} has a snapshot {name!r} of other rows; choose another name, or --delete it")


def delete_snapshot(asset: AssetFolder, name: str) -> None:
    if name not in (names := snapshot_names(asset)):
        raise UsageError(f"{asset.path} has no snapshot {name!r}; {suggest(name, names)}")
    asset.storage.delete(f"{asset.path}/{_file(name)}")


def _file(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise UsageError(f"{name!r} is no name for a snapshot; use up to 100 letters, digits, dots, _ and -")
    return f"snapshots/{name}.parquet"
