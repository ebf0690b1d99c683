"""A run with nothing to do, beside the least that any program must do to know that: parse the list, stat each file.

The rows are links to one tiny clip under a tiny model, so that filling the store takes minutes and not days.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from tests.clips import write_clip
from tests.stock import write_checkpoint

SHARDS = 64
PLAIN_LOOP = "import json, os\nfor line in open('clips.jsonl'): os.stat(json.loads(line)['target'])"


def write_set(folder, rows):
    data = write_clip(folder / "clip.mp4").read_bytes()
    with (folder / "clips.jsonl").open("w") as listing:
        for row in range(rows):
            path = folder / f"clips/{row // 1000}/{row}.mp4"
            if row % 1000:
                path.hardlink_to(path.with_stem(str(row - row % 1000)))
            else:
                path.parent.mkdir(parents=True)
                path.write_bytes(data)
            record = {"id": f"clip-{row}", "target": str(path.relative_to(folder)), "text": f"a dog, take {row}"}
            listing.write(json.dumps(record) + "\n")
    model = str(write_checkpoint(folder / "model"))
    config = {
        "store": "store",
        "devices": "cpu",
        "encoders": {"vjepa2": {"type": "vjepa2", "model": model, "layer": 1, "frames": 4, "tokens": 8}},
        "sets": {"clips": {"samples": "clips.jsonl", "encoders": ["vjepa2"], "shards": SHARDS}},
    }
    (folder / "latentmill.yaml").write_text(json.dumps(config))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    shards = ["--select", "clips/vjepa2", "--partition-range", f"000-of-{SHARDS:03}...{SHARDS - 1:03}-of-{SHARDS:03}"]
    commands = {
        "first `latentmill run`: parses, hashes and files every row": [*LATENTMILL, "run"],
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
