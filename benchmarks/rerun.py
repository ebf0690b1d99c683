"""A run with nothing to do, beside the least that any program must do to know that: parse the list, stat each file.

Encoding so many rows would take days, so the set is written as a run would leave it, with empty files.
Each figure is the median of three.
"""

import argparse
import sys
import tempfile
from itertools import count
from pathlib import Path

import dagster as dg
import numpy as np

import latentmill
from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from benchmarks.stand_ins import append_stand_ins, configure, tiny_vjepa2, write_finished
from latentmill.member import Part

ADDED, ROUNDS = 100, 3
BY_SENSOR = """
import dagster as dg
from orchestration.definitions import defs
with dg.DagsterInstance.from_config(".latentmill") as instance:
    context = dg.build_sensor_context(instance, definitions=defs)
    for _ in range(2):
        for asked in defs.resolve_sensor_def("watch__clips").evaluate_tick(context).run_requests:
            defs.resolve_job_def(asked.job_name).execute_in_process(asked.run_config, instance, tags=asked.tags)
"""
DAGSTER_ALONE = """
import dagster as dg
with dg.DagsterInstance.from_config(".latentmill") as instance:
    dg.materialize([dg.asset(name="nothing")(lambda: None)], instance=instance)
"""
PLAIN_LOOP = "import json, os\nfor line in open('clips.jsonl'): os.stat(json.loads(line)['target'])"


def stored(folder, rows):
    """What the estimate for a big cluster goes by."""
    [version] = (folder / "store/clips/samples").glob("*.parquet")
    manifests = sum(path.stat().st_size for path in folder.glob("store/clips/*/*/manifests/*"))
    with dg.DagsterInstance.from_config(str(folder / ".latentmill")) as instance:
        events = len(instance.all_logs(instance.get_runs(limit=1)[0].run_id))
    sizes = f"{manifests / rows:.0f} bytes of manifest and {version.stat().st_size / rows:.0f} of parsed list"
    return f"Of {rows:,} rows, each has {sizes}, and a run {events} events."


def time_each(folder, options, rows, shards):
    span = ["--select", "clips/vjepa2", "--partition-range", f"000-of-{shards:03}...{shards - 1:03}-of-{shards:03}"]
    commands = {
        "a plain loop of `json.loads` and `os.stat`": [sys.executable, "-c", PLAIN_LOOP],
        "Dagster alone, on one asset that does nothing": [sys.executable, "-c", DAGSTER_ALONE],
        "latentmill, from Python": [sys.executable, "-m", "benchmarks.plain_mill"],
        "`latentmill run`": [*LATENTMILL, "run"],
        "`dagster asset materialize`": DAGSTER + span,
        "`latentmill plan`": [*LATENTMILL, "plan"],
        "`latentmill status`": [*LATENTMILL, "status"],
        "`latentmill gc`": [*LATENTMILL, "gc"],
        "`latentmill --help`": [*LATENTMILL, "--help"],
    }
    write_finished(folder, asset := configure(folder, options, shards), rows)
    measure([*LATENTMILL, "run"], folder)  # makes the instance
    print(stored(folder, rows))
    rounds = [{label: measure(command, folder) for label, command in commands.items()} for _ in range(ROUNDS)]
    for runs, start in zip(rounds, count(rows, ADDED), strict=False):
        append_stand_ins(
            folder, asset, range(start, start + ADDED), lambda: Part({"features": np.zeros((8, 32), "f4")})
        )
        runs[f"{ADDED} rows added, by sensor"] = measure([sys.executable, "-c", BY_SENSOR], folder)
    assert len(latentmill.open(folder / "store", "clips", "vjepa2")) == rows + ROUNDS * ADDED
    return {
        label: sorted((runs[label] for runs in rounds), key=lambda run: run.seconds)[ROUNDS // 2] for label in rounds[0]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    most, columns = parser.parse_args().rows, {}
    with tempfile.TemporaryDirectory() as name:
        options = tiny_vjepa2(Path(name))
        for rows, shards in (1, 8), (most // 10, 64), (most, 64):
            (folder := Path(name, str(rows))).mkdir()
            columns[f"{rows:,} in {shards} shards"] = time_each(folder, options, rows, shards)
    *_, tenth, whole = columns.values()
    table = [
        [label, *(runs[label] for runs in columns.values()), f"{whole[label].seconds / tenth[label].seconds:.1f}×"]
        for label in whole
    ]
    print(), print_table(["Program", *columns, "Growth"], table)


if __name__ == "__main__":
    main()
