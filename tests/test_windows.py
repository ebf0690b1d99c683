"""`latentmill windows`, and `sampling: stride`."""

import hashlib
import json

import pytest
import torch

from latentmill.media import open_video
from latentmill.sampling import CanonicalSampler, IndexRow, ReaderIdentity, SamplingConfig, StrideClipSampler
from tests.project import counts
from tests.stock import error, stock_tokens
from tests.test_archives import pack
from tests.toy import use_toy

pytestmark = pytest.mark.usefixtures("warm_workers")


def test_windows_are_the_samplers_plans_and_make_a_set(project):
    project.clip("a.mp4", 40), project.clip("short.mp4", 3), (project.folder / "lists").mkdir()
    pack(project.folder / "b.tgz", {"b.mp4": project.clip("b.mp4", 30).read_bytes()})
    b = {"id": "b", "target": "b.tgz::b.mp4", "start": 1.0, "end_frame": 25, "epoch_repeats": 2, "text": "a.mp4"}
    project.list("a", "short", {"id": "gone", "target": "gone.mp4"}, "{", b)
    command = ["windows", "walks", "--frames", "4", "--seed", "5", "--epochs", "2", "--to"]
    [done] = project.json(*command, str(path := project.folder / "lists/cut.jsonl"))
    assert [(each["id"], each["place"][-1]) for each in done["left_out"]] == [
        ("short", "2"),
        ("gone", "3"),
        (None, "4"),
    ]

    index = [IndexRow("a", "", "", 0, 1, {"num_frames": 40}), IndexRow("b", "", "", 1, 2, {"num_frames": 15})]
    sampler = CanonicalSampler(index, SamplingConfig(5, 4), ReaderIdentity(0, 1))
    plans, written = [plan for epoch in range(2) for plan in sampler.iter_epoch(epoch)], path.read_text()
    expected = [[10 * (plan.sample_id == "b") + frame for frame in plan.source_frame_indices] for plan in plans]
    assert "Wrote" in project.cli(*command, str(path)).stdout and path.read_text() == written
    project.list("a", name="drives.jsonl")
    for name in ("walks.jsonl", "drives.jsonl"):
        assert project.cli(*command, str(project.folder / name)).exit_code == 2

    project.set["samples"] = "lists/cut.jsonl"
    assert project.mill()["failed"] == 0
    assert [sample.meta["frame_indices"] for sample in project.open()] == expected
    assert project.open()["b@1.1"].row.items() >= {"text": "a.mp4", "window_of": "b"}.items()


def test_all_of_a_rows_paths_start_at_the_new_list(project, monkeypatch):
    use_toy(project, monkeypatch)
    project.clip("a.mp4"), (project.folder / "lists").mkdir(), project.list({"target": "a.mp4", "mask": "m.png"})
    project.json("windows", "walks", "--frames", "12", "--to", str(path := project.folder / "lists/cut.jsonl"))
    assert json.loads(path.read_text()).items() >= {"target": "../a.mp4", "mask": "../m.png", "end_frame": 12}.items()


def test_stride_draws_windows_by_the_seed_and_the_rows_id(project, tiny):
    project.options.update(sampling="stride", stride=3, clips=2, seed=9)
    project.clip("a.mp4", 30), project.clip("short.mp4", 11)
    project.list("a", {"id": "b", "target": "a.mp4", "start_frame": 2}, {"id": "c", "target": "a.mp4"}, "short")
    assert project.mill() == counts(encoded=3, failed=1) and "11 of the 12" in project.json("failures")[0]["message"]
    for sample, first in zip(project.open(), (0, 2, 0), strict=True):
        dice = torch.Generator().manual_seed(int.from_bytes(hashlib.sha256(f"9|{sample.id}".encode()).digest()[:8]))
        clips = StrideClipSampler(30 - first, stride=3, clip_frames=4).sample(num_clips=2, generator=dice)
        assert sample.meta["frame_indices"] == [[first + frame for frame in clip.frame_indices] for clip in clips]
    project.options.update(tokens="all", short_clips="repeat_last")
    project.list("short"), project.mill()
    [sample] = project.open()
    for frames, features in zip(sample.meta["frame_indices"], sample.tensors["features"], strict=True):
        assert error(features, stock_tokens(tiny, open_video(project.folder / "short.mp4").frames_at(frames), 1)) < 1e-5
    assert project.json("stats", "walks")[0]["count"] == 2
    project.options["sampling"] = "last"
    assert "counts only with `sampling: stride`" in project.cli("plan").stderr
