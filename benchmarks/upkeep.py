"""What keeps a store current or reads all of it, in a folder and on MinIO, beside plain scripts that do the least.

Each row has a stand-in for its video, and one of 40 kB for its member. `make build/servers` installs the server.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import LATENTMILL, Measured, measure, print_table
from benchmarks.stand_ins import tiny_vjepa2, write_stand_ins
from latentmill.ahead import ahead
from latentmill.member import Part
from tests.s3 import Bucket, minio

ON_DISK = """
import os
def listing(top): return [(p, os.stat(p))[0] for d, _, names in os.walk(top) for p in (f"{d}/{n}" for n in names)]
def read(top, end=""): return (open(path, "rb").read() for path in listing(top) if path.endswith(end))
"""
ON_S3 = """
import boto3, botocore.config, concurrent.futures, os
s3, bucket = boto3.client("s3", config=botocore.config.Config(max_pool_connections=16)), os.environ["BUCKET"]
def listing(top):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{top}/")
    return [each["Key"] for page in pages for each in page.get("Contents", [])]
def read(top, end=""):
    keys, threads = [key for key in listing(top) if key.endswith(end)], concurrent.futures.ThreadPoolExecutor(16)
    return threads.map(lambda key: s3.get_object(Bucket=bucket, Key=key)["Body"].read(), keys)
"""
FEATURES = """
import numpy as np, safetensors.numpy as st
features = (st.load(data)["features"] for data in read("store", ".safetensors"))
"""
TICK = """
import time, dagster as dg
from orchestration.definitions import defs
with dg.DagsterInstance.ephemeral() as instance:
    for _ in range(2):
        start = time.perf_counter()
        defs.resolve_sensor_def("watch__clips").evaluate_tick(dg.build_sensor_context(instance, definitions=defs))
print(time.perf_counter() - start)
"""
WORK = [
    ("run", "sum(map(len, read('clips'))), sum(map(len, read('store')))"),
    ("run", "listing('clips'), listing('store')"),
    ("plan", "listing('clips'), listing('store')"),
    ("status", "listing('store')"),
    ("failures", "listing('store')"),
    ("verify", "sum(map(len, read('store')))"),
    ("gc --delete", "listing('store')"),
    ("stats clips/vjepa2", FEATURES + "np.cov([each.mean(0) for each in features], rowvar=False)"),
    (
        "export clips --format matched-cache --contract contract.json --to cache",
        FEATURES + "for n, each in enumerate(features): st.save_file({'features': each}, f'plain/{n}')",
    ),
]
LABELS = ["the first `run`, which hashes and adopts every row", "`run` with nothing to do"]
LABELS += [f"`{words.split()[0]}`" for words, _ in WORK[2:-1]] + ["`export` as `matched-cache`", "a sensor's tick"]


def time_each(folder, plain, store, samples, variables):
    """Ours and the plain script's."""
    config = json.loads((folder / "latentmill.yaml").read_text())
    config["store"] = store
    config["sets"]["clips"]["samples"] = samples
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    for words, least in WORK:
        words = words.replace("--to cache", f"--to cache-{len(variables)}").split()
        yield [
            measure(each, folder, variables) for each in ([*LATENTMILL, *words], [sys.executable, "-c", plain + least])
        ]
    tick = measure([sys.executable, "-c", TICK], folder, variables)
    yield [Measured(float(tick.output), tick.gigabytes, ""), None]


def in_both_places(folder, options, port, rows):
    source = {"frames": 81, "changes": [], "matrix": None}
    write_stand_ins(folder, options, 8, rows, lambda: Part({"features": np.zeros((320, 32), "f4")}, {"source": source}))
    (folder / "contract.json").write_text(json.dumps({"feature": {"output_shape": [8, 32]}, "decoder": {}}))
    (folder / "plain").mkdir()
    stated = ', "video_size_bytes": 1, "video_mtime_ns": 1}'  # which an object cannot tell the matched cache
    (folder / "clips.jsonl").write_text((folder / "clips.jsonl").read_text().replace("}", stated))
    bucket = Bucket(port)
    paths = [folder / "clips.jsonl", *folder.glob("clips/**/*.mp4"), *folder.glob("store/**/*.safetensors")]
    list(ahead(lambda path: bucket.put(str(path.relative_to(folder)), path.read_bytes()), paths))
    aws = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    aws |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "BUCKET": bucket.name}
    on_disk = list(time_each(folder, ON_DISK, "store", "clips.jsonl", {}))
    return on_disk, list(time_each(folder, ON_S3, bucket.url("store"), bucket.url("clips.jsonl"), aws))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=3000)
sizes, results = [(most := parser.parse_args().rows) // 10, most], []
with tempfile.TemporaryDirectory() as name, minio(Path(name)) as port:
    options = tiny_vjepa2(Path(name))
    for rows in sizes:
        Path(name, str(rows)).mkdir()
        results.append(in_both_places(Path(name, str(rows)), options, port, rows))
for place, tenth, whole in zip(["In a folder", "On MinIO"], *results, strict=True):
    table = [
        [label, small, big, f"{big.seconds / small.seconds:.1f}×", plain or ""]
        for label, (small, _), (big, plain) in zip(LABELS, tenth, whole, strict=True)
    ]
    print(), print_table([place, *(f"{rows:,} rows" for rows in sizes), "Growth", f"Plain script, {most:,}"], table)
