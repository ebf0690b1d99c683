"""SHADOW on clips of ten seconds, beside sentence-transformers."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.footage import write_clips
from benchmarks.race import arguments, race
from latentmill.weights import Checkpoint
from tests.stock_shadow import RELEASED, TINY, differing, write_model, write_table


def judge(dataset, clips):
    ours = np.concatenate([dataset[clip.name].tensors["codes"] for clip in clips])
    theirs = np.concatenate([np.load(folder / f"{clip.stem}.npy") for clip in clips])
    return f"{differing(ours, theirs):.4%} of bits differ"


def frames(dataset):
    return sum(shape[0] for shape in dataset.to_pandas()["images_shape"])


args = arguments(__doc__, 4, "1280x720", ["auto", "float32", "int8"])
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write_clips(folder / "clips", args.clips, args.size, frames=240, rate=24)
    write_table(folder / "table.npz")
    if args.weights == "released":
        from huggingface_hub import snapshot_download

        snapshot_download(model := "google/embeddinggemma-2")
    else:
        model = str(write_model(folder / "model", {"random": RELEASED, "tiny": TINY}[args.weights]))
    Checkpoint(model).describe("model.safetensors")
    options = {"type": "shadow", "model": model, "eye": "base", "table": "table.npz", "precision": args.precision}
    stocks = {"sentence-transformers": ["benchmarks.stock_shadow", "--model", model]}
    race(args, folder, options, stocks, judge, ("frame", frames))
