"""Parsing each kind of list at two lengths, beside a plain loop that only reads the records."""

import argparse
import csv
import json
import tempfile
import time
import zipfile
from collections import deque
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from benchmarks.measure import print_table
from latentmill.archives.archive import Archives
from latentmill.config import SetSettings
from latentmill.lists.sources import Sources
from latentmill.lists.versions import parse_list


def write_zip(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        for target, text in zip(frame["target"], frame["text"], strict=True):
            archive.writestr(target, b"")
            archive.writestr(target.replace(".mp4", ".txt"), text)


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(".txt")]


def read_lines(reader):
    def read(path):
        with path.open() as file:
            deque(reader(file), 0)

    return read


KINDS = {
    "jsonl": (lambda f, path: f.to_json(path, orient="records", lines=True), read_lines(lambda f: map(json.loads, f))),
    "json": (lambda f, path: f.to_json(path, orient="records"), lambda path: json.loads(path.read_text())),
    "csv": (lambda f, path: f.to_csv(path, index=False), read_lines(csv.DictReader)),
    "parquet": (pd.DataFrame.to_parquet, lambda path: pq.read_table(path).to_pylist()),
    "zip": (write_zip, read_zip),
}


def parse(path):
    settings = SetSettings.model_validate({"samples": path, "encoders": "any", "shards": 64})
    parse_list(Sources(settings, Archives(None, keep=False)), settings)


def seconds(function, path):
    start = time.perf_counter()
    function(path)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    most, table = parser.parse_args().rows, []
    frame = pd.DataFrame(
        {"id": f"clip-{n}", "target": f"clips/{n // 1000}/{n}.mp4", "text": f"a dog runs, {n}", "start": n % 50 / 4}
        for n in range(most)
    )
    with tempfile.TemporaryDirectory() as folder:
        for suffix, (write, plain) in KINDS.items():
            path, times = Path(folder) / f"clips.{suffix}", []
            for rows in (most // 10, most):
                write(frame[:rows], path)
                times.append(seconds(parse, path))
            table.append(
                [suffix, *(f"{t:.1f}" for t in times), f"{times[1] / times[0]:.1f}×", f"{seconds(plain, path):.1f}"]
            )
    print()
    print_table(["List", f"{most // 10:,} rows, s", f"{most:,} rows, s", "Growth", "Plain loop, s"], table)


if __name__ == "__main__":
    main()
