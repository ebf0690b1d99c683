"""What keeps a store current, in a folder and on MinIO, each beside a plain script that does the least it must.

Each row has a stand-in for its video, and one of 40 kB for its member. `make build/servers` installs the server.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import LATENTMILL, measure, print_table
from benchmarks.stand_ins import write_stand_ins
from latentmill.ahead import ahead
from latentmill.member import Part
from tests.s3 import Bucket, minio
from tests.stock import write_checkpoint

ON_DISK = """
import os
def listing(top): return [(p, os.stat(p))[0] for d, _, names in os.walk(top) for p in (f"{d}/{n}" for n in names)]
def read(top): [len(open(path, "rb").read()) for path in listing(top)]
"""
ON_S3 = """
import boto3, botocore.config, concurrent.futures, os
s3, bucket = boto3.client("s3", config=botocore.config.Config(max_pool_connections=16)), os.environ["BUCKET"]
def listing(top):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{top}/")
    return [each["Key"] for page in pages for each in page.get("Contents", [])]
def read(top):
    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda key: len(s3.get_object(Bucket=bucket, Key=key)["Body"].read()), listing(top)))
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
WORK = {
    "first `run`, which hashes and adopts every row": (["run"], "read('clips'), read('store')"),
    "`run` with nothing to do": (["run"], "listing('clips'), listing('store')"),
    "`status`": (["status"], None),
    "`verify`": (["verify"], "read('store')"),
    "`gc --delete`": (["gc", "--delete"], "listing('store')"),
}


def time_each(folder, plain, store, samples, variables):
    config = json.loads((folder / "latentmill.yaml").read_text())
    config["store"] = store
    config["sets"]["clips"]["samples"] = samples
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    cells = []
    for words, least in WORK.values():
        ours = measure([*LATENTMILL, *words], folder, variables)
        theirs = least and measure([sys.executable, "-c", plain + least], folder, variables)
        cells.append([f"{ours.seconds:.1f} s, {ours.gigabytes:.2f} GB", f"{theirs.seconds:.1f} s" if theirs else ""])
    return [*cells, [f"{float(measure([sys.executable, '-c', TICK], folder, variables).output):.2f} s", ""]]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=3000)
rows = parser.parse_args().rows
with tempfile.TemporaryDirectory() as name, minio(folder := Path(name)) as port:
    options = {"type": "vjepa2", "model": str(write_checkpoint(folder / "model")), "layer": 1, "tokens": 8}
    write_stand_ins(folder, options, 8, rows, lambda: Part({"features": np.zeros((320, 32), np.float32)}))
    bucket = Bucket(port)
    paths = [folder / "clips.jsonl", *folder.glob("clips/**/*.mp4"), *folder.glob("store/**/*.safetensors")]
    list(ahead(lambda path: bucket.put(str(path.relative_to(folder)), path.read_bytes()), paths))
    aws = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    aws |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "BUCKET": bucket.name}
    on_disk = time_each(folder, ON_DISK, "store", "clips.jsonl", {})
    on_s3 = time_each(folder, ON_S3, bucket.url("store"), bucket.url("clips.jsonl"), aws)
print(f"\n{rows:,} rows in 8 shards\n")
table = [[label, *disk, *s3] for label, disk, s3 in zip([*WORK, "a sensor's tick"], on_disk, on_s3, strict=True)]
print_table(["Work", "In a folder", "Plain script", "On MinIO", "Plain boto3"], table)
