"""Whatever befalls a run, the next one clears its scratch folder, and none clears a live run's."""

import fcntl
import os
import subprocess
import sys

from latentmill.scratch import Scratch

# Each call on the file system raises an audit event, so a child can die before every one of them in turn.
DYING_AT_EACH_STEP = """
import itertools, os, sys
from pathlib import Path
from latentmill.scratch import Scratch

for step in itertools.count():
    parent = Path(sys.argv[1], str(step))
    if not os.fork():
        steps = itertools.count()
        sys.addaudithook(lambda *_: next(steps) == step and os._exit(1))
        for closed in (False, True):  # so that it also dies while it clears another's
            scratch = Scratch(parent, 0)
            for _ in range(8):
                scratch.new_file()[1].close()
            scratch.close() if closed else os.close(scratch._lock)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


def test_a_run_that_dies_at_any_step_leaves_nothing_after_the_next(tmp_path):
    subprocess.run([sys.executable, "-c", DYING_AT_EACH_STEP, tmp_path], check=True, timeout=60)
    parents = list(tmp_path.iterdir())
    assert len(parents) > 40
    for parent in parents:
        Scratch(parent, 0).close()
    assert not list(tmp_path.glob("*/*"))


def test_a_copy_that_arrives_while_a_run_stops_is_cleared_by_the_next(tmp_path, monkeypatch):
    scratch, rmdir = Scratch(tmp_path, 0), os.rmdir
    with monkeypatch.context() as patch:
        patch.setattr(os, "rmdir", lambda *args, **options: (scratch.new_file()[1].close(), rmdir(*args, **options)))
        scratch.close()
    assert list(scratch.folder.iterdir())
    Scratch(tmp_path, 0).close()
    assert not list(tmp_path.iterdir())


def test_runs_that_start_at_the_same_instant_keep_their_folders(tmp_path, monkeypatch):
    flock = fcntl.flock

    def overtaken(*args):
        monkeypatch.undo()
        Scratch(tmp_path, 0).close()
        flock(*args)

    monkeypatch.setattr(fcntl, "flock", overtaken)
    scratch = Scratch(tmp_path, 0)
    Scratch(tmp_path, 0).close()
    assert scratch.folder.is_dir() and scratch.folder.stat().st_mode & 0o077 == 0
    os.close(scratch._lock)  # as when it dies
    Scratch(tmp_path, 0).close()
    assert not list(tmp_path.iterdir())


def test_a_users_own_files_with_like_names_are_kept(tmp_path):
    (tmp_path / "latentmill-run-training").mkdir()
    for name in ("latentmill-run-training.lock", "latentmill-run-training/lock"):
        (tmp_path / name).touch()
    before = set(tmp_path.rglob("*"))
    Scratch(tmp_path, 0).close()
    assert set(tmp_path.rglob("*")) == before
