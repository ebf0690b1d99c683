"""A run with nothing to do, beside the least that any program must do to know that: parse the list, stat each file.

Encoding so many rows would take days, so each has a stand-in for its video and its member. The first run adopts those.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from encoders import registry
from latentmill.config import load_config
from latentmill.contract import member_key
from latentmill.member import Member, Part
from latentmill.rows import Row
from latentmill.store import Store
from tests.stock import write_checkpoint

SHARDS = 64
PLAIN_LOOP = "import json, os\nfor line in open('clips.jsonl'): os.stat(json.loads(line)['target'])"


def write_set(folder, rows):
    options = {"type": "vjepa2", "model": str(write_checkpoint(folder / "model")), "layer": 1, "tokens": 8}
    settings = {"samples": "clips.jsonl", "encoders": ["vjepa2"], "shards": SHARDS}
    config = {"store": "store", "encoders": {"vjepa2": options}, "sets": {"clips": settings}}
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    named = load_config(folder / "latentmill.yaml", registry()).encoders["vjepa2"]
    contract, part = named.contract(), Part({"features": np.zeros((8, 32), np.float32)})
    members = Store.at(folder / "store").set("clips").asset("vjepa2").under(contract.id)
    with (folder / "clips.jsonl").open("w") as listing:
        for number in range(rows):
            row = Row({"id": f"clip-{number}", "target": f"clips/{number // 1000}/{number}.mp4", "text": "a dog runs"})
            listing.write(json.dumps(row.fields) + "\n")
            hashes = {row.target: hashlib.sha256(row.id.encode()).hexdigest()}
            digests = {
                "features": contract.part_digest("features", named.encoder.parts(row)["features"], hashes, "apply")
            }
            write(folder / row.target, row.id.encode())
            write(
                folder / "store" / members.member_name(member_key(digests)),
                Member.pack({"features": part}, digests, "meta").data,
            )


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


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
