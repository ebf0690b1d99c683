"""The baseline: the script that a competent user would write on transformers and PyAV."""

import argparse
import json
import time
from pathlib import Path

import av
import numpy as np
import torch
from safetensors.torch import save_file
from transformers import VJEPA2Model

from tests.stock import stock_pixels

parser = argparse.ArgumentParser()
for name in ("model", "device", "precision", "out"):
    parser.add_argument(f"--{name}")
parser.add_argument("--layer", type=int)
parser.add_argument("--cut", action="store_true", help="drop the blocks after the layer")
parser.add_argument("clips", nargs="+", type=Path)
args = parser.parse_args()

torch.backends.cudnn.allow_tf32 = False
model, kept = VJEPA2Model.from_pretrained(args.model).to(args.device), {}
if args.cut:
    model.encoder.layer = model.encoder.layer[: args.layer + 1]
model.encoder.layer[args.layer].register_forward_hook(lambda block, inputs, outputs: kept.update(tokens=outputs[0][0]))
crop, seconds = model.config.crop_size, []

for clip in args.clips:
    start = time.perf_counter()
    with av.open(clip) as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)][-64:])
    pixels = stock_pixels(frames, crop * 256 // 224, crop)[None].to(args.device)
    with torch.inference_mode(), torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bfloat16"):
        model(pixels, skip_predictor=True)
    indices = np.rint(np.linspace(0, len(kept["tokens"]) - 1, min(1024, len(kept["tokens"])))).astype(np.int64)
    save_file({"features": kept["tokens"][indices].float().cpu()}, f"{args.out}-{clip.stem}.safetensors")
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
