"""An encoder from files to stored members, beside stock scripts on the same clips.

Each figure for latentmill is a whole command, start-up and model load included. It is compared with the first stock
script's loop alone, and with that script's whole command.
"""

import argparse
import json
import shutil
import sys

import latentmill
from benchmarks.measure import DAGSTER, LATENTMILL, measure, print_table


def arguments(description, clips, size, precisions):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--clips", type=int, default=clips)
    parser.add_argument("--stock-clips", type=int, help="time the stock loops on this many, and scale them up")
    parser.add_argument("--size", default=size)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=precisions, default=precisions[0])
    parser.add_argument(
        "--weights", choices=["released", "random", "tiny"], default="released", help="the others need no download"
    )
    parser.add_argument("--no-dagster", action="store_true")
    return parser.parse_args()


def race(args, folder, options, stocks, judge, unit, samples="clips"):
    """The clips are in `folder/clips`. `stocks` has commands by label, and the first one's results are the truth.

    `judge(dataset, clips)` compares with them, and `unit` is a name for what is counted and a count of it in a dataset.
    """
    config = {
        "store": "store",
        "devices": "cpu" if args.device == "cpu" else ["cuda:0"],
        "encoders": {"encoder": options},
        "sets": {"clips": {"samples": samples, "encoders": ["encoder"]}},
    }
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    products = {"latentmill, from Python": [sys.executable, "-m", "benchmarks.plain_mill"]}
    if not args.no_dagster:
        products["`latentmill run`"] = [*LATENTMILL, "run"]
        shards = ["--select", "clips/encoder", "--partition-range", "000-of-008...007-of-008"]
        products["`dagster asset materialize`"] = DAGSTER + shards

    clips, results = sorted((folder / "clips").iterdir())[: args.stock_clips], {}
    for label, command in stocks.items():
        print(f"timing {label}", file=sys.stderr)
        run = measure(
            [sys.executable, "-m", *command, "--device", args.device, "--precision", args.precision, *clips], folder
        )
        first, *others = json.loads(run.output)  # a GPU's first clip also warms it up, which is not scaled
        loop = first + sum(others) * (args.clips - 1) / max(1, len(others))
        results[label] = loop, run.seconds - first - sum(others) + loop, run.gigabytes, ""
    for label, command in products.items():
        print(f"timing {label}", file=sys.stderr)
        run = measure(command, folder)
        dataset = latentmill.open(folder / "store", "clips", "encoder")
        assert len(dataset) == args.clips
        note, count = judge(dataset, clips), unit[1](dataset)
        if "Python" in label:
            note += f", device busy {json.loads(run.output)['busy']:.0%} after the first batch"
        results[label] = run.seconds, run.seconds, run.gigabytes, note
        shutil.rmtree(folder / "store")

    setting = f"{args.clips} clips at {args.size}; {args.weights} weights, {args.precision}, {args.device}"
    print(f"\n{options['type']}: {setting}\n")
    loop, command, *_ = next(iter(results.values()))
    print_table(
        ["Program", f"Seconds a {unit[0]}", "Against the loop", "Against the command", "Host GB", "Notes"],
        [
            [label, f"{seconds / count:.3g}", f"{loop / seconds:.2f}×", f"{command / whole:.2f}×", f"{gb:.1f}", note]
            for label, (seconds, whole, gb, note) in results.items()
        ],
    )
