"""Exports, through `shadow-shards`: read with NumPy and json alone, and never stale, half or destructive."""

import json
import os
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import latentmill.export
from encoders.shadow.shards import Shards, _cut
from latentmill.encoder import Entry
from orchestration.build import build_definitions
from tests.project import counts

pytestmark = pytest.mark.usefixtures("warm_workers")
FORMAT = ["walks/enc", "--format", "shadow-shards"]


def export(project, *words):
    [line] = project.json("export", *FORMAT, "--to", str(project.folder / "out"), *words)
    return line["written"]


def refusal(project, *words, status=1):
    result = project.cli("export", *(words or [*FORMAT, "--to", str(project.folder / "out")]))
    assert result.exit_code == status and not result.stdout
    return result.stderr


def files(project):
    return {path.name: path.stat().st_mtime_ns for path in (project.folder / "out/walks").glob("[!.]*")}


def shards(project):
    for path in sorted((project.folder / "out/walks").glob("*.jsonl")):
        lines = [json.loads(line) for line in path.read_bytes().splitlines()]
        yield lines, np.load(path.with_suffix(".npz")), np.load(path.with_suffix(".counts.npz"))["counts"]


def ids(project):
    return [[line["id"] for line in lines] for lines, *_ in shards(project)]


def write_tar(project, name, members):
    with tarfile.open(project.folder / name, "w") as tar:
        for member, frames in members.items():
            tar.add(project.clip("next.mp4", frames) if frames else __file__, member)


def test_a_tar_with_annotations_goes_through_dagster_to_shards(codes, gemma):
    from transformers import AutoTokenizer

    write_tar(codes, "v.tar", {"b/é.mp4": 30, "a.mp4": 12, "broken.mp4": 0, "c.mp4": 20})
    records = [
        {"video": "b/é.mp4", "qa": [{"q": "what does the dog do", "a": ["狗\u2028跑", 3]}], "ok": True},
        {"video": "a", "text": "a dog"},
        {"video": "b/é.mp4", "text": "a stream"},
        {"video": "broken.mp4"},
        {"video": "c.mp4", "answer": "", "hint": None},
    ]
    codes.list(*records, name="notes.jsonl")
    codes.set.update(samples="v.tar", annotations="notes.jsonl")
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out", "shard_tokens": 200}]
    encoded, exported = codes.json("run")
    assert (encoded["encoded"], encoded["failed"]) == (3, 1)
    assert (exported["rows"], exported["failed"], exported["written"]) == (3, 1, True)
    assert [failure["id"] for failure in codes.json("failures")] == ["v.tar::broken.mp4"]
    assert sorted(files(codes)) == [f"walks_0000{n}.{end}" for n in "01" for end in ("counts.npz", "jsonl", "npz")]
    assert "狗" in (codes.folder / "out/walks/walks_00000.jsonl").read_text("utf-8")

    (lines, arrays, counted), ([last], last_arrays, few) = shards(codes)
    assert lines[1] == {
        "id": "walks/b/é.mp4",
        "src": {"source": "walks", "member": "b/é.mp4", "duration": 3.0},
        "images": [1, 2, 3],
        "kind": "frame",
        "times": [0.5, 1.5, 2.5],
        "texts": [records[0], records[2]],
    }
    assert (lines[0]["id"], last["id"], last["images"], last["texts"]) == (
        "walks/a.mp4",
        "walks/c.mp4",
        [0, 1],
        records[4:],
    )
    stored = [codes.open()[f"v.tar::{name}.mp4"].tensors["codes"] for name in ("a", "b/é", "c")]
    assert np.array_equal(arrays["codes"], np.concatenate(stored[:2])) and np.array_equal(
        last_arrays["codes"], stored[2]
    )
    assert arrays["img"].tolist() == [[63 * n, 63, 70, 64, 48] for n in range(4)]
    assert last_arrays["img"][:, 0].tolist() == [0, 63]
    assert (arrays["codes"].dtype, arrays["img"].dtype, counted.dtype) == (np.uint8, np.int64, np.uint32)
    strings = ["a", "a dog", "b/é.mp4", "what does the dog do", "狗\u2028跑", "b/é.mp4", "a stream"]
    tokens = AutoTokenizer.from_pretrained(gemma)(strings, add_special_tokens=False)["input_ids"]
    assert np.array_equal(counted, np.bincount(np.concatenate(tokens), minlength=262144))
    assert few.sum() == len(" c.mp4")

    assert [line.get("written") for line in codes.json("run")] == [None, False]
    assert [line["written"] for line in codes.json("export")] == [False]
    with dg.DagsterInstance.from_config(str(codes.folder / ".latentmill")) as instance:
        event = instance.get_latest_materialization_event(key := dg.AssetKey(["walks", "enc", "shadow-shards"]))
        assert instance.get_run_by_id(event.run_id).asset_selection == {key}
    assert build_definitions(codes.load()).resolve_asset_graph().get(key).parent_keys == {dg.AssetKey(["walks", "enc"])}


