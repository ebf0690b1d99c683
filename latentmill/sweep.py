"""`gc`: noting when garbage was first found, and deleting it once it has been garbage for long enough."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow as pa

from latentmill import garbage
from latentmill.ahead import ahead
from latentmill.errors import DamagedRecord, MachineFault
from latentmill.heartbeat import Heartbeat
from latentmill.leases import ALL, Leases
from latentmill.store import SetFolder
from latentmill.store.records import Folder
from latentmill.tables import open_parquet, parquet_bytes

_NOTES = "unreferenced.parquet"


@dataclass
class Tally:
    found: int = 0
    bytes: int = 0
    due: int = 0  # of those, what has waited long enough
    due_bytes: int = 0
    held: int = 0  # kept, however old, until the asset is finished


@dataclass
class Sweep:
    kinds: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    deleted: bool = False  # whatever was due
    busy: Heartbeat | None = None  # who kept it from deleting


def sweep_asset(set_folder: SetFolder, encoder: str, older_than: timedelta, delete: bool) -> Sweep:
    """It never waits for a run, and a run that starts meanwhile waits for it."""
    asset = set_folder.asset(encoder)
    with Leases(asset).kept() as leases:
        busy = leases.take(ALL) if delete and asset.latest() else None
        sweep = _sweep(asset, garbage.of_asset(set_folder, encoder), older_than, delete and not busy, leases)
    sweep.busy = busy
    return sweep


def sweep_list(set_folder: SetFolder, older_than: timedelta, delete: bool) -> Sweep:
    """It needs no lease: a run has its version in memory, and makes again whatever it misses."""
    return _sweep(set_folder.samples, garbage.of_list(set_folder), older_than, delete)


def _sweep(
    folder: Folder, found: Iterable[garbage.Garbage], older_than: timedelta, delete: bool, leases: Leases | None = None
) -> Sweep:
    def carry_out(delete_it: Callable[[], None]) -> None:
        if leases and leases.lapsed:
            raise MachineFault(f"`gc` lost its lease on {folder.path} and stopped; run it again")
        delete_it()

    sweep, now, noted, notes, doomed = Sweep(deleted=delete), time.time(), _read_notes(folder), {}, []
    for each in found:
        tally, name = sweep.kinds[each.kind], each.name.removeprefix(f"{folder.path}/")
        tally.found, tally.bytes = tally.found + 1, tally.bytes + each.size
        notes[name] = noted.get(name, now)
        if not each.delete:
            tally.held += 1
        elif now - notes[name] >= older_than.total_seconds():
            tally.due, tally.due_bytes = tally.due + 1, tally.due_bytes + each.size
            if delete:
                doomed.append(each.delete)
                del notes[name]
    deque(ahead(carry_out, doomed), 0)
    if notes != noted:
        _write_notes(folder, notes)
    return sweep


def _read_notes(folder: Folder) -> dict[str, float]:
    """Without them, everything just waits again."""
    with suppress(DamagedRecord):
        if table := folder.load(_NOTES, lambda data: open_parquet(data).read()):
            return dict(zip(table["name"].to_pylist(), table["since"].to_pylist(), strict=True))
    return {}


def _write_notes(folder: Folder, notes: dict[str, float]) -> None:
    if not notes:
        return folder.storage.delete(f"{folder.path}/{_NOTES}")
    folder.put(_NOTES, parquet_bytes(pa.table({"name": list(notes), "since": list(notes.values())})))
