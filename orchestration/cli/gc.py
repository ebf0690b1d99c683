"""latentmill gc"""

from collections.abc import Iterator
from datetime import timedelta

from latentmill.config import Config
from latentmill.errors import UsageError
from latentmill.settings import duration
from latentmill.store import Store
from latentmill.sweep import Sweep, sweep_asset, sweep_list
from orchestration.cli.terminal import complain, show, show_json, show_table, size


def collect_garbage(config: Config, target: str | None, as_json: bool, delete: bool, older_than: str) -> int:
    """The exit status."""
    try:
        wait = duration(older_than)
    except ValueError as error:
        raise UsageError(f"--older-than {older_than!r} is not allowed; {error}") from None
    table, notes, status = list[list[object]](), dict[str, None](), 0
    for set_name, encoder, sweep in _sweeps(config, target, wait, delete):
        place = f"{set_name}/{encoder or 'samples'}"
        if sweep.busy:
            complain(
                f"{place}: nothing was deleted, since {sweep.busy} is working on it; try again when that has ended"
            )
            status = 1
        for kind, tally in sweep.kinds.items():
            deleted = tally.due if sweep.deleted else 0
            if as_json:
                show_json(set=set_name, encoder=encoder, kind=kind, **vars(tally), deleted=deleted)
            table.append([place, kind, tally.found, size(tally.bytes), tally.due, size(tally.due_bytes), deleted])
            if tally.held:
                notes[f"{place}: what an unfinished run may need is kept; `latentmill run {set_name}` finishes it"] = (
                    None
                )
            if tally.found > tally.due + tally.held:
                notes[f"Each is due {older_than} after `gc` first found it unreferenced."] = None
            if tally.due and not delete:
                notes["--delete deletes what is due."] = None
    if table and not as_json:
        show_table(["of", "kind", "unreferenced", "size", "due", "size", "deleted"], table)
    for note in () if as_json else notes if table else ["Nothing is unreferenced."]:
        show(note)
    return status


def _sweeps(
    config: Config, target: str | None, wait: timedelta, delete: bool
) -> Iterator[tuple[str, str | None, Sweep]]:
    store, assets = Store.at(config.store), config.select(target)
    for asset in assets:
        yield asset.set, asset.encoder.name, sweep_asset(store.set(asset.set), asset.encoder.name, wait, delete)
    for name in dict.fromkeys(asset.set for asset in assets):
        yield name, None, sweep_list(store.set(name), wait, delete)
