"""SHADOW's host side on a long video: its 64 frames decoded and resized, beside decoding all of them."""

import tempfile
import time
from collections import deque
from pathlib import Path

import av

from benchmarks.decoding import repeated
from benchmarks.footage import write_footage
from benchmarks.measure import print_table
from encoders.shadow import Shadow
from latentmill.rows import Row


def seconds(work):
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.1f}"


def decode_all(path):
    with av.open(path) as container:
        deque(container.decode(video=0), 0)


def prepare(path):
    assert len(encoder.prepare(Row({"target": "a"}), {"a": path}, ["codes"]).arrays["frames"]) == 64


encoder = Shadow(Shadow.Options(eye="base", table="random", repeat_threshold=0))
encoder.recipe()
with tempfile.TemporaryDirectory() as name:
    clip = write_footage(Path(name, "clip.mp4"), 0, 1280, 720, frames=60, rate=30)  # a keyframe every 2 s
    paths = [repeated(clip, 30 * minutes, Path(name, f"{minutes} minutes.mp4")) for minutes in (10, 30)]
    rows = [[path.stem, seconds(lambda p=path: decode_all(p)), seconds(lambda p=path: prepare(p))] for path in paths]
print_table(["Video", "Decoding every frame, s", "latentmill's 64 frames, s"], rows)
