"""Choosing the contract and the rows that a reader gets."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.ahead import ahead
from latentmill.contract import Contract
from latentmill.errors import NotReady, UsageError, suggest
from latentmill.lists.versions import newest_version
from latentmill.manifest import SCHEMA, Manifest
from latentmill.reader.dataset import COLUMNS, Dataset
from latentmill.snapshots import read_snapshot
from latentmill.status import is_blocked, read_status
from latentmill.store import ContractFolder, Latest, SetFolder, Store

_READ = [*COLUMNS, "source", "line", "kind"]


def open(
    store: str | Path,
    set: str | Sequence[str],
    encoder: str,
    *,
    contract: Contract | str | None = None,
    snapshot: str | None = None,
    partial: bool = False,
) -> Dataset:
    """The last contract that was completed, or the one or the snapshot named; with `partial`, what the latest run has.

    Several sets of one contract are joined, with ids `<set>/<id>`.
    """
    root, names = Store.at(store), [set] if isinstance(set, str) else list(dict.fromkeys(set))
    if snapshot is not None and (contract or partial):
        raise UsageError("a snapshot has its own contract and rows; leave out `contract` and `partial`")
    if not names:
        raise UsageError("the list of sets is empty; name at least one")
    datasets, begun = [], root.sets()
    if not begun:
        raise NotReady(f"no run has begun a set {names[0]!r} in {store}, nor any other; check that this is the store")
    for name in names:
        if name not in begun:
            raise NotReady(f"no run has begun a set {name!r} in {store}; {suggest(name, begun)}")
        folder = root.set(name)
        if not (latest := folder.asset(encoder).latest()):
            raise NotReady(f"no run has begun an encoder {encoder!r} on {name}; {suggest(encoder, folder.encoders())}")
        if snapshot is not None:
            kept = read_snapshot(folder.asset(encoder), snapshot)
            datasets.append(_dataset(kept.folder, kept.table, kept.failed, kept.pending))
        else:
            datasets.append(_from_manifests(folder, encoder, latest, contract, partial))
    return datasets[0] if isinstance(set, str) else _joined(names, datasets)


def _from_manifests(
    set_folder: SetFolder, encoder: str, latest: Latest, contract: Contract | str | None, partial: bool
) -> Dataset:
    asset = set_folder.asset(encoder)
    name, current = asset.path, asset.current()
    completed = current.completed if current else {}
    chosen = str(contract or (current.contract if current and not partial else latest.contract))
    so_far = partial and chosen == latest.contract
    if not so_far and chosen not in completed:
        if chosen != latest.contract:
            raise NotReady(f"{name} never completed a contract {chosen!r}; {suggest(chosen, completed)}")
        status = read_status(set_folder, encoder)
        raise NotReady(
            f"{name} was never completed{' and is blocked by max_failed_fraction' if status.blocked else ''}: "
            f"of {status.rows} rows, {status.done} done, {status.failed} failed and "
            f"{status.pending} pending; see `latentmill status` and `latentmill failures`, or pass partial=True"
        )

    folder, shards = asset.under(chosen), latest.shards if so_far else completed[chosen]
    manifests = list(ahead(lambda shard: folder.manifest(shard, shards, _READ), range(shards)))
    if not (so_far or all(manifests)):
        raise _files_missing(folder)
    table = _together([each for each in manifests if each and (not so_far or each.begun == latest.begun)])
    version, served = newest_version(set_folder), _in_list_order(table)
    rows, failed = max(version.rows if version else 0, len(table)), len(table) - int(table["kind"].null_count)
    dataset = _dataset(folder, served, failed, rows - len(served) - failed)
    if not partial and is_blocked(failed, rows, latest.max_failed_fraction):
        raise NotReady(
            f"{name} is blocked: {failed} of {rows} rows failed, and max_failed_fraction is "
            f"{latest.max_failed_fraction:g}; see `latentmill failures`, or pass partial=True"
        )
    if not partial and dataset.pending:
        left_out = f"{dataset.pending} of its {rows} rows are pending and left out"
        warnings.warn(f"{name}: {left_out}; finish them with `latentmill run`", stacklevel=3)
    return dataset


def _together(manifests: list[Manifest]) -> pa.Table:
    """A row that moved to another compressed tar can be in two shards until both have run. The later list wins."""
    table = SCHEMA.empty_table().select(_READ)
    for number in sorted({manifest.list_number for manifest in manifests}, reverse=True):
        older = pa.concat_tables(manifest.table for manifest in manifests if manifest.list_number == number)
        if len(table):
            older = older.filter(pc.invert(pc.is_in(older["id"], table["id"].combine_chunks(), skip_nulls=True)))
        table = pa.concat_tables([table, older])
    return table


def _in_list_order(table: pa.Table) -> pa.Table:
    """The rows that have a member. Numbers sort several times as fast as text."""
    sources = table["source"].combine_chunks().dictionary_encode()
    keys = pa.table(
        {"source": pc.rank(sources.dictionary).take(sources.indices), "line": table["line"], "id": table["id"]}
    )
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return table.select(COLUMNS).take(order.filter(table["member"].is_valid().take(order))).combine_chunks()


def _dataset(folder: ContractFolder, table: pa.Table, failed: int, pending: int) -> Dataset:
    if not (contract := folder.contract()):
        raise _files_missing(folder)
    return Dataset(contract, table.append_column("folder", [np.zeros(len(table), np.int32)]), [folder], failed, pending)


def _joined(names: Sequence[str], datasets: Sequence[Dataset]) -> Dataset:
    first, tables = datasets[0], []
    for number, (name, dataset) in enumerate(zip(names, datasets, strict=True)):
        if dataset.contract != first.contract:
            raise NotReady(
                f"{name} has contract {dataset.contract} and {names[0]} has {first.contract} "
                f"({'; '.join(dataset.contract.differences(first.contract))}); "
                "run both with one encoder, or name a `contract` that both have completed"
            )
        columns = {name: dataset.table[name] for name in COLUMNS} | {"folder": np.full(len(dataset), number, np.int32)}
        tables.append(pa.table(columns | {"id": pc.binary_join_element_wise(name, dataset.table["id"], "/")}))
    counts = sum(each.failed for each in datasets), sum(each.pending for each in datasets)
    return Dataset(
        first.contract,
        pa.concat_tables(tables).combine_chunks(),
        [each.folders[0] for each in datasets],
        *counts,
        joined=True,
    )


def _files_missing(folder: ContractFolder) -> NotReady:
    return NotReady(f"files are missing from {folder.address}; `latentmill run` writes them again")
