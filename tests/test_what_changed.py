"""Each line of the table "What a change costs" in docs/store.md, through `plan` and `run`."""

import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest

import latentmill
from latentmill import preparers, stamps
from latentmill.media_root import MediaRoot
from latentmill.worker import Worker
from tests.project import Project, counts
from tests.stock import write_checkpoint

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture(scope="module")
def encoded_once(tmp_path_factory, tiny):
    project = Project(tmp_path_factory.mktemp("encoded"), tiny)
    project.list("a", "b", "c")
    assert project.planned_run() == counts(encoded=3)
    return project.folder


@pytest.fixture
def project(project, encoded_once):
    """Three encoded rows, whose stamps are current."""
    shutil.copytree(encoded_once, project.folder, dirs_exist_ok=True)
    project._clips = 3
    assert project.mill() == counts(reused=3)
    return project


@pytest.fixture
def no_workers(project, monkeypatch):
    """Decoding and models live in workers, so a run that starts none does neither."""
    monkeypatch.setattr(preparers, "Worker", lambda *_, **__: pytest.fail("a worker was started"))


@pytest.fixture
def stampers(monkeypatch):
    """Any set is big enough for them."""
    started = []

    class Noted(Worker):
        def __init__(self, *terms):
            super().__init__(*terms)
            started.append(self)

    for name, value in {"Worker": Noted, "_WORTH_WORKERS": 0, "_WORTH_A_CALL": 0, "cores": lambda: 2}.items():
        monkeypatch.setattr(stamps, name, value)
    return started


def test_with_nothing_changed_nothing_is_loaded_hashed_or_written(project, no_workers, monkeypatch):
    monkeypatch.setattr(MediaRoot, "sha256", lambda _, path, stamp: pytest.fail(f"{path} was hashed"))
    before = {path: path.stat().st_mtime_ns for path in project.store.rglob("*") if path.is_file()}
    assert project.planned_run() == counts(reused=3)
    assert {path: path.stat().st_mtime_ns for path in project.store.rglob("*") if path.is_file()} == before


def test_a_set_whose_stamps_are_shared_among_processes_sees_each_change(project, stampers):
    project.set["shards"], before = 1, project.features()
    assert project.planned_run() == counts(reused=3)
    project.clip("c.mp4"), (project.folder / "a.mp4").unlink()
    [result] = project.json("run")
    assert (result["encoded"], result["reused"]) == (1, 2)
    assert [id for id, features in project.features().items() if features != before[id]] == ["c"]
    assert stampers and not any(worker.is_running() for worker in stampers)


def test_ctrl_c_does_not_wait_for_a_mount_that_hangs(project, stampers, monkeypatch):
    def hang(worker, *_):
        if worker is stampers[0]:
            threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        call(worker, time.sleep, 3600)

    call = Worker.call
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    monkeypatch.setattr(Worker, "call", hang)
    with pytest.raises(KeyboardInterrupt):
        project.mill()
    assert not any(worker.is_running() for worker in stampers)


def test_only_added_rows_are_encoded_and_removed_ones_leave(project):
    before = project.features()
    project.list("d", "c", "a")
    assert project.planned_run() == counts(encoded=1, reused=2)
    assert project.open().ids == ["d", "c", "a"]
    assert sorted(project.manifest().index) == ["a", "c", "d"]
    assert project.features()["a"] == before["a"]


def test_touching_moving_or_copying_the_same_bytes_encodes_nothing(project, no_workers):
    before, folder = project.features(), project.folder
    os.utime(folder / "a.mp4", (1, 1))
    (folder / "b.mp4").rename(folder / "moved.mp4")
    shutil.copyfile(folder / "c.mp4", folder / "upload")
    (folder / "upload").replace(folder / "c.mp4")
    project.list("a", {"id": "b", "target": "moved.mp4"}, "c")
    assert project.planned_run() == counts(reused=3)
    assert project.features() == before


