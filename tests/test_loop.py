"""The shard loop and the encoder interface, with an encoder of several parts."""

import json
import signal
import subprocess
import sys
from collections import Counter
from contextlib import closing

import psutil
import pytest
import torch
from safetensors import safe_open

from latentmill import mill, on_device
from latentmill.cores import cores
from latentmill.crew import Crew
from latentmill.ledger import Ledger
from latentmill.progress import Progress
from latentmill.rows import shard_of
from latentmill.store import Store
from tests.project import LATENTMILL, counts, wait_until
from tests.toy import diary, toy_rows, use_toy


@pytest.fixture
def project(project, monkeypatch):
    use_toy(project, monkeypatch)
    return project


def encoded_parts(project):
    return Counter(part for line in diary(project, "encode") for parts in line["parts"] for part in parts)


def test_each_part_is_made_again_only_when_its_own_inputs_change(project, warm_workers):
    project.options["dtype"] = "bfloat16"
    [row] = toy_rows(project, 1, text="a dog")
    project.list(row)
    assert project.planned_run() == counts(encoded=1)
    features = project.open()["0"].tensors["features"]
    assert features.dtype == torch.bfloat16 and features.tolist() == list(b"00000000")

    # A row that is left pending must not lose track of its old parts.
    project.list(row | {"text": "a cat"})
    assert project.run("--limit", "0") == counts(pending=1)
    assert project.planned_run() == counts(encoded=1)
    assert diary(project, "prepare")[-1]["parts"] == ["text"]

    (project.folder / "0.bin").rename(project.folder / "moved.bin")
    project.list(row | {"text": "a cat", "target": "moved.bin"})
    assert project.planned_run() == counts(reused=1)
    assert len(diary(project, "load")) == 2, "a new header needs no model"
    assert encoded_parts(project) == {"latents": 1, "text": 2}

    sample = project.open()["0"]
    assert torch.equal(sample.tensors["features"], features)
    assert bytes(sample.tensors["prompt"].tolist()) == b"a cat"
    with safe_open(sample.path, "pt") as file:
        assert (
            json.loads(file.metadata()["omni"])
            == sample.meta
            == {"device": "cpu", "text": "a cat", "target": "moved.bin"}
        )


def test_a_part_is_encoded_once_however_many_rows_and_sets_share_it(project, warm_workers):
    rows = toy_rows(project, 4, text="the same words")
    project.list(*rows, *(row | {"id": f"twin{row['id']}"} for row in rows))
    project.list(*(row | {"text": "other words"} for row in rows), name="second.jsonl")
    project.config["sets"]["second"] = project.set | {"samples": "second.jsonl", "shards_per_run": 1}
    assert [plan["to_encode"] for plan in project.json("plan")] == [4, 1]
    assert [result["encoded"] for result in project.json("run")] == [4, 1]
    assert encoded_parts(project) == {"latents": 4, "text": 2}
    assert len(diary(project, "load")) == 1, "one load serves all sets, shards and ranges"


def test_a_file_that_moves_to_a_later_shard_runs_no_model(project, warm_workers):
    before, after = (next(f"{n}.bin" for n in range(99) if shard_of(f"{n}.bin", 2) == shard) for shard in (0, 1))
    project.set["shards_per_run"] = 1
    (project.folder / before).write_bytes(b"12345678")
    project.list({"target": before})
    project.run()
    (project.folder / before).rename(project.folder / after)
    project.list({"target": after})
    assert project.planned_run() == counts(reused=1)
    assert encoded_parts(project) == {"latents": 1, "text": 1}


def test_any_of_a_rows_files_counts(project, warm_workers):
    [row] = toy_rows(project, 1, mask="mask.bin")
    project.list(row)
    assert project.planned_run() == counts(failed=1)
    assert not diary(project), "a row that is refused loads no model"
    for content in (b"one", b"two"):
        (project.folder / "mask.bin").write_bytes(content)
        assert project.planned_run() == counts(encoded=1)


def test_rows_are_batched_across_shards_while_others_are_prepared(project, warm_workers):
    project.options.update(max_batch=4, seconds=0.1)
    project.set["shards"] = 32
    project.list(*toy_rows(project, 32))
    assert project.mill() == counts(encoded=32)
    assert max(len(line["ids"]) for line in diary(project, "encode")) == 4
    steps = "".join(
        {"encode": "(", "encoded": ")", "prepare": "p", "load": ""}[line["what"]] for line in diary(project)
    )
    assert "(p" in steps
    assert project.features() == {str(n): list(f"{n:08}".encode()) for n in range(32)}


def test_frames_in_flight_stay_within_the_scratch_budget(project, warm_workers):
    project.options.update(max_batch=8, seconds=0.02, ballast=1_000_000)
    project.config["scratch"]["max_gb"] = 0.002
    project.list(*toy_rows(project, 8 * cores() + 16))
    project.mill()
    waiting = most = 0
    for line in diary(project):
        waiting += (line["what"] == "prepare") - (len(line["ids"]) if line["what"] == "encoded" else 0)
        most = max(most, waiting)
    assert 1 <= most <= 2 + cores()
    assert not list((project.folder / "scratch").iterdir())


