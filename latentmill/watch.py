"""When a run should start by itself, and over which shards."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from latentmill.config import Asset
from latentmill.status import Status

STEADY_GROWTH = 600.0  # seconds, after which a list that never holds still is read anyway


@dataclass(frozen=True)
class Sighting:
    """A list's stamp at the last look, and since when it has been changing without a run's being asked for."""

    stamp: str
    since: float


def look(last: Sighting | None, stamp: str, known: str | None, now: float) -> tuple[Sighting, bool]:
    """The new sighting, and whether a run may read the list. `known` is the stamp of the last version that one read."""
    if stamp == known or (last and (stamp == last.stamp or now - last.since >= STEADY_GROWTH)):
        return Sighting(stamp, now), True
    return Sighting(stamp, last.since if last else now), False


def shards_with_work(asset: Asset, status: Status, new_list: bool, root: str) -> list[int]:
    """Which shards a new list has changed is known only once a run has parsed it."""
    if new_list or not status.latest or status.latest.shards != asset.settings.shards:
        return list(range(asset.settings.shards))
    # Any run settles these two, so one shard will do.
    unsettled = status.awaits_readers or status.latest.max_failed_fraction != asset.settings.max_failed_fraction
    return status.wanting(root) or [0] * unsettled


def ranges(asset: Asset, wanted: Iterable[int], busy: Collection[int] = ()) -> Iterator[range]:
    """Few ranges of at most `shards_per_run`, which hold each wanted one that is not busy, and none that is."""
    span, most = range(0), asset.settings.shards_per_run or asset.settings.shards
    for shard in sorted(set(wanted).difference(busy)):
        if span and shard - span.start < most and not any(between in busy for between in range(span.stop, shard)):
            span = range(span.start, shard + 1)
            continue
        if span:
            yield span
        span = range(shard, shard + 1)
    if span:
        yield span
