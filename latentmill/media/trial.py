"""A clip that is known to be sound, for telling a bad row from a bad machine."""

from pathlib import Path

import av
import numpy as np

_WIDTH, _HEIGHT, _RATE = 640, 360, 24


def write_trial_clip(path: Path, frames: int) -> None:
    y, x = np.mgrid[:_HEIGHT, :_WIDTH]
    picture = np.stack([x, y, x + y], -1).astype(np.uint8)
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", _RATE, width=_WIDTH, height=_HEIGHT)
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, 4 * number, 1), format="rgb24")))
        container.mux(stream.encode())
