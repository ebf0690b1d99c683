"""Reading every member that readers get, the latest run has or a snapshot keeps, against its checksum."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from latentmill.ahead import ahead_if_slow
from latentmill.errors import DamagedMember, DamagedRecord
from latentmill.manifest import Manifest, lines
from latentmill.masks import among
from latentmill.progress import Progress
from latentmill.snapshots import read_snapshot, snapshot_names
from latentmill.store import AssetFolder, ContractFolder, member_in

_UNREAD = "could not be read"  # which can be a passing fault of the disk or the network, so no repair deletes it


@dataclass(frozen=True)
class Damage:
    id: str | None  # None for a manifest
    path: str
    problem: str


@dataclass
class Verdict:
    members: int = 0
    bytes: int = 0
    damage: list[Damage] = field(default_factory=list)
    mendable: bool = False  # some of it, by a repair and a run


def verify(asset: AssetFolder, repair: bool, progress: Progress) -> Verdict:
    """A repair deletes what is damaged and leaves its rows pending, so that any run, or the sensor, redoes them."""
    verdict, shards, current = Verdict(), list(_shards(asset)), asset.current()
    seen = dict[str, str]()
    for done, (folder, shard) in enumerate(shards):
        progress.show(f"{asset.path}, shards", done, len(shards))
        try:
            manifest = folder.manifest(*shard)
        except DamagedRecord:
            verdict.damage.append(Damage(None, folder.storage.locate(folder.manifest_name(*shard)), "cannot be read"))
            if repair:
                folder.storage.delete(folder.manifest_name(*shard))
            continue
        if not manifest:
            if current and (current.contract, current.shards) == (folder.id, shard[1]):
                verdict.damage.append(Damage(None, folder.storage.locate(folder.manifest_name(*shard)), "is missing"))
            continue
        if (damaged := _check(folder, manifest.table, verdict, seen, repair)) and repair:
            folder.save(*shard, partial(_without, damaged))
    verdict.mendable = any(_is_mendable(each.problem) for each in verdict.damage)
    for name in snapshot_names(asset):
        snapshot = read_snapshot(asset, name, ["id", "member", "bytes"])
        listed, known = len(verdict.damage), set(verdict.damage)
        _check(snapshot.folder, snapshot.table, verdict, seen, repair)
        remedy = f"and the snapshot {name} keeps it; if no run makes it again, restore it from a backup"
        only_here = [each for each in verdict.damage[listed:] if each not in known]
        verdict.damage[listed:] = [replace(each, problem=f"{each.problem}, {remedy}") for each in only_here]
    return verdict


def _check(folder: ContractFolder, rows: pa.Table, verdict: Verdict, seen: dict[str, str], repair: bool) -> list[str]:
    """The keys of the mendable members among these rows'. `seen` has the problem of each that was read, or ""."""
    keys = rows["member"].drop_null().unique().to_pylist()
    unread = [key for key in keys if key not in seen]
    read = ahead_if_slow(partial(_size_or_problem, folder), iter(unread), pc.mean(rows["bytes"]).as_py() or 0, 256)
    for key, found in zip(unread, read, strict=True):
        seen[key], size = (found, 0) if isinstance(found, str) else ("", found)
        verdict.members, verdict.bytes = verdict.members + 1, verdict.bytes + size
        if repair and _is_mendable(seen[key]):
            folder.storage.delete(folder.member_name(key))
    damaged = [key for key in keys if seen[key]]
    for line in lines(rows.select(["id", "member"]).filter(among(rows["member"], damaged))):
        verdict.damage.append(Damage(line["id"], member_in(folder.address, line["member"]), seen[line["member"]]))
    return [key for key in damaged if _is_mendable(seen[key])]


def _is_mendable(problem: str) -> bool:
    return bool(problem) and not problem.startswith(_UNREAD)


def _shards(asset: AssetFolder) -> Iterator[tuple[ContractFolder, tuple[int, int]]]:
    for contract, shards in sorted(
        {(each.contract, each.shards) for each in (asset.current(), asset.latest()) if each}
    ):
        yield from ((asset.under(contract), (shard, shards)) for shard in range(shards))


def _size_or_problem(folder: ContractFolder, key: str) -> int | str:
    try:
        return len(folder.member(key).data)
    except DamagedMember as error:
        return str(error)
    except OSError as error:
        return f"{_UNREAD} ({error.strerror}), so mend or remove it by hand"


def _without(keys: list[str], stored: Manifest | None) -> Manifest | None:
    return stored and stored.without(keys)
