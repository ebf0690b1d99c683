"""V-JEPA 2 from files to stored members, beside the stock model on the same clips.

Each figure for latentmill is a whole command, start-up and model load included. It is compared with the stock
script's loop alone, and with that script's whole command.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from safetensors.torch import load_file

import latentmill
from benchmarks.footage import write_footage
from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table
from latentmill.weights import Checkpoint
from tests.stock import TINY, error, write_checkpoint

RELEASED = "facebook/vjepa2-vitl-fpc64-256"
SIZES = {"random": {"hidden_size": 1024, "crop_size": 256}, "tiny": TINY}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=3)
    parser.add_argument("--size", default="832x480")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument(
        "--weights", choices=["released", *SIZES], default="released", help="the others need no download"
    )
    parser.add_argument("--no-dagster", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "clips").mkdir()
        clips = [
            write_footage(folder / f"clips/{n}.mp4", n, *map(int, args.size.split("x"))) for n in range(args.clips)
        ]
        if args.weights == "released":
            model = RELEASED
            Checkpoint(model).path("model.safetensors")
            Checkpoint(model).describe("model.safetensors")
        else:
            model = str(write_checkpoint(folder / "model", sizes=SIZES[args.weights]))
        layer, tokens = (1, "all") if args.weights == "tiny" else (15, 1024)
        options = {"type": "vjepa2", "model": model, "layer": layer, "tokens": tokens, "precision": args.precision}
        config = {
            "store": "store",
            "devices": "cpu" if args.device == "cpu" else ["cuda:0"],
            "encoders": {"vjepa2": options},
            "sets": {"clips": {"samples": "clips", "encoders": ["vjepa2"]}},
        }
        (folder / "latentmill.yaml").write_text(json.dumps(config))

        stock = [sys.executable, "-m", "benchmarks.stock_vjepa2", "--model", model, "--layer", layer, *clips]
        stock += ["--device", args.device, "--precision", args.precision]
        products = {"latentmill, from Python": [sys.executable, "-m", "benchmarks.plain_mill"]}
        if not args.no_dagster:
            products["`latentmill run`"] = [*LATENTMILL, "run"]
            shards = ["--select", "clips/vjepa2", "--partition-range", "000-of-008...007-of-008"]
            products["`dagster asset materialize`"] = DAGSTER + shards

        results = {}
        for label, extra in {
            "stock model": ["--out", "stock"],
            f"stock model, cut after block {layer}": ["--out", "cut", "--cut"],
        }.items():
            print(f"timing {label}", file=sys.stderr)
            run = measure(stock + extra, folder)
            results[label] = json.loads(run.output)["seconds"], run, ""
        for label, command in products.items():
            print(f"timing {label}", file=sys.stderr)
            run = measure(command, folder)
            dataset = latentmill.open(folder / "store", "clips", "vjepa2")
            expected = {clip.name: load_file(folder / f"stock-{clip.stem}.safetensors")["features"] for clip in clips}
            note = f"error {max(error(dataset[id].tensors['features'], expected[id]) for id in expected):.0e}"
            if "Python" in label:
                note += f", device busy {json.loads(run.output)['busy']:.0%} after the first batch"
            results[label] = run.seconds, run, note
            shutil.rmtree(folder / "store")

    print(
        f"\n{args.clips} clips of 81 frames at {args.size}; {args.weights} weights, {args.precision}, {args.device}\n"
    )
    loop, command, _ = results["stock model"]
    rows = [
        [
            label,
            f"{seconds / args.clips:.3g}",
            f"{loop / seconds:.2f}×",
            f"{command.seconds / run.seconds:.2f}×",
            f"{run.gigabytes:.1f}",
            note,
        ]
        for label, (seconds, run, note) in results.items()
    ]
    print_table(["Program", "Seconds a clip", "Against the loop", "Against the command", "Host GB", "Notes"], rows)


if __name__ == "__main__":
    main()
