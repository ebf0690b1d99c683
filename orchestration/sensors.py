"""What the daemon does by itself: follow lists, start exports, and clear runs that died."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

import dagster as dg

from assets import encoded_key, export_key
from assets.steps import plain
from latentmill.config import TICK, Asset, Config
from latentmill.digest import digest
from latentmill.lists.versions import glance, newest_version
from latentmill.status import Status, read_status
from latentmill.watch import Sighting, look, ranges, shards_with_work
from orchestration.liveness import fail_dead_runs, is_on_celery
from orchestration.requests import (
    Jobs,
    as_they_are_now,
    busy_shards,
    encode_request,
    job_name,
    last_failure,
    limit_the_pool,
    next_attempt,
    unfinished_runs,
)

Tick = Iterator[dg.RunRequest | dg.SkipReason]
_ON = dg.DefaultSensorStatus.RUNNING


def sensors(config: Config, jobs: Jobs) -> Iterator[dg.SensorDefinition]:
    for name in dict.fromkeys(asset.set for asset in config.assets):
        assets = config.select(name)
        seconds = round((assets[0].settings.watch or TICK).total_seconds())
        if assets[0].settings.watch:
            yield _watch(config, assets, jobs, seconds)
        if any(asset.exports for asset in assets):
            yield _exports(config, assets, jobs, min(seconds, TICK.seconds))
    yield _dead_runs


def _watch(config: Config, loaded: Sequence[Asset], jobs: Jobs, seconds: int) -> dg.SensorDefinition:
    @dg.sensor(
        name=plain("__".join(["watch", *loaded[0].prefix, loaded[0].set])),
        description=f"Encodes what is new, changed or due in {loaded[0].settings.samples}.",
        jobs=[jobs[job_name(asset)] for asset in loaded],
        minimum_interval_seconds=seconds,
        default_status=_ON,
    )
    def watch(context: dg.SensorEvaluationContext) -> Tick:
        store, assets = as_they_are_now(config, loaded)
        limit_the_pool(context.instance)
        folder, requests, notes = store.set(assets[0].set), [], []
        (stamp, root), known = glance(assets[0].settings), newest.stamp if (newest := newest_version(folder)) else None
        last = Sighting(**json.loads(context.cursor)) if context.cursor else None
        sighting, may_read = look(last, stamp, known, time.time())
        context.update_cursor(json.dumps(asdict(sighting)))
        if not may_read:
            yield dg.SkipReason("The list has changed. It is read once it holds still.")
            return
        for asset in assets:
            status, busy = read_status(folder, asset.encoder.name), busy_shards(context.instance, asset)
            wanted = shards_with_work(asset, status, stamp != known, root)
            notes.append(f"{asset} {'has runs under way' if busy else f'is {status.state}'}")
            for span in ranges(asset, wanted, busy):
                state = digest([stamp, root, asset.settings.max_failed_fraction, _state(status, span)])
                task = f"{encoded_key(asset).to_user_string()} {span[0]}-{span[-1]}"
                if tags := next_attempt(context.instance, task, state, until_success=False):
                    requests.append(encode_request(asset, span, tags, changes_only=True))
                else:
                    notes[-1] = f"{asset} waits, since its last run got nowhere: {last_failure(context.instance, task)}"
        yield from requests
        if not requests:
            yield dg.SkipReason(f"{'; '.join(notes)}.")

    return watch


def _exports(config: Config, loaded: Sequence[Asset], jobs: Jobs, seconds: int) -> dg.SensorDefinition:
    @dg.sensor(
        name=plain("__".join(["exports", *loaded[0].prefix, loaded[0].set])),
        description="Starts each export once its encoder's asset is complete, and again when that has changed.",
        jobs=[jobs[job_name(asset, named)] for asset in loaded for named in asset.exports],
        minimum_interval_seconds=seconds,
        default_status=_ON,
    )
    def exports(context: dg.SensorEvaluationContext) -> Tick:
        store, assets = as_they_are_now(config, loaded)
        for asset in (asset for asset in assets if asset.exports):
            status = read_status(store.set(asset.set), asset.encoder.name)
            for named in asset.exports if status.state == "complete" else ():
                name, state = job_name(asset, named), digest([repr(named.options), _state(status, status.checked)])
                tags = next_attempt(
                    context.instance, export_key(asset, named).to_user_string(), state, until_success=True
                )
                if tags and not any(unfinished_runs(context.instance, export_key(asset, named), name)):
                    yield dg.RunRequest(job_name=name, tags=tags)

    return exports


@dg.sensor(
    name="latentmill_dead_runs",
    description="Marks latentmill's runs as failed once their process or heartbeat is gone.",
    minimum_interval_seconds=10,
    default_status=_ON,
)
def _dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    dead = fail_dead_runs(context.instance)
    if is_on_celery(context.instance):
        from orchestration.cluster import fit_the_pool

        fit_the_pool(context.instance)
    else:
        limit_the_pool(context.instance)  # for backfills from the UI
    return dg.SkipReason(f"Marked as failed: {', '.join(dead)}." if dead else "No run has died.")


def _state(status: Status, shards: Iterable[int]) -> list[object]:
    """Changes whenever a run gets anywhere with these shards."""
    return [status.latest and status.latest.begun, *(status.tags.get(shard) for shard in shards)]
