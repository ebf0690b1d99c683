"""A live `dagster-daemon`, left alone with lists that change."""

import itertools
import json
import os
import signal
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil
import pytest

from latentmill.errors import NotReady
from orchestration.instance import dagster_home
from tests.compose import kill
from tests.conftest import ROOT
from tests.project import wait_until
from tests.toy import diary, toy_rows

pytestmark = pytest.mark.slow


@contextmanager
def daemon(project):
    home = dagster_home(project.load())
    environment = os.environ | {"DAGSTER_HOME": str(home), "LATENTMILL_CONFIG": str(project.save())}
    command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-w", ROOT / "workspace.yaml"]
    with dg.DagsterInstance.from_config(str(home)) as instance:
        process = psutil.Popen([*command, "--log-level", "warning"], cwd=home, env=environment)
        try:
            yield instance
        finally:
            kill(process)


def served(project, set="walks"):
    with suppress(NotReady):
        return project.open(set, partial=True).ids


def test_it_follows_a_list_on_s3_through_appends_rewrites_late_media_and_a_killed_run(toy, _new_bucket):
    def write(rows, cut=None):
        bucket.put("walks.jsonl", "".join(json.dumps(row) + "\n" for row in rows)[:cut])

    def until_served(rows):
        wait_until(lambda: served(toy) == [row["id"] for row in rows], 150, 0.5)

    bucket, rows = _new_bucket("minio"), toy_rows(toy, 9)
    late = {"id": "late", "target": "late.bin"}
    bucket.upload(toy.folder), write([*rows[:3], late])
    toy.set.update(samples=bucket.url("walks.jsonl"), watch="2s")
    toy.config["store"] = bucket.url("store")
    with daemon(toy) as instance:
        until_served(rows[:3])
        assert [failure["kind"] for failure in toy.json("failures")] == ["missing_media"]
        bucket.put("late.bin", b"at last!")
        until_served([*rows[:3], late])

        write(appended := [*rows[:3], late, *rows[3:6]], cut=-9)
        until_served(appended[:-1])
        rewritten = [*reversed(rows[1:8]), late]
        write(rewritten, cut=50), time.sleep(1), write(rewritten)
        until_served(rewritten)
        assert set(Counter(id for line in diary(toy, "encode") for id in line["ids"]).values()) == {1}

        write([*rewritten, rows[8] | {"trouble": "hang in encode"}])
        [hung] = wait_until(lambda: [line for line in diary(toy, "encode") if line["ids"] == ["8"]], 150)
        step = psutil.Process(hung["pid"]).parent()
        [run] = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
        (toy.folder / "diary.go").touch()
        os.kill(instance.all_logs(run.run_id, dg.DagsterEventType.RUN_START)[0].dagster_event.pid, signal.SIGKILL)
        until_served([*rewritten, rows[8]])
        assert instance.get_run_by_id(run.run_id).is_failure and not any(map(_alive, [step.pid, hung["pid"]]))


def test_schedules_backfill_in_turns_and_by_priority_and_an_export_follows(codes):
    codes.list("a", "b"), codes.mill()
    codes.clip("a.mp4")
    codes.set.update(schedule="* * * * *", shards_per_run=1)
    codes.config["sets"]["urgent"] = codes.set | {"priority": 1, "shards_per_run": 2}
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out"}]
    stale = codes.open()["a"].path
    with daemon(codes) as instance:

        def ended(job):
            return instance.get_run_records(dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus.SUCCESS]))

        wait_until(lambda: len(ended("walks__enc__encode")) >= 2 and ended("urgent__enc__encode"), 240, 0.5)
        assert codes.open()["a"].path != stale
        runs = sorted([*ended("walks__enc__encode"), *ended("urgent__enc__encode")], key=lambda run: run.start_time)
        assert all(first.end_time <= second.start_time for first, second in itertools.pairwise(runs))
        assert "urgent__enc__encode" in [run.dagster_run.job_name for run in runs[:2]]
        wait_until(
            lambda: any(run.start_time > runs[0].end_time for run in ended("walks__enc__shadow_shards__export")), 90
        )
    assert not codes.json("export")[0]["written"]


def _alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
