"""What `run` and `work` have in common: the order of their assets, and what came of each."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby

from latentmill.config import Asset, Config, NamedExport
from latentmill.crew import Crew
from latentmill.export import Exported
from latentmill.mill import RunOptions
from latentmill.progress import Progress
from latentmill.status import read_status
from latentmill.store import Store

COUNTS = ("rows", "encoded", "reused", "failed", "pending", "media_gone")


@dataclass
class Result:
    """What the runs of one asset came to, or the run of one of its exports."""

    asset: Asset
    export: NamedExport | None = None
    exported: Exported | None = None  # None if it has to wait for the asset
    blocked: bool = False
    error: str | None = None
    usage: bool = False  # the error is in the configuration
    shards: dict[object, dict[str, int]] = field(default_factory=dict)

    @property
    def counts(self) -> Counter[str]:
        return sum(map(Counter, self.shards.values()), Counter[str]())

    def add(self, shard: object, counts: Mapping[str, int]) -> None:
        """A retry reports a shard again, and then calls reused what its first try encoded."""
        earlier = min(self.shards.get(shard, {}).get("encoded", 0), counts["reused"])
        self.shards[shard] = {**counts, "encoded": counts["encoded"] + earlier, "reused": counts["reused"] - earlier}

    def left(self, options: RunOptions, started: float) -> RunOptions:
        """What remains of the command's limits."""
        if options.limit is not None:
            options = replace(options, limit=options.limit - self.counts["encoded"])
        if options.max_seconds is not None:
            options = replace(options, max_seconds=max(0.0, options.max_seconds - (time.monotonic() - started)))
        return options


def in_turn(
    config: Config,
    assets: Sequence[Asset],
    progress: Progress,
    encode: Callable[[Asset, Crew], Result],
    export: Callable[[Asset, NamedExport], Result],
) -> Iterator[Result]:
    """One encoder after another, each loaded at most once for all its sets and ranges. Then the exports."""
    succeeded = []
    for name, group in groupby(assets, key=lambda asset: asset.encoder.name):
        with closing(Crew(config, config.encoders[name], progress)) as crew:
            for asset in group:
                yield (result := encode(asset, crew))
                succeeded += [] if result.error else [asset]
    for asset in succeeded:
        for named in asset.exports:
            status = read_status(Store.at(config.store).set(asset.set), asset.encoder.name)
            yield export(asset, named) if status.state == "complete" else Result(asset, named)
