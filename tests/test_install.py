"""The README's commands, on a copy of the repository in a new environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]
UNAIDED = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MAKEFLAGS")}
READER_ALONE = """
import importlib.util, latentmill, latentmill.sampling
assert not any(map(importlib.util.find_spec, ["dagster", "transformers", "diffusers", "av"]))
dataset = latentmill.open("store", "walks", "enc")
dataset.to_pandas(), latentmill.sampling.StrideClipSampler().sample()
for sample in dataset.stream():
    print(sample.id, tuple(sample.tensors["features"].shape))
"""


def output(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=UNAIDED, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in output("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    yield folder
    shutil.rmtree(folder)  # an environment takes gigabytes


def test_make_demo_sets_up_encodes_and_shows_a_failure_and_a_tensor(clone):
    first = output("make", "demo", f"PYTHON={sys.executable}", cwd=clone)
    assert first.count("3 rows, 2 encoded, 0 reused, 1 failed") == 2
    assert "[600, 64], torch.uint8" in first and (clone / "demo/shards/clips/clips_00000.npz").exists()
    assert "clips.jsonl line 3 (half): 'half.mp4' is cut off" in first
    assert "[1024, 1024], torch.float32" in first and "latentmill ui" in first
    second = output("make", "demo", cwd=clone)
    assert second.count("3 rows, 0 encoded, 2 reused, 1 failed") == 2 and "2 rows, up to date" in second


def test_the_reader_alone_and_then_the_main_job_work_without_the_checkout(clone, project):
    output(sys.executable, "-m", "venv", ".venv", cwd=clone)
    project.list("a"), project.mill()
    [line] = [line for line in (ROOT / "docs/reading.md").read_text().splitlines() if "--no-deps" in line]
    for command in line.split(" && "):
        output(f".venv/bin/{command.split()[0]}", *command.split()[1:], "--constraint", "constraints.txt", cwd=clone)
    assert output(clone / ".venv/bin/python", "-c", READER_ALONE, cwd=project.folder).endswith("a (8, 32)\n")

    output(".venv/bin/pip", "install", "--constraint", "constraints.txt", ".", cwd=clone)
    for package in ("orchestration", "assets", "resources", "encoders", "latentmill"):
        shutil.rmtree(clone / package)
    project.list("a", "b")
    project.save()

    def installed(*command):
        return output(clone / ".venv/bin" / command[0], *command[1:], cwd=project.folder)

    assert json.loads(installed("latentmill", "run", "--json").splitlines()[-1])["encoded"] == 1
    project.list("a", "b", "c")
    shards = ["--select", "walks/enc", "--partition-range", "000-of-002...001-of-002"]
    installed("dagster", "asset", "materialize", "-m", "orchestration.definitions", *shards)
    read = "import latentmill; print(latentmill.open('store', 'walks', 'enc')['c'].tensors['features'].shape)"
    assert "[8, 32]" in installed("python", "-c", read)
    assert list(clone.glob(".venv/lib/*/site-packages/orchestration/workspace.yaml"))
