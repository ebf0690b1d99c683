"""Runs are killed, raced and starved at seeded moments. The store then equals that of a run that was left alone.

KILLS=200 pytest -m slow tests/test_faults.py makes it longer.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from latentmill.errors import NotReady
from latentmill.member import Member
from tests.project import LATENTMILL, wait_until
from tests.toy import diary

KILLS = int(os.environ.get("KILLS", 20)) // 2  # on each kind of store
WITHOUT_DAGSTER = """
import signal, sys
from contextlib import closing
from encoders import registry
from latentmill import mill
from latentmill.config import config_path, load_config
from latentmill.crew import Crew
from latentmill.errors import MachineFault
from latentmill.progress import Progress
from latentmill.s3 import client
from latentmill.store import Store

signal.signal(signal.SIGTERM, signal.default_int_handler)
mill.SAVE_EVERY, client.FIRST_WAIT, client.READ_SECONDS = 0.1, 0.002, 0.7
[asset] = (config := load_config(config_path(), registry())).assets
try:
    with closing(Crew(config, asset.encoder, Progress())) as crew:
        list(mill.Mill(Store.at(config.store), asset, crew, mill.RunOptions(), Progress()).run(range(3)))
except (MachineFault, OSError, KeyboardInterrupt):
    sys.exit(3)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
"""


class Trial:
    def __init__(self, toy, bucket):
        self.toy, self.bucket, self.dice = toy, bucket, random.Random(6)
        self.rows, self.finished, self.sound, self.diary_read = [], set(), set(), 0
        toy.options.update(seconds=0.02, max_batch=2)
        toy.set.update(shards=3, samples=bucket.url("walks.jsonl") if bucket else "walks.jsonl")

    def put(self, name, data):
        (self.toy.folder / "new").write_bytes(data), (self.toy.folder / "new").replace(self.toy.folder / name)
        if self.bucket:
            self.bucket.put(name, data)

    def change_the_list(self):
        """There is always work, and now and then a new caption."""
        while len(self.rows) < len(self.finished) + 12:
            self.put(name := f"{len(self.rows)}.bin", b"%08d" % len(self.rows))
            self.rows.append({"id": str(len(self.rows)), "target": name, "text": name})
        self.dice.choice(self.rows)["text"] += "!"
        self.put("walks.jsonl", "".join(json.dumps(row) + "\n" for row in self.rows).encode())

    def start(self, dagster=False):
        """Returns at some moment of its work, or now and then of its start."""
        written, command = (
            self.written(),
            [LATENTMILL, "run"] if dagster else [sys.executable, "-c", WITHOUT_DAGSTER],
        )
        run = psutil.Popen(
            command, cwd=self.toy.folder, stdout=subprocess.DEVNULL, env=os.environ | {"TRIAL": self.mark}
        )
        early, goal = self.dice.random() < 0.2, written + self.dice.randint(300, 3000)
        wait_until(lambda: early or run.poll() is not None or self.written() >= goal, 120, 0.005)
        time.sleep(self.dice.uniform(0, 2 if early else 0.03))
        return run

    def written(self):
        """To the diary, where a step takes about 100 bytes."""
        return path.stat().st_size if (path := self.toy.folder / "diary.jsonl").exists() else 0

    @property
    def mark(self):
        return str(self.toy.folder)

    def processes(self):
        return [
            each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("TRIAL") == self.mark
        ]

    def disturb(self, how):
        """Whether a run was killed."""
        self.change_the_list()
        if self.bucket:
            faults = self.dice.choices([None, 503, "cut off", "lose the answer", "stall"], [300, 10, 5, 5, 1], k=997)
            self.bucket.fault = lambda _: faults[len(self.bucket.requests) % len(faults)]
        runs = [self.start(dagster=how == "kill under Dagster")]
        with suppress(psutil.NoSuchProcess):
            if how == "race":
                self.change_the_list(), runs.append(self.start())
            elif how == "full disk":  # the kernel then cuts each write short, and fails the next
                for process in self.processes():
                    process.rlimit(psutil.RLIMIT_FSIZE, (5, 5))
            elif how == "outage" and self.bucket:
                self.bucket.fault = lambda _: 503
            elif how == "kill a worker":
                for worker in runs[0].children()[-1:]:
                    worker.kill()
            elif "kill" in how or how == "terminate":
                runs[0].send_signal(signal.SIGTERM if how == "terminate" else signal.SIGKILL)
        statuses = [run.wait(240) for run in runs]
        assert set(statuses) <= ({0} if how == "race" else {0, 3, -9, -15}), how
        wait_until(lambda: not self.processes(), 10)
        if self.bucket:
            self.bucket.fault = lambda _: None
        self.check()
        return statuses == [-signal.SIGKILL]

    def check(self):
        lines = diary(self.toy, "encode")
        for line in lines[self.diary_read :]:
            again = [id for id, parts in zip(line["ids"], line["parts"], strict=True) if "latents" in parts]
            assert not self.finished.intersection(again), "a finished member was encoded again"
        self.diary_read = len(lines)
        for name in set(self.toy.blobs(".safetensors")) - self.sound:
            member = Member.check(self.toy.storage.view(f"walks/{name}"), name[-44:-12])
            id = member.meta["target"].removesuffix(".bin")
            assert member.part("latents").tensors["features"].tolist() == list(b"%08d" % int(id))
            self.finished.add(id), self.sound.add(name)
        with suppress(NotReady):
            dataset = self.toy.open(partial=True)
            assert dataset.failed == 0
            for row in dataset.to_pandas().itertuples():
                assert any(name.endswith(f"{row.member}.safetensors") for name in self.sound)

    def contents(self):
        """After a run and `gc`: every name but those of list versions, and what readers get."""
        self.toy.run(), self.toy.json("gc", "--delete", "--older-than", "0s")
        samples = [(s.id, s.row, s.meta, {k: t.tolist() for k, t in s.tensors.items()}) for s in self.toy.open()]
        return [name for name in self.toy.blobs() if not name.startswith("samples/")], samples


@pytest.mark.slow
@pytest.mark.timeout(90 * KILLS)
@pytest.mark.parametrize("place", ["folder", "minio"])
def test_nothing_is_lost_wrong_or_done_twice_whatever_befalls_a_run(toy, _new_bucket, place):
    trial = Trial(toy, bucket := _new_bucket(place) if place != "folder" else None)
    toy.config["store"] = bucket.url("store") if bucket else "store"
    toy.save()
    kills, others = 0, ["race", "full disk", "terminate", "kill a worker", *(["outage"] if bucket else [])]
    for number in range(10 * KILLS):
        kills += trial.disturb("kill under Dagster" if number % 10 == 5 else "kill")
        if number % 2 == 0:
            trial.disturb(others[number // 2 % len(others)])
        if kills == KILLS:
            break
    disturbed = trial.contents()
    trial.check()
    print(f"{kills} kills and {number // 2 + 1} other faults; {len(trial.rows)} rows")
    assert kills == KILLS and not list(toy.storage.leftovers("walks/enc"))
    assert not list((toy.folder / "scratch").rglob("*"))

    toy.config["store"], toy.options["seconds"] = "undisturbed", 0
    assert disturbed == trial.contents()
