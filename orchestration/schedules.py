"""A set's `schedule`: a backfill of whatever is missing or stale, which confirms every row's media and member."""

import dagster as dg

from assets import op_name
from latentmill.config import Asset, Config
from latentmill.errors import UsageError
from latentmill.watch import ranges
from orchestration.liveness import OURS
from orchestration.requests import Jobs, as_they_are_now, busy_shards, encode_request, job_name, limit_the_pool


def schedule(config: Config, loaded: Asset, jobs: Jobs) -> dg.ScheduleDefinition:
    def backfill(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """It queues behind a sensor's run, which confirms nothing, but not behind its own last one."""
        [asset] = as_they_are_now(config, [loaded])[1]
        limit_the_pool(context.instance)
        busy = busy_shards(context.instance, asset, "dagster/schedule_name")
        spans = ranges(asset, range(asset.settings.shards), busy)
        requests = [encode_request(asset, span, {OURS: f"{asset} backfill"}, changes_only=False) for span in spans]
        return requests or dg.SkipReason("The last backfill is still under way.")

    try:
        return dg.schedule(
            loaded.settings.schedule or "",
            name=f"backfill__{op_name(loaded)}",
            execution_timezone="UTC",
            job=jobs[job_name(loaded)],
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )(backfill)
    except dg.DagsterInvalidDefinitionError:
        raise UsageError(
            f"{config.path.name} (sets.{loaded.set}.schedule): {loaded.settings.schedule!r} is not a time in cron; "
            'its fields are minute, hour, day, month and weekday, as in "0 2 * * *"'
        ) from None
