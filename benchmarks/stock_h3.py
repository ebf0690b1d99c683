"""The baseline: the script that a competent user would write on diffusers' blocks, PyAV and Pillow."""

import argparse
import json
import time
from pathlib import Path

import av
import torch
from safetensors.torch import save_file

from encoders.minimax_h3.framing import Box
from tests.stock_h3 import load, on_canvas, stock_tensors, video


def reference(path):
    with av.open(path) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    x0, x1, y0, y1 = Box(0, frames[0].shape[1], 0, frames[0].shape[0]).fitted(canvas)
    return video(on_canvas([frame[y0:y1, x0:x1] for frame in frames], canvas))


parser = argparse.ArgumentParser()
for name in ("model", "device", "precision"):
    parser.add_argument(f"--{name}")
parser.add_argument("clips", nargs="+", type=Path)
args = parser.parse_args()

pipeline, seconds = load(args.model, args.device), []
if args.precision == "float16":
    torch.nn.Module.to(pipeline.vae, torch.float16)
canvas = pipeline.config.canvas_short_edge, pipeline.config.canvas_max_pixels // pipeline.config.canvas_short_edge
for clip in args.clips:
    start = time.perf_counter()
    tensors = stock_tensors(pipeline, "a walk", reference(clip), [reference(Path("seen", clip.name))])
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, f"{clip.stem}.safetensors")
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
