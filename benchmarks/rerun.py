"""A run with nothing to do, beside the least that any program must do to know that: parse the list, stat each file.

Encoding so many rows would take days, so each has a stand-in for its video and its member. The first run adopts those.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import dagster as dg
import numpy as np

import latentmill
from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from benchmarks.stand_ins import write_stand_ins
from latentmill.member import Part
from tests.stock import write_checkpoint

SHARDS, ADDED = 64, 100
BY_SENSOR = """
import dagster as dg
from orchestration.definitions import defs
with dg.DagsterInstance.from_config(".latentmill") as instance:
    context = dg.build_sensor_context(instance, definitions=defs)
    for _ in range(2):
        for asked in defs.resolve_sensor_def("watch__clips").evaluate_tick(context).run_requests:
            defs.resolve_job_def(asked.job_name).execute_in_process(asked.run_config, instance, tags=asked.tags)
"""
PLAIN_LOOP = "import json, os\nfor line in open('clips.jsonl'): os.stat(json.loads(line)['target'])"


def write_set(folder, rows):
    options = {"type": "vjepa2", "model": str(write_checkpoint(folder / "model")), "layer": 1, "tokens": 8}
    write_stand_ins(folder, options, SHARDS, rows, lambda: Part({"features": np.zeros((8, 32), np.float32)}))


def stored(folder, rows):
    """What the estimate for a big cluster goes by."""
    [version] = (folder / "store/clips/samples").glob("*.parquet")
    manifests = sum(path.stat().st_size for path in folder.glob("store/clips/*/*/manifests/*"))
    with dg.DagsterInstance.from_config(str(folder / ".latentmill")) as instance:
        events = len(instance.all_logs(instance.get_runs(limit=1)[0].run_id))
    sizes = f"{manifests / rows:.0f} bytes of manifest and {version.stat().st_size / rows:.0f} of parsed list"
    return f"A row has {sizes}, and a run {events} events."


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
        write_set(folder := Path(name), rows + ADDED)
        lines = (listing := folder / "clips.jsonl").read_text().splitlines(keepends=True)
        listing.write_text("".join(lines[:rows]))
        runs = {label: measure(command, folder) for label, command in commands.items()}
        sizes = stored(folder, rows)
        listing.write_text("".join(lines))
        runs[f"{ADDED} rows added, by sensor"] = measure([sys.executable, "-c", BY_SENSOR], folder)
        assert len(latentmill.open(folder / "store", "clips", "vjepa2")) == rows + ADDED
    print(f"\n{rows:,} rows in {SHARDS} shards, with nothing to do after the first run. {sizes}\n")
    table = [[label, f"{run.seconds:.1f}", f"{run.gigabytes:.2f}"] for label, run in runs.items()]
    print_table(["Program", "Seconds", "Host GB"], table)


if __name__ == "__main__":
    main()