def two_cpus(names):
    return {"cpu:0": None, "cpu:1": None}


@pytest.mark.slow
def test_devices_share_one_queue_and_each_loads_once(project, monkeypatch):
    monkeypatch.setattr(on_device, "choose", two_cpus)
    project.options.update(seconds=0.15, devices=2)
    project.set["shards"] = 1
    project.list(*(row | {"text": row["id"]} for row in toy_rows(project, 24)))
    assert project.mill() == counts(encoded=24)
    assert len(diary(project, "load")) == 2
    assert len({line["pid"] for line in diary(project, "encode")}) == 2
    assert encoded_parts(project)["latents"] == 24


def test_limit_counts_encoded_rows_and_max_seconds_stops_taking_them(project, warm_workers):
    project.set["shards_per_run"] = 1
    project.list({"id": "gone", "target": "none.bin"}, *toy_rows(project, 8))
    assert project.run("--max-seconds", "0") == counts(pending=9)
    assert project.run("--limit", "6")["encoded"] == 6
    assert project.json("status")[0]["state"] == "unfinished"
    assert project.run() == counts(encoded=2, reused=6, failed=1)


@pytest.mark.parametrize("trouble", ["rewrite", "rewrite and refuse"])
def test_tensors_are_never_filed_under_other_bytes(project, warm_workers, trouble):
    project.list(*toy_rows(project, 1, trouble=trouble))
    assert project.mill() == counts(failed=1)
    [failure] = project.json("failures")
    assert failure["kind"] == "missing_media" and "changed while it was read" in failure["message"]
    assert not project.members()


def test_a_tensor_that_is_not_finite_fails_its_row(project, warm_workers):
    good, bad = toy_rows(project, 2)
    project.list(good, bad | {"trouble": "nan"})
    assert project.mill() == counts(encoded=1, failed=1)
    assert "NaN" in project.json("failures")[0]["message"]


def test_rows_that_fail_after_the_model_count_against_the_limit(project, warm_workers):
    project.list(*toy_rows(project, 6, trouble="nan"))
    assert project.mill(limit=1) == counts(failed=1, pending=5)


def test_progress_counts_toward_the_limit(project, warm_workers, monkeypatch):
    shown = []
    monkeypatch.setattr(Progress, "show", lambda _, label, *counts: shown.append(counts))
    project.list(*toy_rows(project, 9))
    assert project.mill(limit=2) == counts(encoded=2, pending=7)
    assert {total for _, total in shown} == {2} and shown[-1] == (2, 2)


def test_manifests_are_saved_while_a_shard_is_under_way(project, warm_workers, monkeypatch):
    monkeypatch.setattr(mill, "SAVE_EVERY", 0)
    seen = []
    save = Ledger.save
    monkeypatch.setattr(Ledger, "save", lambda *args: seen.append(project.json("status")[0]["done"]) or save(*args))
    project.options.update(seconds=0.1)
    project.set["shards"] = 1
    project.list(*toy_rows(project, 4))
    project.mill()
    assert set(seen) & {1, 2, 3}


@pytest.mark.parametrize(
    "how",
    [
        signal.SIGTERM,
        *(pytest.param(how, marks=pytest.mark.slow) for how in (signal.SIGKILL, signal.SIGINT, signal.SIGHUP)),
    ],
    ids=lambda how: how.name,
)
def test_after_a_kill_only_rows_in_flight_are_redone_and_nothing_is_left_behind(project, how):
    rows = toy_rows(project, 8)
    project.set["shards"] = 1
    project.list(*rows[:-1], rows[-1] | {"trouble": "hang in encode"})
    project.save()
    command = ["env", "--default-signal=HUP", LATENTMILL, "run"]  # the tests may be under nohup
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as run:
        wait_until(lambda: any("7" in line["ids"] for line in diary(project, "encode")) and project.members())
        workers = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(how)
        said = run.communicate(timeout=30)[1]
        assert "Traceback" not in said
    assert run.returncode != 0
    wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers))
    finished = len(project.members())
    if how != signal.SIGKILL:
        assert project.json("status")[0]["done"] == finished and "Finished rows are kept" in said

    (project.folder / "diary.go").touch()
    assert project.planned_run() == counts(encoded=8 - finished, reused=finished)
    assert not list((project.folder / "scratch").iterdir())


def test_a_slow_run_on_an_old_list_does_not_undo_a_newer_one(project, warm_workers):
    rows = toy_rows(project, 3)
    project.set["shards"] = 1
    project.list(*rows[:2])
    config = project.load()
    with closing(Crew(config, config.encoders["enc"], Progress())) as crew:
        slow = mill.Mill(Store.at(config.store), config.assets[0], crew, mill.RunOptions(), Progress())
        project.list(*rows[1:])
        project.mill()
        list(slow.run([0]))
    assert project.open().ids == ["1", "2"]


@pytest.mark.slow
def test_the_runs_own_process_never_imports_torch(project):
    project.list(*toy_rows(project, 1))
    project.save()
    script = (
        "import sys\nfrom orchestration.cli import main\ntry: main(['run'])\nfinally: print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=project.folder, text=True)
    assert "1 encoded" in output and output.endswith("False\n")