def test_moving_the_store_or_the_weights_encodes_nothing(project, no_workers):
    before = project.features()
    project.store.rename(project.folder / "elsewhere")
    project.config["store"] = "elsewhere"
    project.options["model"] = str(shutil.copytree(project.options["model"], project.folder / "weights"))
    assert project.planned_run() == counts(reused=3)
    assert project.features() == before
    for path in project.store.rglob("*.json"):
        assert str(project.folder.parent) not in path.read_text()
    assert str(project.folder.parent) not in project.manifest().to_csv()


def test_changing_shards_encodes_nothing_even_where_media_are_gone(project, no_workers):
    before = project.features()
    (project.folder / "a.mp4").unlink()
    for shards in (5, 1, 2):
        project.set["shards"] = shards
        assert project.planned_run() == counts(reused=3)
        assert json.loads((project.store / "walks/enc/current.json").read_text())["shards"] == shards
        assert project.features() == before


def test_a_renamed_or_second_set_encodes_nothing_and_stands_alone(project, no_workers):
    before = project.features()
    project.list({"id": "other", "target": "b.mp4"}, name="second.jsonl")
    project.config["sets"] = {"strolls": project.set, "second": project.set | {"samples": "second.jsonl"}}
    assert project.planned_run("strolls") == counts(reused=3)
    assert project.planned_run("second") == counts(reused=1)
    shutil.rmtree(project.store / "walks")
    assert project.features("strolls") == before
    assert project.features("second") == {"other": before["b"]}


def test_a_clip_moved_from_one_set_to_another_is_not_encoded_again(project, no_workers):
    project.list("a", "b")
    project.list("c", name="held_out.jsonl")
    project.config["sets"]["held_out"] = project.set | {"samples": "held_out.jsonl"}
    assert [(r["encoded"], r["reused"]) for r in project.json("run")] == [(0, 2), (0, 1)]


def test_a_new_caption_reaches_readers_without_encoding(project, no_workers):
    project.list({"id": "a", "target": "a.mp4", "caption": "a dog", "rating": 5, "start": 0}, "b", "c")
    assert project.planned_run() == counts(reused=3)
    assert project.open()["a"].row == {"id": "a", "target": "a.mp4", "text": "a dog", "rating": 5, "start": 0}


def test_new_bytes_a_start_or_a_crop_encode_that_row(project):
    before = project.features()
    project.clip("a.mp4")
    project.list(
        "a", {"id": "b", "target": "b.mp4", "end_frame": 6}, {"id": "c", "target": "c.mp4", "crop": [0, 40, 0, 40]}
    )
    assert project.planned_run() == counts(encoded=3)
    assert all(features != before[id] for id, features in project.features().items())
    assert project.open()["b"].meta["frame_indices"] == [2, 3, 4, 5]


def test_a_rewrite_that_keeps_size_and_mtime_is_noticed_and_the_old_member_is_not_served(project):
    path = project.folder / "a.mp4"
    info = path.stat()
    path.write_bytes(bytes(info.st_size))
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    assert project.run() == counts(reused=2, failed=1)
    assert project.open().ids == ["b", "c"]


def test_a_changed_file_that_then_goes_does_not_bring_back_the_old_member(project, no_workers):
    project.clip("a.mp4")
    assert project.run("--limit", "0") == counts(reused=2, pending=1)
    (project.folder / "a.mp4").unlink()
    assert project.planned_run() == counts(reused=2, failed=1)


def test_a_run_that_stops_early_takes_from_readers_only_what_it_knows_to_be_stale(project, no_workers):
    os.utime(project.folder / "b.mp4", (1, 1))
    project.clip("c.mp4", frames=20)
    project.list({"id": "a", "target": "a.mp4", "text": "new"}, "b", "c")
    for _ in range(2):
        assert project.run("--max-seconds", "0") == counts(reused=1, pending=2)
        with pytest.warns(match="1 of its 3 rows are pending"):
            assert [(sample.id, sample.row.get("text")) for sample in project.open()] == [("a", "new"), ("b", None)]

    project.list("a", {"id": "b", "target": "b.mp4", "start": 0.2})
    assert project.run("--limit", "0") == counts(reused=1, pending=1)
    assert project.open(partial=True).ids == ["a"]


