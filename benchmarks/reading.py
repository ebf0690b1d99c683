"""Reading for training: `stream` with its checksums, beside the same files read raw, and WebDataset.

In each round the readers take turns, in a random order and in one process, from the page cache, the disk, or MinIO on
loopback. Rates are medians over the rounds. So are shares, taken within each round, since the host drifts.
"""

import argparse
import itertools
import json
import os
import random
import sys
import tarfile
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import safetensors.torch
import webdataset
from torch.utils.data import DataLoader

import latentmill
from benchmarks.measure import measure, print_table
from benchmarks.stand_ins import tiny_vjepa2, write_stand_ins
from latentmill.ahead import ahead
from latentmill.manifest import SCHEMA, Manifest
from latentmill.member import Part
from latentmill.sampling import CanonicalSampler, IndexRow, ReaderIdentity, SamplingConfig
from latentmill.store import Store
from tests.s3 import Bucket, minio

# Tokens of a member, and rows. 240 kB is the most that one thread reads, and so the worst size.
SIZES = {"20 MB": (5000, 100), "4 MB": (1024, 150), "240 kB": (60, 1000), "40 kB": (10, 1000)}


def uncache(paths):
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(work, cold=()):
    """An epoch's seconds. One from the page cache can be over in 20 ms, so there a turn has several."""
    uncache(cold)
    start = time.perf_counter()
    for epochs in itertools.count(1):
        deque(work(), 0)
        if (seconds := time.perf_counter() - start) > 0.3 or cold:
            return seconds / epochs


def rounds(readers, cold, count):
    """Each reader's seconds in each round."""
    seconds, dice = np.empty((len(readers), count)), np.random.default_rng(0)
    for number in range(count):
        for reader in dice.permutation(len(readers)):
            seconds[reader, number] = timed(readers[reader], cold)
    return seconds


def write_store(folder, tokens, rows, shards=8):
    options, dice = tiny_vjepa2(folder), np.random.default_rng(0)
    write_stand_ins(folder, options, shards, rows, lambda: Part({"features": dice.random((tokens, 1024), np.float32)}))
    measure([sys.executable, "-m", "benchmarks.plain_mill"], folder)
    return latentmill.open(folder / "store", "clips", "vjepa2")


def throughput(folder, port, tokens, rows):
    dataset, bucket = write_store(folder, tokens, rows), Bucket(port)
    paths = [Path(sample.path) for sample in dataset.stream()]
    with tarfile.open(folder / "shard.tar", "w") as tar:
        for path in paths:
            tar.add(path, path.name)
    files = [folder / "shard.tar", *(path for path in (folder / "store").rglob("*") if path.is_file())]
    list(ahead(lambda path: bucket.put(str(path.relative_to(folder)), path.read_bytes()), files, 4))
    signed = bucket.direct.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "shard.tar"})

    def get(path):
        return bucket.direct.get_object(Bucket=bucket.name, Key=str(path.relative_to(folder)))["Body"].read()

    def from_tar(url):
        return (
            safetensors.torch.load(each["safetensors"]) for each in webdataset.WebDataset([url], shardshuffle=False)
        )

    with ThreadPoolExecutor(10) as threads:
        for place, read, each, store, url, cold, count in [
            ("the page cache", Path.read_bytes, map, folder / "store", str(folder / "shard.tar"), [], 31),
            ("the disk", Path.read_bytes, map, folder / "store", str(folder / "shard.tar"), files, 7),
            ("MinIO", get, threads.map, bucket.url("store"), f"pipe:curl -s '{signed}'", [], 7),
        ]:
            stream = latentmill.open(store, "clips", "vjepa2").stream()
            readers = (
                lambda: each(lambda path: len(read(path)), paths),  # noqa: B023
                lambda: each(lambda path: len(safetensors.torch.load(read(path))), paths),  # noqa: B023
                lambda: from_tar(url),  # noqa: B023
                lambda: stream,  # noqa: B023
            )
            raw, loaded, _, ours = seconds = rounds(readers, cold, count)
            low, middle, high = 100 * np.percentile(raw / ours, [25, 50, 75])
            yield [
                place,
                *(f"{rate:,.0f}" for rate in rows / np.median(seconds, 1)),
                f"{middle:.0f}% ({low:.0f}-{high:.0f})",
                f"{np.median(loaded / ours):.0%}",
            ]


