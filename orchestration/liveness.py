"""Runs that died. No launcher in Dagster notices, so one would stay "Started" and hold up the queue for ever."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import dagster as dg

from assets.encoded import POOL
from latentmill.heartbeat import Heartbeat, beating

HEARTBEAT = ".dagster/latentmill_heartbeat"  # with that prefix, the UI does not show a tag
OURS = "latentmill/task"
_TO_START = 900  # seconds for a run of ours to show its first heartbeat
_TO_REACH_A_WORKER = 120  # the same on Celery, where one is launched only for a worker that is free
_CANCELING = dg.DagsterRunStatus.CANCELING
UNDER_WAY = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, _CANCELING]


def heartbeat_tag(run_id: str) -> dict[str, str]:
    return {HEARTBEAT: f"{run_id} {Heartbeat.now().to_text()}"}


def keeping_alive(instance: dg.DagsterInstance, run_id: str) -> AbstractContextManager[None]:
    return beating(lambda: instance.add_run_tags(run_id, heartbeat_tag(run_id)))


def with_heartbeat(executor: dg.ExecutorDefinition) -> dg.ExecutorDefinition:
    """The executor lasts as long as its run's process does, also between steps and while they wait for a machine."""

    def create(context: dg.InitExecutorContext) -> dg.Executor:
        assert executor.executor_creation_fn
        return _Beating(executor.executor_creation_fn(context))

    return dg.ExecutorDefinition(executor.name, executor.config_schema, executor.get_requirements, create)  # type: ignore[arg-type]


class _Beating(dg.Executor):
    def __init__(self, inner: dg.Executor) -> None:
        self._inner = inner

    @property
    def retries(self) -> Any:
        return self._inner.retries

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        plan_context.instance.add_run_tags(plan_context.run_id, heartbeat_tag(plan_context.run_id))
        with keeping_alive(plan_context.instance, plan_context.run_id):
            yield from self._inner.execute(plan_context, execution_plan)


def is_on_celery(instance: dg.DagsterInstance) -> bool:
    launcher = instance.get_ref().run_launcher_data if instance.is_persistent else None
    return launcher is not None and launcher.module_name == "orchestration.cluster"


def is_in_the_pool(run: dg.DagsterRun) -> bool:
    return run.run_op_concurrency is not None and POOL in (run.run_op_concurrency.all_pools or ())


def fail_dead_runs(instance: dg.DagsterInstance) -> list[str]:
    """Their ids. Runs of other programs are left alone."""
    dead, patience = [], _TO_REACH_A_WORKER if is_on_celery(instance) else _TO_START
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNDER_WAY)):
        run = record.dagster_run
        run_id, _, text = run.tags.get(HEARTBEAT, "").partition(" ")
        if run_id == run.run_id:  # one that is executed again begins with the tags of the first
            beat = Heartbeat.from_text(text)
            why = f"Its {beat} is gone." if beat.gone else None
        else:
            late = time.time() - record.update_timestamp.timestamp() > patience
            # Once it has started on a team's own executor, a run has no heartbeat, and their launcher watches it.
            ours = OURS in run.tags or (is_in_the_pool(run) and run.status == dg.DagsterRunStatus.STARTING)
            why = "It never began to work." if late and ours else None
        if why and end_run(instance, run.run_id, why):
            dead.append(run.run_id)
    return dead


def end_run(instance: dg.DagsterInstance, run_id: str, why: str) -> bool:
    """Whether it had not ended by itself. One that fails may be retried, which whoever cancels it would not want."""
    if (run := instance.get_run_by_id(run_id)) is None or run.is_finished:
        return False
    end = instance.report_run_canceled if run.status == _CANCELING else instance.report_run_failed
    end(run, f"{why} Finished rows are kept, and the next run goes on from there.")
    return True
