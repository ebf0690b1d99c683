"""The export `shadow-shards`, beside a plain script that has the members' paths to hand.

Encoding so many videos would take hours, so each has a stand-in with ten frames of random codes, which a run adopts.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import LATENTMILL, measure, print_table
from benchmarks.stand_ins import write_stand_ins
from latentmill.member import Part
from latentmill.weights import Checkpoint

PLAIN = """
import glob, json, sys, numpy as np, safetensors.numpy, tokenizers
tokenizer, paths = tokenizers.Tokenizer.from_file(sys.argv[1]), glob.glob("store/**/*.safetensors", recursive=True)
rows = list(map(json.loads, open("clips.jsonl")))
for first in range(0, len(rows), 3334):
    members, texts = list(map(safetensors.numpy.load_file, paths[first:][:3334])), rows[first:][:3334]
    np.savez_compressed(f"{first}", **{name: np.concatenate([m[name] for m in members]) for name in members[0]})
    open(f"{first}.jsonl", "w").writelines(json.dumps(row) + "\\n" for row in texts)
    tokens = tokenizer.encode_batch([row["text"] for row in texts], add_special_tokens=False)
    np.savez_compressed(f"{first}.counts", counts=np.bincount([id for t in tokens for id in t.ids], minlength=262144))
"""


def part():
    images = np.array([[120 * n, 120, 140, 1280, 720] for n in range(10)])
    codes = np.frombuffer(random.bytes(1200 * 64), np.uint8).reshape(-1, 64)
    return Part({"codes": codes, "images": images}, {"times": [n + 0.5 for n in range(10)], "duration": 10.0})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[2_000, 20_000])
random, lines, tokenizer = np.random.default_rng(0), [], Checkpoint("google/embeddinggemma-2").path("tokenizer.json")
for rows in parser.parse_args().rows:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_stand_ins(folder, {"type": "shadow", "eye": "base", "table": "random"}, 8, rows, part)
        measure([*LATENTMILL, "run"], folder)
        export = [*LATENTMILL, "export", "clips", "--format", "shadow-shards", "--to", "shards", "--json"]
        runs = [measure(command, folder) for command in ([sys.executable, "-c", PLAIN, tokenizer], export, export)]
        assert [json.loads(run.output)["written"] for run in runs[1:]] == [True, False]
        lines.append([f"{rows:,}", *(f"{run.seconds:.1f} s, {run.gigabytes:.2f} GB" for run in runs)])
print_table(["Videos", "Plain script", "`latentmill export`", "Again, with nothing changed"], lines)
