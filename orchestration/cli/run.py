"""latentmill run, and latentmill work"""

from collections.abc import Callable, Iterator, Sequence

from latentmill.config import Asset, Config
from latentmill.mill import RunOptions
from latentmill.progress import Progress
from orchestration.cli.export import show_export
from orchestration.cli.terminal import Bars, complain, counted, show, show_json
from orchestration.results import COUNTS, Result

Runner = Callable[[Config, Sequence[Asset], RunOptions, Progress], Iterator[Result]]


def run_assets(runner: Runner, config: Config, assets: Sequence[Asset], options: RunOptions, as_json: bool) -> int:
    """The exit status. One asset's trouble does not stop the next."""
    bars, status = Bars(), 0
    results = runner(config, assets, options, bars)
    while True:
        try:
            with bars.live():
                result = next(results, None)
        except KeyboardInterrupt:
            bars.say("Stopped. Finished rows are kept, and the next run goes on from there.")
            return 1
        if result is None:
            return status
        if result.error:
            complain(f"{result.asset}: {result.error}")
        elif result.export and result.exported:
            show_export(result.asset, result.export, result.exported, as_json)
        elif result.export:
            bars.say(f"{result.asset}/{result.export.format} is not exported until {result.asset} is complete.")
        elif as_json:
            counts = {name: result.counts[name] for name in COUNTS}
            show_json(set=result.asset.set, encoder=result.asset.encoder.name, **counts, blocked=result.blocked)
        else:
            _as_text(result)
        if result.blocked:
            complain(
                f"{result.asset} is blocked, since over {100 * result.asset.settings.max_failed_fraction:g}% of its "
                "rows failed; mend or remove them, or raise the set's max_failed_fraction"
            )
        status = max(status, 2 if result.usage else 1 if result.error or result.blocked else 0)


def _as_text(result: Result) -> None:
    counts = result.counts
    tally = ", ".join(f"{counts[name]:,} {name}" for name in ("encoded", "reused", "failed", "pending"))
    show(f"{result.asset}: {counted(counts['rows'], 'row')}, {tally}")
    if counts["media_gone"]:
        show(f"  reused although their media are gone: {counts['media_gone']:,}")
    if counts["failed"]:
        show(f"  `latentmill failures {result.asset}` says what failed and why")
