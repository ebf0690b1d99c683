"""`latentmill work`: what `run` does, without Dagster, as one of any number of jobs on a store."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from latentmill.config import Asset, Config, NamedExport
from latentmill.crew import Crew
from latentmill.errors import LatentmillError, MachineFault, UsageError, blaming_the_settings
from latentmill.export import export
from latentmill.mill import Mill, RunOptions
from latentmill.progress import Progress
from latentmill.status import read_status
from latentmill.store import Store
from orchestration.results import Result, in_turn

WAITS = [MachineFault.first_wait * (2**n - 1) for n in range(1, MachineFault.retries + 1)]  # as Dagster backs off


def work(config: Config, assets: Sequence[Asset], options: RunOptions, progress: Progress) -> Iterator[Result]:
    store, started = Store.at(config.store), time.monotonic()

    def encode(asset: Asset, crew: Crew) -> Result:
        def attempt(result: Result) -> None:
            mill = Mill(store, asset, crew, result.left(options, started), progress)
            with closing(mill.run(range(asset.settings.shards))) as reports:
                for report in reports:
                    result.add(report.shard, report.counts)
            result.blocked = read_status(store.set(asset.set), asset.encoder.name).blocked

        return _retried(attempt, Result(asset), progress)

    def write(asset: Asset, named: NamedExport) -> Result:
        def attempt(result: Result) -> None:
            result.exported = export(store, asset, named, progress)

        return _retried(attempt, Result(asset, named), progress)

    return in_turn(config, assets, progress, encode, write)


def _retried(attempt: Callable[[Result], None], result: Result, progress: Progress) -> Result:
    for wait in (*WAITS, None):
        try:
            with blaming_the_settings():
                attempt(result)
        except (LatentmillError, OSError) as error:
            if wait is not None and isinstance(error, MachineFault | OSError):
                progress.say(f"{result.asset}: {error}. Finished rows are kept; trying again in {wait} s.")
                time.sleep(wait)
                continue
            result.error, result.usage = str(error), isinstance(error, UsageError)
        break
    return result
