"""The exports `shadow-shards` and `omni`, beside plain scripts that have the members' paths to hand.

Encoding so many videos would take hours, so each has a stand-in, which a run adopts.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from benchmarks.stand_ins import write_stand_ins
from latentmill.member import Part
from latentmill.weights import Checkpoint
from tests.make_tiny_h3 import write_pipeline

PLAIN_SHARDS = """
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
PLAIN_INDEX = """
import glob, json, os, safetensors
with open("index.jsonl", "w") as index:
    for line, path in zip(open("clips.jsonl"), glob.glob("store/**/*.safetensors", recursive=True)):
        shape = safetensors.safe_open(path, "np").get_slice("target_latents").get_shape()
        os.link(path, os.path.basename(path))
        print(json.dumps({"id": json.loads(line)["id"], "member": path, "shape": shape}), file=index)
"""


def codes():
    images = np.array([[120 * n, 120, 140, 1280, 720] for n in range(10)])
    codes = np.frombuffer(random.bytes(1200 * 64), np.uint8).reshape(-1, 64)
    return Part({"codes": codes, "images": images}, {"times": [n + 0.5 for n in range(10)], "duration": 10.0})


def latents():
    return Part({"target_latents": np.zeros((24, 2, 8, 8), np.float32)})


def time_export(folder, options, make_part, format, plain, rows):
    folder.mkdir()
    write_stand_ins(folder, options, 8, rows, make_part)
    measure([*LATENTMILL, "run"], folder)
    export = [*LATENTMILL, "export", "clips", "--format", format, "--to", "exported", "--json"]
    runs = [measure(command, folder) for command in ([sys.executable, "-c", *plain], export, export)]
    assert [json.loads(run.output)["written"] for run in runs[1:]] == [True, False]
    config = json.loads((folder / "latentmill.yaml").read_text())
    config["sets"]["clips"]["exports"] = [{"encoder": options["type"], "format": format, "to": "materialized"}]
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    runs.append(measure([*DAGSTER, "--select", f"clips/{options['type']}/{format}"], folder))
    assert any((folder / "materialized").iterdir())
    return [f"`{format}`", f"{rows:,}", *runs]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=20_000, help="of `shadow-shards`; `omni` has a tenth")
most, random = parser.parse_args().rows, np.random.default_rng(0)
tokenizer, lines = Checkpoint("google/embeddinggemma-2").path("tokenizer.json"), []
with tempfile.TemporaryDirectory() as name:
    write_pipeline(model := Path(name, "h3"))
    for *export, rows in [
        ({"type": "shadow", "eye": "base", "table": "random"}, codes, "shadow-shards", [PLAIN_SHARDS, tokenizer], most),
        ({"type": "minimax_h3", "model": str(model)}, latents, "omni", [PLAIN_INDEX], most // 10),
    ]:
        for size in rows // 10, rows:
            lines.append(time_export(Path(name, str(len(lines))), *export, size))
ways = ["Plain script", "`latentmill export`", "Again, with nothing changed", "`dagster asset materialize`"]
print_table(["Format", "Videos", *ways], lines)