def test_an_export_is_written_again_exactly_when_it_would_differ(codes):
    codes.list("c", "a", "b")
    codes.mill()
    assert export(codes, "--shard-tokens", "1") and ids(codes) == [["walks/a"], ["walks/b"], ["walks/c"]]
    before = files(codes)
    codes.list("a", "b", "c")
    (codes.folder / "a.mp4").touch()
    codes.set["shards"] = 3
    codes.mill()
    assert not export(codes, "--shard-tokens", "1") and files(codes) == before

    (codes.folder / "out/walks/walks_00001.npz").write_bytes(b"cut")
    assert export(codes, "--shard-tokens", "1") and len(files(codes)) == 9
    assert export(codes) and len(files(codes)) == 3
    codes.list("a", {"id": "b", "target": "b.mp4", "text": "=1+1", "annotations": "b.xml"})
    assert codes.mill() == counts(reused=2) and export(codes)
    assert [[line["texts"] for line in lines] for lines, *_ in shards(codes)] == [[[], ["=1+1"]]]
    codes.clip("a.mp4", 20)
    assert codes.mill() == counts(1, 1) and export(codes) and not export(codes)


def test_an_unfinished_blocked_or_outdated_asset_is_refused(codes):
    codes.list("a", "b")
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out"}]
    assert "walks/enc is not started" in refusal(codes)
    result = codes.cli("run", "--limit", "1")
    assert result.exit_code == 0 and "is not exported until walks/enc is complete" in result.stderr
    assert "(1 done, 0 failed, 1 pending), so it is not exported; `latentmill run walks/enc`" in refusal(codes)
    job = build_definitions(codes.load()).resolve_implicit_global_asset_job_def()
    with pytest.raises(dg.Failure, match="is unfinished"):
        job.execute_in_process(asset_selection=[dg.AssetKey(["walks", "enc", "shadow-shards"])])
    codes.mill()
    codes.options["max_frames"] = 3
    assert "other settings or weights" in refusal(codes)
    codes.list("a", {"target": "absent.mp4"})
    codes.set["max_failed_fraction"] = 0
    assert codes.cli("run").exit_code == 1 and "is blocked" in refusal(codes)
    assert not (codes.folder / "out").exists()


def test_two_videos_with_one_id_are_an_error(codes):
    for name in ("1.tar", "2.tar"):
        write_tar(codes, name, {"a.mp4": 12})
    codes.set["samples"] = "*.tar"
    codes.mill()
    assert "rows '1.tar::a.mp4' and '2.tar::a.mp4' would both be exported as 'walks/a.mp4'" in refusal(codes)
    assert not (codes.folder / "out/walks").exists()


KILLED = """
import os, sys
from encoders.shadow import shards
from orchestration.cli import main
shards._count_tokens = lambda *_: os.kill(os.getpid(), 9)
main(sys.argv[1:])
"""


def test_an_export_that_fails_or_is_killed_leaves_the_last_one_whole(codes):
    codes.list("a", "b")
    codes.mill(), export(codes)
    before, beside = files(codes), sorted(os.listdir(codes.folder / "out"))  # noqa: PTH208
    codes.list("a", "b", "c")
    codes.mill()
    killed = subprocess.run([sys.executable, "-c", KILLED, "export", *FORMAT, "--to", "out"], cwd=codes.folder)
    assert killed.returncode == -signal.SIGKILL and files(codes) == before
    with open(codes.open()["c"].path, "ab") as member:  # noqa: PTH123
        member.write(b"!")
    assert "the member of row 'c' does not match its checksum" in refusal(codes)
    assert files(codes) == before and sorted(path.name for path in (codes.folder / "out").iterdir()) == beside


def test_an_export_never_deletes_a_file_that_it_did_not_write(codes, monkeypatch):
    codes.list("a")
    codes.mill()
    for to in (codes.store, codes.store / "walks/enc", codes.folder / "a.mp4"):
        assert "choose another `to`" in refusal(codes, *FORMAT, "--to", str(to), status=2)
    assert export(codes) and len(codes.open()) == 1
    (codes.folder / "out/walks/.DS_Store").touch()
    write, mine = Shards.write, codes.folder / "out/walks/notes.txt"
    monkeypatch.setattr(Shards, "write", lambda *args: (write(*args), mine.write_text("mine")))
    words = [*FORMAT, "--to", str(codes.folder / "out"), "--shard-tokens", "5"]
    assert "'notes.txt' in it was not written by this one" in refusal(codes, *words, status=2)
    assert mine.read_text() == "mine" and "'notes.txt'" in refusal(codes, status=2)
    mine.unlink()
    assert not export(codes)
    (codes.folder / "out/walks/.latentmill-export").write_text("{}")
    assert "was not written by this one" in refusal(codes, status=2)


def test_an_export_that_stops_between_its_renames_puts_the_last_one_back(codes, monkeypatch):
    codes.list("a")
    codes.mill(), export(codes)
    before, rename = files(codes), Path.rename
    monkeypatch.setattr(Path, "rename", lambda path, to: rename(path / "x" if path.name == "new" else path, to))
    refusal(codes, *FORMAT, "--to", str(codes.folder / "out"), "--shard-tokens", "5")
    assert files(codes) == before


