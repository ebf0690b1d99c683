"""Materializing assets in this process, as `latentmill run` does."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any
from uuid import uuid4

import dagster as dg

from assets import encoded_key, export_key, op_name
from assets.events import kept_connections
from assets.partitions import range_tags
from assets.steps import root_cause
from latentmill.config import Asset, Config, NamedExport
from latentmill.crew import Crew
from latentmill.export import Exported
from latentmill.mill import RunOptions
from latentmill.progress import Progress
from latentmill.watch import ranges
from orchestration.build import define
from orchestration.instance import dagster_home
from orchestration.liveness import fail_dead_runs, heartbeat_tag, keeping_alive
from orchestration.opening import open_instance
from orchestration.results import COUNTS, Result, in_turn
from resources import PROGRESS, encoder_key

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialize(config: Config, assets: Sequence[Asset], options: RunOptions, progress: Progress) -> Iterator[Result]:
    def only(asset: Asset, lent: dict[str, Crew]) -> dg.Definitions:
        return define(replace(config, assets=(asset,)), lent={PROGRESS: progress, **lent})

    def encode(asset: Asset, crew: Crew) -> Result:
        return _materialize(only(asset, {encoder_key(asset): crew}), instance, asset, options, started)

    def export(asset: Asset, named: NamedExport) -> Result:
        return _export(only(asset, {}), instance, asset, named)

    home, started = dagster_home(config), time.monotonic()
    with open_instance(home) as instance:
        fail_dead_runs(instance)
        yield from in_turn(config, assets, progress, encode, export)


def _export(definitions: dg.Definitions, instance: dg.DagsterInstance, asset: Asset, named: NamedExport) -> Result:
    run, result = (
        _execute(definitions, instance, export_key(asset, named), {}, asset.settings.run_tags),
        Result(asset, named),
    )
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
        ops = {op_name(asset): {"config": asdict(result.left(options, started))}}
        _take_in(
            _execute(
                definitions, instance, encoded_key(asset), ops, asset.settings.run_tags | range_tags(span, shards)
            ),
            result,
        )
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
    with kept_connections(instance), keeping_alive(instance, run_id := str(uuid4())):
        return definitions.resolve_implicit_global_asset_job_def().execute_in_process(
            {"ops": ops, **_QUIET},
            instance,
            asset_selection=[key],
            raise_on_error=False,
            run_id=run_id,
            tags=tags | heartbeat_tag(run_id),
        )


def _take_in(run: dg.ExecuteInProcessResult, result: Result) -> None:
    for event in run.get_asset_materialization_events():
        report = event.step_materialization_data.materialization
        counts: dict[str, Any] = {name: report.metadata[name].value for name in COUNTS}
        result.add(report.partition, counts)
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
            first_line = root_cause(error).partition("\n")[0]
            result.error = f"{first_line}. {result.error}"
