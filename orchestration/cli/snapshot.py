"""latentmill snapshot"""

import warnings

import latentmill
from latentmill.config import Config
from latentmill.errors import UsageError
from latentmill.leases import Leases
from latentmill.snapshots import Snapshot, delete_snapshot, read_snapshot, snapshot_names, write_snapshot
from latentmill.store import Store
from orchestration.cli.terminal import Bars, counted, show, show_json


def keep_snapshot(config: Config, target: str, name: str | None, as_json: bool, delete: bool) -> None:
    """Without a name, list them."""
    asset, bars = config.one(target), Bars()
    folder = Store.at(config.store).set(asset.set).asset(asset.encoder.name)
    if delete:
        if name is None:
            raise UsageError(f"--delete needs a snapshot's name; `latentmill snapshot {asset}` lists them")
        delete_snapshot(folder, name)
        return bars.say(f"Deleted the snapshot {name} of {asset}. `latentmill gc` frees what only it referred to.")
    if name is not None:
        with Leases(folder).kept() as leases, warnings.catch_warnings(action="ignore"):
            if folder.latest():
                leases.wait("snapshot", bars, take=True)  # keeps `gc` away
            dataset = latentmill.open(str(config.store), asset.set, asset.encoder.name)
            rows = dataset.table.drop_columns("folder")
            write_snapshot(folder, name, Snapshot(dataset.folders[0], rows, dataset.failed, dataset.pending))
    for each in (names := snapshot_names(folder) if name is None else [name]):
        kept = read_snapshot(folder, each, ["bytes"])
        about = {"contract": kept.folder.id, "rows": len(kept.table), "failed": kept.failed, "pending": kept.pending}
        if as_json:
            show_json(set=asset.set, encoder=asset.encoder.name, snapshot=each, **about)
        else:
            lacks = (
                f", without {kept.failed:,} failed and {kept.pending:,} pending" if kept.failed or kept.pending else ""
            )
            show(f"{asset}, snapshot {each}: {counted(len(kept.table), 'row')} of contract {kept.folder.id}{lacks}")
    if not names and not as_json:
        show(f"{asset} has no snapshots.")
