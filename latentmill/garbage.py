"""What nothing in a set's folder refers to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from latentmill.archives.archive import listing_prefix
from latentmill.contract import member_key
from latentmill.digest import digest
from latentmill.in_place import exported_members
from latentmill.lists.versions import newest_version
from latentmill.manifest import lines
from latentmill.snapshots import read_snapshot, snapshot_names
from latentmill.status import read_status
from latentmill.store import AssetFolder, ContractFolder, SetFolder
from latentmill.store.contracts import MANIFEST
from latentmill.store.records import Folder


@dataclass(frozen=True, slots=True)
class Garbage:
    kind: str
    name: str  # by which it is known again
    size: int
    delete: Callable[[], None] | None  # None while an unfinished run may yet come to refer to it


def of_asset(set_folder: SetFolder, encoder: str) -> Iterator[Garbage]:
    """References are the manifests that readers get or that runs work on, snapshots and in-place exports."""
    asset, status = set_folder.asset(encoder), read_status(set_folder, encoder)
    if not (latest := status.latest):
        return
    completed = current.completed if (current := asset.current()) else {}
    # A killed run's members are in no manifest, and after a change of `shards` only the old manifests name them.
    settled = status.settled
    cited = defaultdict[str, set[str]](set)
    for snapshot in (read_snapshot(asset, name, ["member"]) for name in snapshot_names(asset)):
        cited[snapshot.folder.id].update(snapshot.table["member"].to_pylist())
    for folder in asset.contracts():
        exported = exported_members(folder) | cited[folder.id]
        if folder.id in (latest.contract, status.served) or exported:
            layouts = {completed.get(folder.id), latest.shards if folder.id == latest.contract else None}
            yield from _in_contract(folder, layouts, exported, settled)
        else:
            yield _old_contract(asset, folder)
    yield from _leftovers(asset)


def of_list(set_folder: SetFolder) -> Iterator[Garbage]:
    samples = set_folder.samples
    blobs = list(samples.storage.scan(samples.path))  # first, so that a version which comes meanwhile is not in it
    if not (newest := newest_version(set_folder)):
        return
    kept = f"{newest.number:08}.json", newest.file
    for blob in blobs:
        if re.fullmatch(r"\d{8}\.json|\w{32}\.parquet", blob.name) and blob.name not in kept:
            yield _blob("old list file", samples, blob.name, blob.size, True)
    if listings := [blob for blob in blobs if blob.name.startswith("archives/")]:
        in_use, settled = _listings_in_use(set_folder)
        for blob in listings:
            if blob.name[: blob.name.find("-") + 1] not in in_use:
                yield _blob("archive listing", samples, blob.name, blob.size, settled)
    yield from _leftovers(samples)


def _in_contract(folder: ContractFolder, layouts: set[int | None], keys: set[str], settled: bool) -> Iterator[Garbage]:
    parts, scan = set[str](), folder.storage.scan
    for shard, shards in folder.shards():
        if shards in layouts and (manifest := folder.manifest(shard, shards, ["member", "parts"])):
            for line in lines(manifest.table):
                digests = dict(line["parts"] or ())
                keys.add(line["member"] or member_key(digests))  # a row that is to be redone reuses its last parts
                parts.update(digests.values() if len(digests) > 1 else ())
    for blob in scan(f"{folder.path}/manifests"):
        if (match := MANIFEST.fullmatch(blob.name)) and int(match[2]) not in layouts:
            yield _blob("old manifest", folder, f"manifests/{blob.name}", blob.size, settled)
    for key, size in folder.sizes(but=keys):
        yield _blob("member", folder, folder.member_name(key).removeprefix(f"{folder.path}/"), size, settled)
    for blob in scan(f"{folder.path}/dropped"):
        yield _blob("record of dropped rows", folder, f"dropped/{blob.name}", blob.size, settled)
    for blob in scan(f"{folder.path}/parts"):
        if blob.name[3:] not in parts:
            yield _blob("part record", folder, f"parts/{blob.name}", blob.size, settled)


def _old_contract(asset: AssetFolder, folder: ContractFolder) -> Garbage:
    """Its name changes with its manifests, so that going back to it in between starts the wait anew."""
    name = f"{folder.path}@{digest(sorted(folder.manifest_tags().items()))[:8]}"
    size = sum(blob.size for blob in folder.storage.scan(folder.path))
    return Garbage("old contract", name, size, partial(asset.forget, folder.id))


def _listings_in_use(set_folder: SetFolder) -> tuple[set[str], bool]:
    in_use, settled = set[str](), True
    for encoder in set_folder.encoders():
        status = read_status(set_folder, encoder)
        settled &= status.settled
        if latest := status.latest:
            folder = set_folder.asset(encoder).under(latest.contract)
            manifests = filter(None, (folder.manifest(shard, latest.shards, ["files"]) for shard in status.checked))
            in_use.update(listing_prefix(stamp) for manifest in manifests for stamp in manifest.stamps())
    return in_use, settled


def _leftovers(folder: Folder) -> Iterator[Garbage]:
    for blob in folder.storage.leftovers(folder.path):
        yield Garbage("unfinished write", f"{blob.name}@{blob.tag}", blob.size, partial(folder.storage.discard, blob))


def _blob(kind: str, folder: Folder, name: str, size: int, may_go: bool) -> Garbage:
    name = f"{folder.path}/{name}"
    return Garbage(kind, name, size, partial(folder.storage.delete, name) if may_go else None)