def opening(folder, rows):
    """The manifests of 64 real rows, drawn out to that many. Every row keeps a member that exists."""
    write_store(folder, 1, 640, 64)
    [stored] = Store.at(folder / "store").set("clips").asset("vjepa2").contracts()
    for shard, numbers in enumerate(np.array_split(np.random.default_rng(0).permutation(rows), 64)):
        old, numbers = stored.manifest(shard, 64), np.sort(numbers)
        columns = dict(zip(SCHEMA.names, old.table.take(numbers % len(old.table)).columns, strict=True))
        fields = [
            {"id": f"clip-{n}", "target": f"clips/{n // 1000}/{n}.mp4", "text": f"a dog runs {n} m"} for n in numbers
        ]
        columns |= {"id": [row["id"] for row in fields], "line": numbers + 1, "row": list(map(json.dumps, fields))}
        new = Manifest(pa.table(columns, schema=SCHEMA), old.begun, old.list_number, old.list_digest, old.root)
        stored.save(shard, 64, lambda _, new=new: new)
    times = [time.perf_counter()]
    dataset = latentmill.open(folder / "store", "clips", "vjepa2")
    times.append(time.perf_counter())
    stream = dataset.stream()
    times.append(time.perf_counter())
    items = iter(DataLoader(stream, batch_size=None, num_workers=2))
    deque(zip(range(2000), items, strict=False), 0)
    own = [child.memory_full_info().uss / 1e6 for child in psutil.Process().children()]
    print(
        f"\n{len(dataset):,} rows of {dataset.table.nbytes / 1e6:.0f} MB: `open` takes {times[1] - times[0]:.1f} s and "
        f"`stream` {times[2] - times[1]:.1f} s. A loader's worker has {max(own):.0f} MB of its own."
    )


def plain_sampler(rows, size):
    """It checks nothing, and gives bare tuples."""
    dice, buffer = random.Random(0), []
    for row in [*rows, None]:
        buffer += [row] if row else []
        while len(buffer) >= (size if row else 1):
            chosen = buffer.pop(dice.randrange(len(buffer)))
            start = dice.randint(0, chosen.values["num_frames"] - 81)
            yield chosen.sample_id, tuple(range(start, start + 81))


def sampler(rows=400_000):
    index = [IndexRow(str(n), str(n), "shard", n, 1, {"num_frames": 300}) for n in range(rows)]
    for size in (4096, 200_000):
        config = SamplingConfig(0, 81, shuffle_buffer=size)
        ours = timed(lambda config=config: CanonicalSampler(index, config, ReaderIdentity(0, 1)).iter_epoch(0))
        plain = timed(lambda size=size: plain_sampler(index, size))
        yield [f"{size:,}", f"{plain / rows * 1e6:.1f}", f"{ours / rows * 1e6:.1f}"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_000_000, help="to open")
rows, table = parser.parse_args().rows, []
with tempfile.TemporaryDirectory() as name:
    with minio(Path(name)) as port:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        for number, (size, shape) in enumerate(SIZES.items()):
            table += [[size, *line] for line in throughput(Path(name, str(number)), port, *shape)]
    header = [
        "Member",
        "From",
        "Raw bytes",
        "Raw, to tensors",
        "WebDataset",
        "`stream`",
        "Of raw (quartiles)",
        "Of tensors",
    ]
    print("\nSamples a second\n"), print_table(header, table)
    opening(Path(name, "big"), rows)
print(), print_table(["`shuffle_buffer`", "Plain list, µs a plan", "`CanonicalSampler`"], list(sampler()))
