"""Runs on other machines: Dagster's launcher for Celery, and the app of `celery --app orchestration.cluster worker`.

A whole run goes to a worker, not a step, so that its heartbeat ends with its machine. Dagster's `run_retries` then
starts it again on another. Celery alone could not tell a lost task from one that takes a day.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import dagster as dg
from celery.signals import worker_init, worker_shutting_down
from celery.worker.state import active_requests
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import unpack_value
from dagster_celery.config import DEFAULT_CONFIG, TASK_EXECUTE_JOB_NAME
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.make_app import make_app

from assets.encoded import POOL
from assets.steps import TRY_ELSEWHERE
from encoders import registry
from latentmill.config import config_path, load_config
from latentmill.errors import UsageError
from orchestration.instance import dagster_home
from orchestration.liveness import end_run, heartbeat_tag, is_in_the_pool, is_on_celery
from orchestration.opening import open_instance

if not (_BROKER := os.environ.get("CELERY_BROKER_URL")):
    raise UsageError("CELERY_BROKER_URL is not set; it names the cluster's Redis, as in redis://:password@host:6379")

_TO_ANSWER, REST = 3, 600  # seconds
# A run has all of a machine's devices, and no other waits behind it there.
_SETTINGS = {"worker_concurrency": 1, "worker_disable_prefetch": True, "task_ignore_result": True}
app = make_app({"broker": _BROKER, "config_source": DEFAULT_CONFIG | _SETTINGS})


class Launcher(CeleryRunLauncher):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.celery = app

    @property
    def supports_check_run_worker_health(self) -> bool:
        return False  # the task of a lost worker stays "started"

    def terminate(self, run_id: str) -> bool:
        """Unless it is marked first, a run that is stopped counts as pre-empted, and is started again."""
        if (run := self._instance.get_run_by_id(run_id)) is None or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        if run.status == dg.DagsterRunStatus.STARTING:
            self._instance.report_run_canceled(run)
        return super().terminate(run_id)


def fit_the_pool(instance: dg.DagsterInstance) -> None:
    """To the workers, so that runs wait in Dagster's queue, which has their priorities, and not in Redis."""
    at_work = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING])
    busy = sum(map(is_in_the_pool, instance.get_runs(at_work)))
    free = sum(not tasks for tasks in (app.control.inspect(timeout=_TO_ANSWER).active() or {}).values())
    instance.event_log_storage.set_concurrency_slots(POOL, busy + free)


def _check_this_machine(**_: object) -> None:
    """A worker that cannot run anything would take runs all the same."""
    try:
        with open_instance(dagster_home(load_config(config_path(), registry()))) as instance:
            if not is_on_celery(instance):
                raise UsageError("DAGSTER_HOME must name a folder with the cluster's dagster.yaml")
    except Exception as error:  # Celery would log it and go on
        sys.exit(f"This worker cannot start: {error}")


def _execute(execute_job_args_packed: Any) -> None:
    """In a new process: Celery's own may have no children, and would keep the definitions of its first run."""
    arguments = unpack_value(execute_job_args_packed, ExecuteRunArgs)
    with dg.DagsterInstance.get() as instance:
        # A retry comes with the tags of the run before.
        instance.add_run_tags(arguments.run_id, heartbeat_tag(arguments.run_id) | {TRY_ELSEWHERE: "false"})
        process = subprocess.Popen(arguments.get_command_args())
        usual = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        process.wait()
        signal.signal(signal.SIGTERM, usual)
        end_run(instance, arguments.run_id, f"Its process on {socket.gethostname()} ended ({process.returncode}).")
        run = instance.get_run_by_id(arguments.run_id)
    if run and run.tags[TRY_ELSEWHERE] == "true":
        # Or a machine with a dead GPU would be the first to be free, each time, and fail all that is queued.
        print(f"Run {run.run_id} failed by a fault of this machine, which takes no other for {REST} s.", flush=True)
        time.sleep(REST)


def _hand_back(**_: object) -> None:
    """Celery would wait for the run, and a machine that is being pre-empted cannot."""
    for request in active_requests:
        os.kill(request.worker_pid, signal.SIGTERM)


app.task(name=TASK_EXECUTE_JOB_NAME)(_execute)
worker_init.connect(_check_this_machine)
worker_shutting_down.connect(_hand_back)
