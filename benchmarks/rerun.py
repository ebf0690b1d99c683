"""A run with nothing to do, beside the least that any program must do to know that: parse the list, stat each file.

Encoding so many rows would take days, so each has a stand-in for its video and its member. The first run adopts those.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from benchmarks.stand_ins import write_stand_ins
from latentmill.member import Part
from tests.stock import write_checkpoint

SHARDS = 64
PLAIN_LOOP = "import json, os\nfor line in open('clips.jsonl'): os.stat(json.loads(line)['target'])"


def write_set(folder, rows):
    options = {"type": "vjepa2", "model": str(write_checkpoint(folder / "model")), "layer": 1, "tokens": 8}
    write_stand_ins(folder, options, SHARDS, rows, lambda: Part({"features": np.zeros((8, 32), np.float32)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    shards = ["--select", "clips/vjepa2", "--partition-range", f"000-of-{SHARDS:03}...{SHARDS - 1:03}-of-{SHARDS:03}"]
    commands = {
        "first `latentmill run`: parses the list, hashes and adopts every row": [*LATENTMILL, "run"],
        "plain loop of `json.loads` and `os.stat`": [sys.executable, "-c", PLAIN_LOOP],
        "latentmill, from Python": [sys.executable, "-m", "benchmarks.plain_mill"],
        "`latentmill run`": [*LATENTMILL, "run"],
        "`dagster asset materialize`": DAGSTER + shards,
        "`latentmill plan`": [*LATENTMILL, "plan"],
        "`latentmill status`": [*LATENTMILL, "status"],
    }
    with tempfile.TemporaryDirectory() as name:
        write_set(Path(name), rows)
        runs = {label: measure(command, name) for label, command in commands.items()}
    print(f"\n{rows:,} rows in {SHARDS} shards, with nothing to do after the first run\n")
    table = [[label, f"{run.seconds:.1f}", f"{run.gigabytes:.2f}"] for label, run in runs.items()]
    print_table(["Program", "Seconds", "Host GB"], table)


if __name__ == "__main__":
    main()
