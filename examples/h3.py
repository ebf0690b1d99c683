"""Writes a MiniMax-H3 set with every kind of row to a new folder: python examples/h3.py FOLDER [MODEL]

In that folder, try `latentmill probe rows/h3 --id inpaint --sheet sheet.png`, and then `latentmill run`.
"""

import json
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image

FRAMES, HEIGHT, WIDTH = 90, 288, 512
ROWS = [
    {"id": "plain", "source": "example"},
    {"id": "trimmed", "start": 0.5, "end_frame": 75, "crop": [128, 384, 0, 288]},
    {"id": "aligned", "observations": [{"media": "depth.mp4", "frames": "all", "degree": 0.9}]},
    {"id": "first-frame", "observations": [{"media": "first.png", "frames": [0]}]},
    {"id": "free", "observations": [{"media": "first.png"}, {"media": "depth.mp4", "frames": None}]},
    {"id": "camera", "camera": "camera.npz"},
    {"id": "outpaint", "known_mask": "left-half.png"},
    {"id": "inpaint", "known_mask": "labels.npz", "known_mask_label": 1, "known_mask_marks_the_region": True},
]
CONFIG = """\
store: ./store
encoders:
  h3: {{type: minimax_h3, model: {model}}}
sets:
  rows:
    samples: rows.jsonl
    encoders: [h3]
    exports: [{{encoder: h3, format: omni}}]
"""


def write_video(path: Path, frames: np.ndarray) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=30, width=WIDTH, height=HEIGHT)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


def main(folder: Path, model: str) -> None:
    folder.mkdir(parents=True)
    t, y, x = np.ogrid[:FRAMES, :HEIGHT, :WIDTH]
    ball = (x - 60 - 4 * t) ** 2 + (y - 150) ** 2 < 40**2
    video = np.where(ball[..., None], np.uint8([250, 200, 0]), np.uint8([40, 110, 190]))
    write_video(folder / "ball.mp4", video)
    write_video(folder / "depth.mp4", np.where(ball[..., None], np.uint8([230] * 3), np.uint8([30] * 3)))
    Image.fromarray(video[0]).save(folder / "first.png")
    Image.fromarray(np.broadcast_to(x[0] < WIDTH // 2, (HEIGHT, WIDTH)) * np.uint8(255)).save(folder / "left-half.png")
    np.savez_compressed(folder / "labels.npz", ball.astype(np.uint8))
    c2w = np.tile(np.eye(4), (FRAMES, 1, 1))
    c2w[:, 0, 3] = np.linspace(0, -1, FRAMES)
    np.savez(folder / "camera.npz", c2w=c2w, K=[[0.9, 0, 0.5], [0, 1.6, 0.5], [0, 0, 1]])
    rows = [row | {"target": "ball.mp4", "text": "a yellow ball rolls to the right"} for row in ROWS]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "latentmill.yaml").write_text(CONFIG.format(model=json.dumps(model)))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), str(Path(sys.argv[2]).resolve()) if sys.argv[2:] else "MiniMaxAI/MiniMax-H3")
