"""Makes two clips and a broken one in ./demo, encodes them with the real V-JEPA 2 and SHADOW, and reads them."""

import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import av

import latentmill

FOLDER = Path("demo")
LATENTMILL = Path(sys.executable).with_name("latentmill")
# Each clip's id, its caption, and the FFmpeg source that draws it.
CLIPS = [
    ("fractal", "a zoom into the Mandelbrot set", "mandelbrot", "size=832x480:rate=16:end_pts=16:maxiter=256"),
    ("pattern", "a moving test pattern", "testsrc2", "size=832x480:rate=16"),
]
CONFIG = """\
store: ./store
encoders:
  vjepa2: {type: vjepa2, frames: 16}  # the usual 64 take a CPU about a minute a clip
  codes: {type: shadow, eye: base, table: random}  # a SHADOW model needs its release's eye and table instead
sets:
  clips:
    samples: clips.jsonl
    encoders: [vjepa2, codes]
    exports: [{encoder: codes, format: shadow-shards, to: ./shards}]
"""


def draw(path: Path, source: str, options: str) -> None:
    graph = av.filter.Graph()
    graph.link_nodes(graph.add(source, options), graph.add("buffersink")).configure()
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", rate=16, width=832, height=480)
        for frame in islice(iter(graph.vpull, None), 32):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_set() -> None:
    FOLDER.mkdir(exist_ok=True)
    rows = []
    for id, text, source, options in CLIPS:
        draw(FOLDER / f"{id}.mp4", source, options)
        rows.append({"id": id, "target": f"{id}.mp4", "text": text})
    whole = (FOLDER / "pattern.mp4").read_bytes()
    (FOLDER / "half.mp4").write_bytes(whole[: len(whole) // 2])
    rows.append({"id": "half", "target": "half.mp4", "text": "a download that stopped half way"})
    (FOLDER / "clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def command(*words: str) -> None:
    print(f"\n$ latentmill {' '.join(words)}", flush=True)
    if status := subprocess.run([LATENTMILL, *words, "--config", "latentmill.yaml"], cwd=FOLDER).returncode:
        sys.exit(status)


def main() -> None:
    if not (FOLDER / "latentmill.yaml").exists():
        print(f"Writing two clips, a broken one, their list and this latentmill.yaml to {FOLDER}/\n\n{CONFIG}", end="")
        write_set()
        (FOLDER / "latentmill.yaml").write_text(CONFIG)
    command("plan")
    command("run")
    command("failures", "clips/vjepa2")

    print(f'\n>>> sample = latentmill.open("{FOLDER}/store", "clips", "vjepa2")["fractal"]')
    sample = latentmill.open(FOLDER / "store", "clips", "vjepa2")["fractal"]
    features = sample.tensors["features"]
    print(f'>>> sample.row["text"]\n{sample.row["text"]!r}')
    print(f'>>> sample.tensors["features"]  # {list(features.shape)}, {features.dtype}\n{features}')
    print(f'\n>>> sample = latentmill.open("{FOLDER}/store", "clips", "codes")["fractal"]')
    sample = latentmill.open(FOLDER / "store", "clips", "codes")["fractal"]
    codes = sample.tensors["codes"]
    print(f">>> sample.meta\n{sample.meta}")
    print(f'>>> sample.tensors["codes"]  # {list(codes.shape)}, {codes.dtype}\n{codes}')

    print("\nA second `make demo` encodes nothing. To see the runs in Dagster at http://127.0.0.1:3000:")
    print(f"  .venv/bin/latentmill ui --config {FOLDER}/latentmill.yaml")


if __name__ == "__main__":
    main()
