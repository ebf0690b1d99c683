"""Asking for runs: the jobs, and what keeps requests from piling up or from failing in a tight loop."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from assets import encoded_key, export_key, op_name
from assets.encoded import POOL
from assets.partitions import range_tags, shards_of_run
from assets.steps import plain, root_cause
from encoders import registry
from latentmill.config import Asset, Config, NamedExport, load_config
from latentmill.errors import UsageError
from latentmill.store import Store
from orchestration.liveness import OURS, UNDER_WAY

Jobs = Mapping[str, Any]  # by name; their type is not public
_STATE, _ATTEMPT = ".dagster/latentmill_state", "latentmill/attempt"
_FIRST_WAIT, _LONGEST_WAIT = 60, 3600  # seconds
_UNFINISHED = [dg.DagsterRunStatus.QUEUED, *UNDER_WAY]


def job_name(asset: Asset, named: NamedExport | None = None) -> str:
    return plain(f"{op_name(asset)}__{named.format}__export" if named else f"{op_name(asset)}__encode")


def define_jobs(config: Config, executor: dg.ExecutorDefinition) -> Jobs:
    """One for each asset and each export."""
    return {
        job_name(asset, named): dg.define_asset_job(
            job_name(asset, named),
            dg.AssetSelection.assets(export_key(asset, named) if named else encoded_key(asset)),
            run_tags={"dagster/priority": str(asset.settings.priority), **asset.settings.run_tags},
            executor_def=executor,
        )
        for asset in config.assets
        for named in (None, *asset.exports)
    }


def encode_request(asset: Asset, span: range, tags: Mapping[str, str], changes_only: bool) -> dg.RunRequest:
    """A schedule's requests need keys, which count within a tick. A sensor's would be remembered for ever."""
    config = {"ops": {op_name(asset): {"config": {"unattended": True, "changes_only": changes_only}}}}
    return dg.RunRequest(
        run_key=None if changes_only else str(span.start),
        job_name=job_name(asset),
        run_config=config,
        tags={**tags, **range_tags(span, asset.settings.shards)},
    )


def as_they_are_now(config: Config, loaded: Sequence[Asset]) -> tuple[Store, list[Asset]]:
    """Each run reads the configuration afresh, so whatever asks for runs must too."""

    def shape(asset: Asset) -> tuple[int, list[str]]:
        return asset.settings.shards, [named.format for named in asset.exports]

    now = load_config(config.path, registry())
    assets = {str(asset): asset for asset in now.assets}
    for asset in loaded:
        if str(asset) not in assets or shape(assets[str(asset)]) != shape(asset):
            raise UsageError(
                f"{asset} has changed in {config.path}; reload the definitions, or restart `latentmill ui`"
            )
    return Store.at(now.store), [replace(assets[str(asset)], prefix=asset.prefix) for asset in loaded]


def limit_the_pool(instance: dg.DagsterInstance) -> None:
    """Dagster gives a pool its default limit only after it has let the first queued runs all start at once."""
    storage = instance.event_log_storage
    if instance.global_op_concurrency_default_limit and POOL not in storage.get_concurrency_keys():
        storage.initialize_concurrency_limit_to_default(POOL)


def unfinished_runs(instance: dg.DagsterInstance, key: dg.AssetKey, job: str) -> Iterator[dg.DagsterRun]:
    """Whoever started them."""
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if key in run.asset_selection if run.asset_selection is not None else run.job_name == job:
            yield run


def busy_shards(instance: dg.DagsterInstance, asset: Asset, tagged: str | None = None) -> set[int]:
    """Those of runs that are queued or under way; if a tag is named, only of those that have it."""
    runs = unfinished_runs(instance, encoded_key(asset), job_name(asset))
    return {
        n for run in runs if not tagged or tagged in run.tags for n in shards_of_run(run.tags, asset.settings.shards)
    }


def last_failure(instance: dg.DagsterInstance, task: str) -> str:
    """What the task's last run failed with."""
    for run in instance.get_runs(dg.RunsFilter(tags={OURS: task}), limit=1):
        for entry in instance.all_logs(run.run_id, {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}):
            error = getattr(entry.get_dagster_event().event_specific_data, "error", None)
            return root_cause(error) if error else entry.message
    return "it changed nothing"


def next_attempt(instance: dg.DagsterInstance, task: str, state: str, until_success: bool) -> dict[str, str] | None:
    """The tags for a run of this task, or None if it is not time for one.

    After a run that left the state as it found it, the next waits a minute, doubling to an hour.
    """
    attempt = 1
    for last in instance.get_run_records(dg.RunsFilter(tags={OURS: task}), limit=1):
        if last.dagster_run.tags.get(_STATE) == state:
            attempt = int(last.dagster_run.tags[_ATTEMPT]) + 1
            wait = min(_LONGEST_WAIT, _FIRST_WAIT * 2 ** min(attempt - 2, 32))
            ended = last.end_time or last.update_timestamp.timestamp()
            if (until_success and last.dagster_run.is_success) or time.time() < ended + wait:
                return None
    return {OURS: task, _STATE: state, _ATTEMPT: str(attempt)}