def test_shards_that_have_not_seen_the_newest_list_are_not_called_complete(project):
    project.list(*({"id": id, "target": f"{id}.mp4", "text": "new"} for id in "abc"))
    project.mill(shards=[0])
    [status] = project.json("status")
    assert (status["state"], status["shards_behind"]) == ("unfinished", 1)
    project.mill(shards=[1])
    assert project.json("status")[0]["state"] == "complete"

    project.list(*({"id": str(n), "target": "a.mp4"} for n in range(20)))
    project.mill(shards=[0])
    with pytest.warns(match="of its 20 rows are pending"):
        project.open()


def test_a_deleted_member_is_encoded_again(project):
    before = project.features()
    os.remove(project.open()["b"].path)  # noqa: PTH107
    assert project.json("plan")[0]["reasons"] == {"member deleted": 1}
    assert project.planned_run() == counts(encoded=1, reused=2)
    assert project.features() == before


@pytest.mark.parametrize("place", ["{0} copy/{1}", "zz/{1}", "{0}/{1}.bak"])
def test_a_member_that_was_moved_aside_counts_as_deleted(project, place):
    member = Path(project.open()["b"].path)
    (aside := member.parents[1] / place.format(member.parent.name, member.name)).parent.mkdir(exist_ok=True)
    member.rename(aside)
    assert project.json("plan")[0]["reasons"] == {"member deleted": 1}


def test_rows_whose_media_are_gone_keep_their_members_and_are_counted(project, no_workers):
    before = project.features()
    for name in ("a.mp4", "b.mp4"):
        (project.folder / name).unlink()
    project.list({"id": "a", "target": "a.mp4", "text": "new"}, {"id": "b", "target": "b.mp4"}, "c")
    assert project.json("plan")[0]["media_gone"] == 2
    [result] = project.json("run")
    assert (result["reused"], result["media_gone"]) == (3, 2)
    assert "media are gone: 2" in project.cli("run").stdout
    assert project.features() == before

    project.list({"id": "a", "target": "a.mp4", "start": 0.2}, {"id": "b", "target": "b.mp4"}, "c")
    assert project.planned_run() == counts(reused=2, failed=1)


def test_an_option_begins_a_new_contract_and_changing_back_is_free(project):
    first, before = project.open().contract, project.features()
    project.options["layer"] = 0
    assert project.json("plan")[0]["contract_changes"] == ["layer: 1 → 0"]
    assert project.run("--limit", "1") == counts(encoded=1, pending=2)
    assert project.features() == before, "readers keep the old contract until the new one is complete"
    assert len(project.open(partial=True)) == 1
    assert project.planned_run() == counts(encoded=2, reused=1)
    assert project.open().contract.settings["layer"] == 0
    assert project.features(contract=first) == before != project.features()

    project.options["layer"] = 1
    assert project.planned_run() == counts(reused=3)
    assert project.open().contract == first


def test_new_weights_in_the_same_place_begin_a_new_contract(project):
    project.options["model"] = str(shutil.copytree(project.options["model"], project.folder / "weights"))
    assert project.run() == counts(reused=3)
    before = project.features()
    write_checkpoint(project.folder / "weights", seed=1)
    assert project.planned_run() == counts(encoded=3)
    assert project.features() != before


def test_going_back_never_serves_old_manifests_unchecked(project):
    project.set["shards"] = 3
    (project.folder / "c.mp4").write_bytes(b"broken since")
    project.run()
    project.set["shards"] = 2
    project.mill(shards=[1])
    assert project.open().ids == ["a", "b"]
    assert json.loads((project.store / "walks/enc/current.json").read_text())["shards"] == 3
    assert "c" not in project.open(partial=True)


def test_members_that_no_manifest_lists_are_adopted_unless_damaged(project):
    before, path = project.features(), project.open()["a"].path
    with open(path, "r+b") as file:  # noqa: PTH123
        file.truncate(100)
    for manifest in project.store.rglob("manifests/*"):
        manifest.unlink()
    with pytest.raises(latentmill.NotReady, match="files are missing"):
        project.open()
    assert project.run() == counts(encoded=1, reused=2)
    assert project.features() == before


def test_pixel_aspect_is_part_of_the_key(project):
    project.set["pixel_aspect"] = "ignore"
    assert project.planned_run() == counts(encoded=3)
