"""Reading every member that readers get, or that the latest run has, against its checksum."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from latentmill.ahead import ahead
from latentmill.errors import DamagedMember, DamagedRecord
from latentmill.manifest import lines
from latentmill.progress import Progress
from latentmill.store import AssetFolder, ContractFolder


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


def verify(asset: AssetFolder, repair: bool, progress: Progress) -> Verdict:
    """A repair deletes what is damaged and leaves its rows pending, so that any run, or the sensor, redoes them."""
    verdict, shards = Verdict(), list(_shards(asset))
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
            continue
        keys, damaged = manifest.table["member"].drop_null().unique().to_pylist(), {}
        for key, found in zip(keys, ahead(partial(_size_or_problem, folder), keys), strict=True):
            verdict.members += 1
            if isinstance(found, str):
                damaged[key] = found
            else:
                verdict.bytes += found
        for line in lines(manifest.table.select(["id", "member"])) if damaged else ():
            if (key := line["member"]) in damaged:
                verdict.damage.append(Damage(line["id"], folder.storage.locate(folder.member_name(key)), damaged[key]))
        if repair and damaged:
            _withdraw(folder, shard, list(damaged))
    return verdict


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


def _withdraw(folder: ContractFolder, shard: tuple[int, int], keys: list[str]) -> None:
    for key in keys:
        folder.storage.delete(folder.member_name(key))
    folder.save(*shard, lambda stored: stored and stored.without(keys))
