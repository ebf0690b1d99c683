"""Exporting an asset, in any format: whether it may be, and whether it need be."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

from latentmill.additions import adding_to
from latentmill.config import Asset, NamedExport
from latentmill.digest import digest
from latentmill.encoder import Cache
from latentmill.entries import in_order, rows_number
from latentmill.errors import LatentmillError, NotReady, UsageError
from latentmill.in_place import in_place
from latentmill.locations import Location
from latentmill.progress import Progress, shown
from latentmill.publish import publishing
from latentmill.scratch import Scratch
from latentmill.status import Status, read_status
from latentmill.store import ContractFolder, Store
from latentmill.weights import download


@dataclass(frozen=True)
class Exported:
    folder: str
    contract: str
    rows: int
    failed: int  # rows of the list that it lacks
    written: bool  # False if it was up to date
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by id


def export(store: Store, asset: Asset, named: NamedExport, progress: Progress) -> Exported:
    stored, status = _finished(store, asset)  # so that a refusal leaves nothing behind
    recipe, to, home = named.export.recipe(), named.export.folder, Location.of(store.storage.locate("")).real()
    label = f"{asset}/{named.format}"
    if to and to.resolve().is_relative_to(home.address):
        raise UsageError(f"{to} lies inside the store; choose another `to`")
    if isinstance(named.export, Cache):
        owner = f"{asset} in {home} as {digest(recipe.settings)}"
        return _add(stored, status, named, named.export, owner, label, progress)
    terms = [asset.set, named.format, recipe.version, [file.sha256 for file in recipe.weights], recipe.settings]
    own = store.set(asset.set).asset(asset.encoder.name)
    with publishing(to, f"{asset} in {home}") if to else in_place(own, stored, progress) as folder:
        stored, status = _finished(store, asset)  # it may have waited for its turn
        rows = rows_number(stored, status)
        if written := folder.fingerprint() != (fingerprint := digest([terms, rows])):
            download(recipe.weights, progress)
            with (
                folder.replacing(fingerprint, stored.id) as (new, spare),
                closing(in_order(stored, status, named, spare / "rows.sqlite", folder.intact, rows)) as entries,
            ):
                named.export.write(shown(entries, label, status.done, progress), new)
    return Exported(str(to or stored.address), stored.id, status.done, status.failed, written)


def _add(
    stored: ContractFolder,
    status: Status,
    named: NamedExport,
    format: Cache,
    owner: str,
    label: str,
    progress: Progress,
) -> Exported:
    with (
        adding_to(format.folder, owner) as cache,
        closing(Scratch(None, 0)) as scratch,
        closing(in_order(stored, status, named, scratch.folder / "rows.sqlite")) as entries,
    ):
        left_out = dict(format.add(shown(entries, label, status.done, progress), cache))
    if not (held := status.done - len(left_out)) and left_out:
        raise LatentmillError("every row is left out, as {!r} is: {}".format(*min(left_out.items())))
    return Exported(str(format.folder), stored.id, held, status.failed, bool(cache.added), left_out)


def _finished(store: Store, asset: Asset) -> tuple[ContractFolder, Status]:
    """Raises `NotReady` unless the latest run finished it, under the contract that the encoder has now."""
    status = read_status(store.set(asset.set), asset.encoder.name)
    if not status.latest or status.state != "complete":
        tally = f" ({status.done} done, {status.failed} failed, {status.pending} pending)" if status.latest else ""
        remedy = "see `latentmill failures`" if status.blocked else f"`latentmill run {asset}` finishes it"
        raise NotReady(f"{asset} is {status.state}{tally}, so it is not exported; {remedy}")
    if status.latest.contract != asset.encoder.contract().id:
        raise NotReady(
            f"{asset} was encoded with other settings or weights than it has now; `latentmill run {asset}` first"
        )
    return store.set(asset.set).asset(asset.encoder.name).under(status.latest.contract), status
