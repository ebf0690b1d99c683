"""The reader. It needs neither Dagster, nor a decoder, nor the configuration."""

import json
import operator
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from latentmill.ahead import ahead
from latentmill.contract import Contract
from latentmill.errors import NotReady, suggest
from latentmill.lists.versions import newest_version
from latentmill.manifest import SCHEMA, Manifest
from latentmill.status import is_blocked, read_status
from latentmill.store import ContractFolder, Store

if TYPE_CHECKING:
    import pandas as pd
    import torch

_COLUMNS = ["id", "source", "line", "row", "member", "kind", "shapes", "bytes"]


@dataclass(frozen=True)
class Sample:
    id: str
    tensors: dict[str, "torch.Tensor"]
    meta: dict[str, Any]
    row: dict[str, Any]
    path: str


class Dataset:
    """The encoded rows of one asset under one contract, in the list's order, as they were when opened.

    `failed` and `pending` count the listed rows that it does not hold.
    """

    def __init__(self, folder: ContractFolder, contract: Contract, manifests: pa.Table, listed: int) -> None:
        self._folder, self.contract = folder, contract
        done = manifests.filter(manifests["member"].is_valid())
        self._rows = done.sort_by([(name, "ascending") for name in ("source", "line", "id")]).combine_chunks()
        self.failed = len(manifests) - int(manifests["kind"].null_count)
        self.pending = max(listed, len(manifests)) - len(done) - self.failed

    def __repr__(self) -> str:
        return f"<Dataset {self._folder.path}: {len(self)} rows ({self.failed} failed, {self.pending} pending)>"

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Sample]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, id: object) -> bool:
        return id in self._positions

    def __getitem__(self, id: str | int) -> Sample:
        """A sample by its id, or by its position if given a number."""
        from safetensors.torch import load

        if isinstance(id, str) and id not in self:
            raise KeyError(f"{id!r} is not among the encoded rows; {self.failed} failed and {self.pending} are pending")
        position = self._positions[id] if isinstance(id, str) else operator.index(id)
        id, row, key = (self._rows[name][position].as_py() for name in ("id", "row", "member"))
        path = self._folder.storage.locate(self._folder.member_name(key))
        member = self._folder.member_of(str(id), key)
        return Sample(str(id), load(member.data), member.meta, json.loads(row), path)

    @property
    def ids(self) -> list[str]:
        return list(self._positions)

    def to_pandas(self) -> "pd.DataFrame":
        """A line for each row: its fields, `member`, `member_bytes`, and `<tensor>_shape` for each tensor."""
        import pandas as pd

        rows, keys, sizes, shapes = (self._rows[name].to_pylist() for name in ("row", "member", "bytes", "shapes"))
        return pd.DataFrame(
            {"member": key, "member_bytes": size}
            | {f"{name}_shape": tuple(shape) for name, shape in tensors}
            | json.loads(row)
            for row, key, size, tensors in zip(rows, keys, sizes, shapes, strict=True)
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {id: position for position, id in enumerate(self._rows["id"].to_pylist())}


def open(
    store: str | Path, set: str, encoder: str, *, contract: Contract | str | None = None, partial: bool = False
) -> Dataset:
    """The last contract that was completed, or the one named; with `partial`, what the latest run has so far."""
    root = Store.at(store)
    if set not in root.sets():
        raise NotReady(f"no run has begun a set {set!r} in {store}; {suggest(set, root.sets())}")
    set_folder, name = root.set(set), f"{set}/{encoder}"
    asset = set_folder.asset(encoder)
    if not (latest := asset.latest()):
        raise NotReady(f"no run has begun an encoder {encoder!r} on {set}; {suggest(encoder, set_folder.encoders())}")
    current = asset.current()
    completed = current.completed if current else {}
    chosen = str(contract or (current.contract if current and not partial else latest.contract))
    so_far = partial and chosen == latest.contract
    if not so_far and chosen not in completed:
        if chosen != latest.contract:
            raise NotReady(f"{name} never completed a contract {chosen!r}; {suggest(chosen, completed)}")
        status = read_status(set_folder, encoder)
        raise NotReady(
            f"{name} was never completed{' and is blocked by max_failed_fraction' if status.blocked else ''}: "
            f"of {status.rows} rows, {status.done} are done, {status.failed} failed and "
            f"{status.pending} pending; see `latentmill status` and `latentmill failures`, or pass partial=True"
        )

    folder, shards = asset.under(chosen), latest.shards if so_far else completed[chosen]
    manifests = list(ahead(lambda shard: folder.manifest(shard, shards, _COLUMNS), range(shards)))
    if not (terms := folder.contract()) or not (so_far or all(manifests)):
        raise NotReady(f"files are missing from {root.storage.locate(folder.path)}; `latentmill run` writes them again")
    table = _together(
        [manifest for manifest in manifests if manifest and (not so_far or manifest.begun == latest.begun)]
    )
    version = newest_version(set_folder)
    dataset = Dataset(folder, terms, table, version.rows if version else 0)
    rows = len(dataset) + dataset.failed + dataset.pending
    if not partial and is_blocked(dataset.failed, rows, latest.max_failed_fraction):
        raise NotReady(
            f"{name} is blocked: {dataset.failed} of {rows} rows failed, and max_failed_fraction is "
            f"{latest.max_failed_fraction:g}; see `latentmill failures`, or pass partial=True"
        )
    if not partial and dataset.pending:
        left_out = f"{dataset.pending} of its {rows} rows are pending and left out"
        warnings.warn(f"{name}: {left_out}; finish them with `latentmill run`", stacklevel=2)
    return dataset


def _together(manifests: list[Manifest]) -> pa.Table:
    """A row that moved to another compressed tar can be in two shards until both have run. The later list wins."""
    table = SCHEMA.empty_table().select(_COLUMNS)
    for number in sorted({manifest.list_number for manifest in manifests}, reverse=True):
        older = pa.concat_tables(manifest.table for manifest in manifests if manifest.list_number == number)
        superseded = pc.is_in(older["id"], table["id"].combine_chunks(), skip_nulls=True)
        table = pa.concat_tables([table, older.filter(pc.invert(superseded))])
    return table
