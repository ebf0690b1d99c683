"""The baseline: the script that a competent user would write on sentence-transformers and PyAV."""

import argparse
import json
import time
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from tests.stock_shadow import load, stock_codes, stock_tokens


def frames_of(clip):
    with av.open(clip) as container:
        stream, last = container.streams.video[0], None
        stream.thread_type, duration = "AUTO", float(stream.duration * stream.time_base)
        count = min(64, max(1, int(duration)))
        times = [duration * (n + 0.5) / count for n in range(count)]
        for frame in container.decode(stream):
            if frame.time < times[0]:
                continue
            pixels = frame.to_ndarray(format="rgb24")
            small = np.asarray(Image.fromarray(pixels).convert("L").resize((32, 32), Image.BILINEAR), np.float32)
            if last is None or np.abs(small - last).mean() >= 4:
                last = small
                yield pixels
            if not (times := times[1:]):
                return


parser = argparse.ArgumentParser()
for name in ("model", "device", "precision"):
    parser.add_argument(f"--{name}")
parser.add_argument("clips", nargs="+", type=Path)
args = parser.parse_args()

module, table, seconds = load(args.model, args.device), np.load("table.npz"), []
W, pic_mu, batch = table["W"], table["pic_mu"], 16 if args.device == "cuda" else 1  # batches slow a CPU down
for clip in args.clips:
    start, frames, tokens = time.perf_counter(), list(frames_of(clip)), []
    with torch.autocast("cuda", torch.float16, enabled=(args.device, args.precision) == ("cuda", "auto")):
        for first in range(0, len(frames), batch):
            tokens += stock_tokens(module, frames[first : first + batch], 140)
    np.save(clip.stem, stock_codes(tokens, W, pic_mu))
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