@pytest.mark.parametrize("moment", ["publishing", "rows_number", "download"])
def test_an_export_that_a_run_overtakes_replaces_nothing(codes, monkeypatch, moment):
    rows = [{"id": id, "target": "a.mp4", "text": "old"} for id in "abcdef"]
    codes.list("a"), codes.mill(), export(codes)
    before, proceed = files(codes), getattr(latentmill.export, moment)
    codes.list(*rows), codes.mill()

    def after_half_a_run(*args):
        codes.list(*(row | {"text": "new"} for row in rows)), codes.mill(shards=[0])
        return proceed(*args)

    monkeypatch.setattr(latentmill.export, moment, after_half_a_run)
    assert ("is unfinished" if moment == "publishing" else "a run changed the asset") in refusal(codes)
    assert files(codes) == before


def test_one_refused_export_does_not_hold_back_the_next(codes):
    codes.list("a")
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out"}]
    codes.config["sets"] = {"early": dict(codes.set), "walks": codes.set}
    codes.mill("walks")
    assert [line["set"] for line in codes.json("export", status=1)] == ["walks"]


def test_exports_to_one_place_take_turns_and_keep_a_link(codes):
    codes.list("a", "b")
    codes.mill()
    (codes.folder / "out").mkdir(), (codes.folder / "disk").mkdir()
    (codes.folder / "out/walks").symlink_to("../disk")
    command = [
        sys.executable,
        "-c",
        "from orchestration.cli import main; main()",
        "export",
        *FORMAT,
        "--to=out",
        "--json",
    ]
    with ThreadPoolExecutor() as threads:
        outputs = threads.map(lambda _: subprocess.check_output(command, cwd=codes.folder), range(3))
    assert sorted(json.loads(output)["written"] for output in outputs) == [False, False, True]
    assert (codes.folder / "out/walks").is_symlink() and ids(codes) == [["walks/a", "walks/b"]]


@pytest.mark.parametrize(
    ("exports", "words"),
    [
        ({"encoder": "enc"}, "it should be a list"),
        ([{"format": "shadow-shards"}], "(sets.walks.exports.0): add `encoder`; the choices are enc"),
        ([{"encoder": "enc", "format": "shadow_shards"}], "did you mean 'shadow-shards'?"),
        ([{"encoder": "enc", "format": "shadow-shards"}], "exports.0.to): this setting is required; give the folder"),
        ([{"encoder": "enc", "format": "shadow-shards", "to": "a", "shard-tokens": 1}], "did you mean 'shard_tokens'?"),
        ([{"encoder": "enc", "format": "shadow-shards", "to": to} for to in "ab"], "already exported as shadow-shards"),
        (
            [{"encoder": name, "format": "shadow-shards", "to": "a"} for name in ("enc", "two")],
            "another export already",
        ),
    ],
)
def test_a_wrong_exports_setting_is_named(codes, exports, words):
    codes.config["encoders"]["two"] = dict(codes.options)
    codes.set.update(encoders=["enc", "two"], exports=exports)
    assert words in refusal(codes, status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["walks"], "give --format and --to, or list `exports` in the set; of formats, the choices are shadow-shards"),
        (FORMAT, "--to is required"),
        (["walks", "--format", "omni"], "the shadow encoder has no export format 'omni'"),
        (
            [*FORMAT, "--to", "a", "--shard-tokens", "0"],
            "--shard-tokens '0' is not allowed; it should be greater than 0",
        ),
    ],
)
def test_a_wrong_command_is_named(codes, words, message):
    assert message in refusal(codes, *words, status=2)


@given(st.lists(st.integers(1, 50)), st.integers(1, 120))
def test_a_shard_closes_with_the_video_that_fills_it(sizes, limit):
    cut = _cut((Entry(None, {"codes": [size, 64]}, None, None, None, None, False) for size in sizes), limit)
    cut = [[entry.shapes["codes"][0] for entry in shard] for shard in cut]
    assert [size for shard in cut for size in shard] == sizes and all(cut)
    assert all(sum(shard[:-1]) < limit for shard in cut) and all(sum(shard) >= limit for shard in cut[:-1])


def test_an_export_does_not_replace_another_assets(codes):
    codes.list("a")
    codes.mill(), export(codes)
    codes.config["store"], before = "second", files(codes)
    codes.list("b")
    codes.mill()
    assert f"holds the export of walks/enc in {codes.folder / 'store'};" in refusal(codes, status=2)
    assert files(codes) == before


@pytest.mark.slow
def test_dagsters_own_command_encodes_and_then_exports(codes):
    codes.list("a", "b")
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out"}]
    codes.save()
    command = [sys.executable, "-m", "dagster", "asset", "materialize", "-m", "orchestration.definitions", "--select"]
    for words in (
        ["walks/enc,walks/enc/shadow-shards", "--partition-range=000-of-002...001-of-002"],
        ["walks/enc/shadow-shards"],
    ):
        subprocess.run(command + words, cwd=codes.folder, check=True)
    assert ids(codes) == [["walks/a", "walks/b"]]
