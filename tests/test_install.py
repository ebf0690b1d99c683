"""Each way to install, from a copy of the repository into a new environment."""

import json
import shlex
import shutil
import sys

import pytest

from tests.conftest import ROOT
from tests.environments import EVERYTHING, PACKAGES, TORCH, copy_repository, new_environment, output

pytestmark = pytest.mark.slow
TESTED_VERSIONS = ("--constraint", ROOT / "constraints.txt")
READER_ALONE = """
import importlib.util, latentmill, latentmill.sampling
assert not any(map(importlib.util.find_spec, ["dagster", "transformers", "diffusers", "av"]))
dataset = latentmill.open("store", "walks", "enc")
dataset.to_pandas(), latentmill.sampling.StrideClipSampler().sample()
for sample in dataset.stream():
    print(sample.id, tuple(sample.tensors["features"].shape))
"""
READ = "import latentmill; print(latentmill.open('store', 'walks', 'enc')['b'].tensors['features'].shape)"


@pytest.fixture
def clone(tmp_path_factory):
    yield (folder := copy_repository(tmp_path_factory.mktemp("clone")))
    shutil.rmtree(folder)


def run_among_namesakes(programs, clone, project):
    """The main job, once the source is gone, in a folder whose own modules have the names of ours."""
    for package in PACKAGES:
        shutil.rmtree(clone / package)
    (project.folder / "assets").mkdir()
    for name in ("assets/__init__.py", "encoders.py"):
        (project.folder / name).write_text("raise SystemExit('the wrong module')")
    project.list("a", "b"), project.save()
    ran = json.loads(output(programs / "latentmill", "run", "--json", cwd=project.folder).splitlines()[-1])
    assert "[8, 32]" in output(programs / "python", "-c", READ, cwd=project.folder)
    assert list(programs.parent.glob("lib/*/site-packages/orchestration/workspace.yaml"))
    return ran["encoded"]


def test_make_demo_sets_up_encodes_and_shows_a_failure_and_a_tensor(clone):
    new_environment(clone / ".venv", lent=EVERYTHING)
    first = output("make", "demo", f"PYTHON={sys.executable}", cwd=clone)
    assert first.count("3 rows, 2 encoded, 0 reused, 1 failed") == 2
    assert "[240, 64], torch.uint8" in first and (clone / "demo/shards/clips/clips_00000.npz").exists()
    assert "clips.jsonl line 3 (half): 'half.mp4' is cut off" in first
    assert "[1024, 1024], torch.float32" in first and "latentmill ui" in first
    second = output("make", "demo", cwd=clone)
    assert second.count("3 rows, 0 encoded, 2 reused, 1 failed") == 2 and "2 rows, up to date" in second


def test_the_reader_alone_and_then_a_wheel_work_without_the_checkout(clone, project):
    programs = new_environment(clone / ".venv", lent=TORCH)
    project.list("a"), project.mill()
    [line] = [line for line in (ROOT / "docs/reading.md").read_text().splitlines() if "--no-deps" in line]
    for program, *words in map(shlex.split, line.split(" && ")):
        output(programs / program, *words, *TESTED_VERSIONS, cwd=clone)
    assert output(programs / "python", "-c", READER_ALONE, cwd=project.folder).endswith("a (8, 32)\n")

    output(programs / "pip", "uninstall", "--yes", "latentmill", cwd=clone)
    output(programs / "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ".", cwd=clone)
    output(programs / "pip", "install", *TESTED_VERSIONS, *clone.glob("dist/*.whl"), cwd=clone)
    assert run_among_namesakes(programs, clone, project) == 1

    for name in ("assets/__init__.py", "encoders.py"):  # a plain folder named assets stays
        (project.folder / name).unlink()
    project.list("a", "c")
    shards = ["--select", "walks/enc", "--partition-range", "000-of-002...001-of-002"]
    output(programs / "dagster", "asset", "materialize", "-m", "orchestration.definitions", *shards, cwd=project.folder)
    assert project.open().ids == ["a", "c"]


def test_a_git_url_works_without_the_checkout(clone, project):
    for words in ("init", "add --all", "-c user.name=test -c user.email=test@localhost commit --message test"):
        output("git", *words.split(), cwd=clone)
    programs = new_environment(clone / ".venv", lent=EVERYTHING)
    output(programs / "pip", "install", *TESTED_VERSIONS, f"git+{clone.as_uri()}", cwd=project.folder)
    assert run_among_namesakes(programs, clone, project) == 2
