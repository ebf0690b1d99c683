"""How busy 8 SIMULATED devices are kept, in one run and as 8 `work` jobs. The model only sleeps.

Row costs vary twentyfold, and one of three shards has most of the rows. Busy is the time spent on each row's first
encoding, out of that from the last model's load to the last row's end.
"""

import argparse
import random
import subprocess
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.measure import LATENTMILL, print_table
from latentmill import on_device
from latentmill.rows import shard_of
from tests.project import Project
from tests.toy import diary, toy_rows, use_toy

DEVICES = 8


def simulated(names):
    return {f"cpu:{number}": None for number in range(DEVICES)}


def in_one_run(project, patch):
    patch.setattr(on_device, "choose", import_module(__spec__.name).simulated)  # by a name that a worker can import
    project.mill()


def as_jobs(project, patch):
    project.save()
    jobs = [
        subprocess.Popen([*LATENTMILL, "work"], cwd=project.folder, stdout=subprocess.DEVNULL) for _ in range(DEVICES)
    ]
    assert not any(job.wait() for job in jobs)


def busy(how, count):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        use_toy(project := Project(Path(name), None), patch, seconds=1, devices=DEVICES)
        dice, project.set["shards"] = random.Random(0), 3
        rows = [row for row in toy_rows(project, 3 * count) if not shard_of(row["id"], 3) or dice.random() < 0.1][
            :count
        ]
        costs = {row["id"]: 0.1 * 20 ** dice.random() for row in rows}
        project.list(*(row | {"text": row["id"], "cost": costs[row["id"]]} for row in rows))
        how(project, patch)
        assert len(project.open()) == count
        times = Counter(id for line in diary(project, "encode") for id in line["ids"])
        span = diary(project, "encoded")[-1]["at"] - diary(project, "load")[-1]["at"]
        return [f"{span:.0f}", f"{sum(costs.values()) / DEVICES / span:.1%}", f"{times.total() / count - 1:.1%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=800)
    count = parser.parse_args().rows
    table = [["one run", *busy(in_one_run, count)], ["8 `work` jobs", *busy(as_jobs, count)]]
    print(f"\n{count:,} rows on {DEVICES} simulated devices\n")
    print_table(["Devices in", "Seconds", "Busy", "Encoded twice"], table)
