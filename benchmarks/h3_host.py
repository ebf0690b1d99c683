"""H3's host side: 158 frames of a 1080p30 clip to the canvas, beside decoding everything and resizing with Pillow.

The stock script decodes from the file's start, and stops after the stretch.
"""

import argparse
import json
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.decoding import repeated
from benchmarks.footage import write_footage
from benchmarks.measure import measure, print_table
from encoders.minimax_h3.framing import Canvases
from encoders.minimax_h3.parts import parts_of
from encoders.minimax_h3.scene import Scene
from latentmill.preparers import ONE_THREAD
from latentmill.rows import Row
from latentmill.worker import KEEP_MEMORY


def stock(path, start):
    with av.open(path) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in islice(container.decode(video=0), 30 * start + 198)]
    entries = np.floor(np.arange(len(frames) - 30 * start) * 0.8 + 0.5)
    shown = (frames[30 * start + n][:, 15:1905] for n in np.searchsorted(entries, np.arange(158), "right") - 1)
    return np.stack([Image.fromarray(frame).resize((1344, 768), Image.Resampling.LANCZOS) for frame in shown])


def ours(path, start):
    row = Row({"target": "a", "text": "a walk", "start": start})
    return Scene(row, {"a": path}, Canvases(), 158).prepare(list(parts_of(row))).arrays["target"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", type=Path, help="27 s or more of 1080p30, instead of generated footage")
parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
args = parser.parse_args()
if args.only:
    began, cpu = time.perf_counter(), time.process_time()
    pixels = globals()[args.only[0]](args.file, int(args.only[1]))
    print(json.dumps([time.perf_counter() - began, time.process_time() - cpu, pixels[:, ::97, ::89].tolist()]))
    sys.exit()

with tempfile.TemporaryDirectory() as name:
    clip = args.file or repeated(write_footage(Path(name, "a.mp4"), 0, 1920, 1080, 150, 30), 6, Path(name, "b.mp4"))
    lines = []
    for start in (0, 20):
        command = [sys.executable, "-m", "benchmarks.h3_host", clip.absolute(), "--only"]
        as_a_worker = ONE_THREAD | KEEP_MEMORY
        runs = [measure([*command, "stock", start], name), measure([*command, "ours", start], name, as_a_worker)]
        (wall, cpu, theirs), (our_wall, our_cpu, pixels) = (json.loads(run.output) for run in runs)
        assert np.abs(np.subtract(theirs, pixels)).max() <= 1
        times = f"{wall:.1f} s, {runs[0].gigabytes:.1f} GB", f"{our_wall:.1f} s, {runs[1].gigabytes:.1f} GB"
        lines.append([f"{start} s", *times, f"{wall / our_wall:.2f}×", f"{cpu / our_cpu:.2f}×"])
print_table(["From", "PyAV and Pillow", "latentmill", "Speed", "By CPU seconds"], lines)
