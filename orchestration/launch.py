"""Materializing assets in this process, as `latentmill run` does."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any
from uuid import uuid4

import dagster as dg

from assets import encoded_key, export_key, op_name
from assets.partitions import range_tags
from latentmill.config import Asset, Config, NamedExport
from latentmill.crew import Crew
from latentmill.export import Exported
from latentmill.mill import RunOptions
from latentmill.progress import Progress
from latentmill.status import read_status
from latentmill.store import Store
from latentmill.watch import ranges
from orchestration.build import build_definitions
from orchestration.instance import dagster_home
from orchestration.liveness import fail_dead_runs, heartbeat_tag, keeping_alive
from resources import encoder_key

COUNTS = ("rows", "encoded", "reused", "failed", "pending", "media_gone")
# Dagster would otherwise redirect standard output and error through `tee`, under the progress bar.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class Result:
    """What the runs of one asset came to, or the run of one of its exports."""

    asset: Asset
    export: NamedExport | None = None
    exported: Exported | None = None  # None if it has to wait for the asset
    counts: Counter[str] = field(default_factory=Counter)
    blocked: bool = False
    error: str | None = None
    usage: bool = False  # the error is in the configuration


def materialize(config: Config, assets: Sequence[Asset], options: RunOptions, progress: Progress) -> Iterator[Result]:
    """One encoder after another, each loaded at most once for all its sets and ranges. Then the exports."""
    home, started, succeeded = dagster_home(config), time.monotonic(), []
    with dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE}) as instance:
        fail_dead_runs(instance)
        for name, group in groupby(assets, key=lambda asset: asset.encoder.name):
            with closing(Crew(config, config.encoders[name], progress)) as crew:
                definitions = build_definitions(config, lent={"progress": progress, encoder_key(name): crew})
                for asset in group:
                    yield (result := _materialize(definitions, instance, asset, options, started))
                    succeeded += [] if result.error else [asset]
        for asset in succeeded:
            for named in asset.exports:
                status = read_status(Store.at(config.store).set(asset.set), asset.encoder.name)
                yield (
                    _export(definitions, instance, asset, named) if status.state == "complete" else Result(asset, named)
                )


def _export(definitions: dg.Definitions, instance: dg.DagsterInstance, asset: Asset, named: NamedExport) -> Result:
    run, result = _execute(definitions, instance, export_key(asset, named), {}, {}), Result(asset, named)
    for event in run.get_asset_materialization_events():
        metadata = event.step_materialization_data.materialization.metadata
        values: dict[str, Any] = {name: entry.value for name, entry in metadata.items()}
        result.exported = Exported(**values)
    _take_in_failure(run, result)
    return result


def _materialize(
    definitions: dg.Definitions, instance: dg.DagsterInstance, asset: Asset, options: RunOptions, started: float
) -> Result:
    shards, result = asset.settings.shards, Result(asset)
    for span in ranges(asset, range(shards)):
        left = options
        if options.limit is not None:
            left = replace(left, limit=options.limit - result.counts["encoded"])
        if options.max_seconds is not None:
            left = replace(left, max_seconds=max(0.0, options.max_seconds - (time.monotonic() - started)))
        ops = {op_name(asset): {"config": asdict(left)}}
        _take_in(_execute(definitions, instance, encoded_key(asset), ops, range_tags(span, shards)), result)
        if result.error:
            break
    return result


def _execute(
    definitions: dg.Definitions,
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    ops: dict[str, Any],
    tags: dict[str, str],
) -> dg.ExecuteInProcessResult:
    with keeping_alive(instance, run_id := str(uuid4())):
        return definitions.resolve_implicit_global_asset_job_def().execute_in_process(
            {"ops": ops, **_QUIET},
            instance,
            asset_selection=[key],
            raise_on_error=False,
            run_id=run_id,
            tags=tags | heartbeat_tag(run_id),
        )


def _take_in(run: dg.ExecuteInProcessResult, result: Result) -> None:
    # A retried step reports a shard again, and then calls reused what its first try encoded.
    shards: dict[str | None, dict[str, Any]] = {}
    for event in run.get_asset_materialization_events():
        report = event.step_materialization_data.materialization
        counts: dict[str, Any] = {name: report.metadata[name].value for name in COUNTS}
        earlier = min(shards.get(report.partition, {}).get("encoded", 0), counts["reused"])
        shards[report.partition] = counts | {
            "encoded": counts["encoded"] + earlier,
            "reused": counts["reused"] - earlier,
        }
    for counts in shards.values():
        result.counts.update(counts)
    result.blocked = any(evaluation.blocking for evaluation in run.get_asset_check_evaluations())
    if not result.blocked:
        _take_in_failure(run, result)


def _take_in_failure(run: dg.ExecuteInProcessResult, result: Result) -> None:
    if run.success:
        return
    reason = run.get_run_failure_event().job_failure_data.failure_reason
    if reason and reason.value == "UNEXPECTED_TERMINATION":
        raise KeyboardInterrupt
    result.error = f"Dagster run {run.run_id} failed; `latentmill ui` shows its log"
    for event in run.get_step_failure_events():
        failure, error = event.step_failure_data.user_failure_data, event.step_failure_data.error
        if failure:
            result.error, result.usage = failure.description, failure.metadata["usage"].value is True
        elif error:
            while error.cause:
                error = error.cause
            result.error = f"{error.message.strip().splitlines()[0].partition(': ')[2]}. {result.error}"
