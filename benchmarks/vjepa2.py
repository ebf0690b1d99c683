"""V-JEPA 2 on clips of 81 frames, beside transformers' model."""

import tempfile
from pathlib import Path

from safetensors.torch import load_file

from benchmarks.footage import write_clips
from benchmarks.race import arguments, race
from latentmill.weights import Checkpoint
from tests.stock import TINY, error, write_checkpoint

SIZES = {"random": {"hidden_size": 1024, "crop_size": 256}, "tiny": TINY}


def judge(dataset, clips):
    expected = {clip.name: load_file(folder / f"stock-{clip.stem}.safetensors")["features"] for clip in clips}
    return f"error {max(error(dataset[id].tensors['features'], expected[id]) for id in expected):.0e}"


args = arguments(__doc__, 3, "832x480", ["float32", "bfloat16"])
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write_clips(folder / "clips", args.clips, args.size)
    if args.weights == "released":
        model = "facebook/vjepa2-vitl-fpc64-256"
        Checkpoint(model).path("model.safetensors")
    else:
        model = str(write_checkpoint(folder / "model", sizes=SIZES[args.weights]))
    Checkpoint(model).describe("model.safetensors")
    layer, tokens = (1, "all") if args.weights == "tiny" else (15, 1024)
    options = {"type": "vjepa2", "model": model, "layer": layer, "tokens": tokens, "precision": args.precision}
    stock = ["benchmarks.stock_vjepa2", "--model", model, "--layer", layer]
    stocks = {
        "stock model": [*stock, "--out", "stock"],
        f"stock model, cut after block {layer}": [*stock, "--out", "cut", "--cut"],
    }
    race(args, folder, options, stocks, judge, ("clip", len))
