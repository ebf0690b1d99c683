"""Many devices, many jobs, a team's own Dagster, and an encoder from another package."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dagster as dg
import numpy as np
import pydantic
import pytest

import orchestration
from assets.steps import TRY_ELSEWHERE
from latentmill import device_locks, helping, on_device
from latentmill.cores import cores
from latentmill.errors import UsageError
from latentmill.rows import shard_of
from orchestration import work
from tests.conftest import ROOT
from tests.project import LATENTMILL, counts, wait_until
from tests.test_leases import _quick_polls, leases_of  # noqa: F401
from tests.toy import Toy, diary, toy_rows

pytestmark = pytest.mark.usefixtures("warm_workers")


def distinct(rows):
    return [row | {"text": row["id"]} for row in rows]


def times_encoded(toy):
    return Counter(id for line in diary(toy, "encode") for id in line["ids"])


def save_once(toy, monkeypatch):
    path = toy.save()
    monkeypatch.setattr(toy, "save", lambda: path)


def side_by_side(toy, monkeypatch, jobs, **options):
    save_once(toy, monkeypatch)
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda _: toy.mill(**options), range(jobs)))


@pytest.mark.slow
def test_helpers_divide_a_held_shard_from_its_far_end(toy, anywhere, monkeypatch):
    toy.options.update(seconds=0.1, devices=3)
    toy.set["shards"] = 1
    (toy.folder / "bad.bin").write_bytes(b"bad")
    toy.list(*distinct(toy_rows(toy, 40)), {"id": "bad", "target": "bad.bin", "trouble": "rewrite and refuse"})
    results = side_by_side(toy, monkeypatch, 3)
    assert all(result["encoded"] > 0 and (result["failed"], result["pending"]) == (1, 0) for result in results)
    assert times_encoded(toy).total() == len(toy.open()) == 40
    assert not [name for name in toy.blobs() if "leases" in name]


def test_rows_that_were_at_the_workers_before_a_helper_came_are_encoded_once(toy, monkeypatch):
    toy.set["shards"] = 1
    toy.list(*distinct(toy_rows(toy, 3, trouble="wait in encode")))
    save_once(toy, monkeypatch)
    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(toy.mill)]
        wait_until(lambda: diary(toy, "encode") and len(diary(toy, "prepare")) == 3)
        jobs.append(threads.submit(toy.mill))
        try:
            wait_until(lambda: sum("rows-of" in name for name in toy.blobs()) == 4)
        finally:
            (toy.folder / "diary.go").touch()
    assert [job.result()["encoded"] for job in jobs] == [3, 0] and times_encoded(toy).total() == 3


def test_a_holder_that_waits_for_a_helped_row_goes_on_with_rows_that_share_a_part(toy):
    """Else two jobs that help each other could each wait for the other."""
    toy.set["shards"] = 1
    toy.list(*toy_rows(toy, 6))
    with ThreadPoolExecutor() as threads, leases_of(toy).kept() as helper:
        helping.begin_help(helper, "000-of-001")
        assert helping.RowLease(helper, "000-of-001", [toy.load().encoders["enc"].contract().id, "0"], True).take()
        job = threads.submit(toy.mill)
        wait_until(lambda: len(times_encoded(toy)) == 5, 120)
    assert job.result() == counts(encoded=6)


def two_cards(names):
    return {"cpu:0": "card-a", "cpu:1": "card-b"}


def test_a_run_takes_only_free_cards_and_waits_for_one_without_a_lease(toy, monkeypatch):
    monkeypatch.setattr(on_device, "choose", two_cards), monkeypatch.setenv(device_locks.VARIABLE, str(toy.folder))
    toy.options["broken_device"] = "cpu:0"
    toy.list(*distinct(toy_rows(toy, 6)))
    first, second = map(device_locks.lock, two_cards(None).values())
    said = threading.Event()
    monkeypatch.setattr("latentmill.progress.Progress.say", lambda _, text: "waits for one" in text and said.set())
    with ThreadPoolExecutor() as threads:
        run = threads.submit(toy.mill)
        assert said.wait(60) and not diary(toy, "load") and not [name for name in toy.blobs() if "leases" in name]
        os.close(second)
        assert run.result() == counts(encoded=6) and len(diary(toy, "load")) == 1
    os.close(first)
    os.close(device_locks.lock("card-b"))


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "max 100000", "pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_cpu_quota_counts(tmp_path, files, most):
    for name, text in (files | {"own": "0::/pod/job"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True), (tmp_path / name).write_text(f"{text}\n")
    assert cores(tmp_path, tmp_path / "own") == (most or len(os.sched_getaffinity(0)))


@pytest.mark.slow
def test_work_retries_a_machines_fault_and_reports_as_run_does(toy, monkeypatch):
    monkeypatch.setattr(work, "WAITS", (0,))
    rows = toy_rows(toy, 3)
    toy.list(*rows[:2], rows[2] | {"trouble": "fill the disk in prepare"}, "{")
    result = toy.cli("work")
    assert result.exit_code == 1 and result.stderr.count("No space left") == 2
    (toy.folder / "diary.go").touch()
    [result] = toy.json("work", "--no-help")
    assert result["encoded"] + result["reused"] == 3 and result.keys() == toy.json("run")[0].keys()
    toy.set["max_failed_fraction"] = 0
    assert toy.json("work", status=1)[0]["blocked"]


def test_work_writes_the_exports(codes):
    codes.list("a")
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out"}]
    assert codes.json("work")[1].items() >= {"rows": 1, "written": True}.items()


@pytest.mark.slow
def test_three_jobs_on_two_very_uneven_shards_finish_every_row_although_one_is_killed(toy):
    rows = distinct(toy_rows(toy, 400))
    rows = [row for row in rows if shard_of(row["id"], 2)][:150] + [row for row in rows if not shard_of(row["id"], 2)][
        :6
    ]
    toy.options.update(seconds=0.15, devices=3)
    toy.list(*rows), toy.save()
    command = [sys.executable, "-X", "importtime", LATENTMILL, "work", "--json"]
    with (toy.folder / "log").open("w") as log:
        jobs = [subprocess.Popen(command, cwd=toy.folder, stdout=subprocess.PIPE, stderr=log) for _ in range(3)]
    wait_until(lambda: len(diary(toy, "encoded")) > 50, 180)
    holder = leases_of(toy).holder("001-of-002").pid
    next(job for job in jobs if job.pid == holder).kill()
    results = [json.loads(said) for job in jobs if (said := job.communicate(timeout=180)[0])]
    assert [(result["pending"], result["encoded"] > 20) for result in results] == [(0, True)] * 2
    assert toy.features() == {row["id"]: list(b"%08d" % int(row["id"])) for row in rows}
    assert times_encoded(toy).total() <= 1.1 * len(rows) and " dagster\n" not in (toy.folder / "log").read_text()


def test_definitions_merge_into_a_teams_own(toy):
    @dg.asset(key=["raw", "walks"])
    def walks(store: dg.ResourceParam[str]):
        toy.list(*toy_rows(toy, 2))

    toy.set.update(deps=["raw/walks"], run_tags={"team": "video"}, watch=True, schedule="@daily")
    theirs = dg.Definitions([walks], resources={"store": "theirs"}, executor=dg.in_process_executor)
    ours = (orchestration.build_definitions(toy.save(), key_prefix=prefix) for prefix in ("ml/video", ["other"]))
    dg.Definitions.validate_loadable(merged := dg.Definitions.merge(theirs, *ours))
    graph = merged.resolve_asset_graph()
    assert graph.get(dg.AssetKey(["ml", "video", "walks", "samples"])).parent_keys == {walks.key}

    assert dg.materialize([walks], resources={"store": "theirs"}).success
    with dg.DagsterInstance.ephemeral() as instance:
        sensor, context = (
            merged.resolve_sensor_def("watch__ml__video__walks"),
            dg.build_sensor_context(instance, definitions=merged),
        )
        sensor.evaluate_tick(context)
        [asked] = sensor.evaluate_tick(context).run_requests
        run = merged.resolve_job_def(asked.job_name).execute_in_process(asked.run_config, instance, tags=asked.tags)
    assert run.dagster_run.tags["team"] == "video" and len(toy.open()) == 2


def test_an_encoder_that_lacks_something_is_refused_before_any_work(toy, monkeypatch):
    monkeypatch.delattr(Toy, "meta_entry")
    monkeypatch.setattr(Toy, "Options", pydantic.create_model("Options", max_batch=(int, 1)))
    with pytest.raises(UsageError, match="the class Toy of type 'toy' needs `meta_entry`, `Options` that derive"):
        toy.load()


@pytest.mark.slow
def test_a_celery_worker_that_could_run_nothing_does_not_start(toy):
    toy.options["type"] = "absent"
    variables = {"CELERY_BROKER_URL": "redis://127.0.0.1:9", "LATENTMILL_CONFIG": str(toy.save())}
    command = [sys.executable, "-m", "celery", "--app", "orchestration.cluster", "worker"]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1 and "This worker cannot start" in ended.stderr and "'absent'" in ended.stderr


def test_a_teams_module_that_hides_ours_is_named(tmp_path):
    (tmp_path / "assets.py").touch()
    command = [sys.executable, "-c", "from orchestration import build_definitions"]
    assert (
        "assets.py hides latentmill's" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("fault", [False, True])
def test_a_celery_worker_ends_a_run_that_did_not_and_rests_after_a_fault(tmp_path, monkeypatch, fault):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://127.0.0.1:9")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    from orchestration import cluster

    def command():
        if fault:
            instance.add_run_tags(run.run_id, {TRY_ELSEWHERE: "true"})
        return ["false"]

    with dg.DagsterInstance.get() as instance:
        run, slept = instance.add_run(dg.DagsterRun("job", tags={TRY_ELSEWHERE: "true"})), []
        monkeypatch.setattr(cluster, "time", SimpleNamespace(sleep=slept.append))
        monkeypatch.setattr(
            cluster, "unpack_value", lambda *_: SimpleNamespace(run_id=run.run_id, get_command_args=command)
        )
        cluster.app.tasks["execute_job"](None)
        assert instance.get_run_by_id(run.run_id).is_failure and slept == [cluster.REST] * fault


@pytest.mark.slow
def test_the_example_encoder_installs_as_a_package_of_its_own(project, monkeypatch):
    site, source = project.folder / "site", ROOT / "examples/colours"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", site, source], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    project.options.clear(), project.options.update(type="colours", frames=4, grid=1)
    project.clip("short.mp4", 3), project.list("a", "short")
    assert json.loads(project.command("run", "--json").stdout).items() >= counts(encoded=1, failed=1).items()
    from latentmill.media import open_video

    frames = open_video(project.folder / "a.mp4").frames_at([0, 3, 6, 9])
    assert np.allclose(project.open()["a"].tensors["colours"][..., 0, 0], frames.mean((1, 2)) / 255, atol=1e-5)
    assert len((source / "latentmill_colours.py").read_text().splitlines()) < 80
