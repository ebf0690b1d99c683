"""Lanczos resizing within one level of Pillow's, in less time.

Like Pillow it goes across, clips, and goes down. It does not round in between, which is the whole difference.
Resizers with 16-bit weights, such as torch's, are off by two levels here and there.
"""

import numpy as np

from encoders.bands import Bands
from encoders.minimax_h3.framing import Size


class Lanczos:
    def __init__(self, picture: Size, canvas: Size) -> None:
        # Pillow goes down first where that saves it much, and the clipping makes the order show.
        self._turned = picture[0] - canvas[0] > max(0, 2 * (picture[1] - canvas[1]))
        if self._turned:
            picture, canvas = picture[::-1], canvas[::-1]
        self._down, self._across = (Bands(_weights(*sides)) for sides in zip(picture, canvas, strict=True))

    def __call__(self, frame: np.ndarray, out: np.ndarray) -> None:
        if self._turned:
            frame, out = frame.swapaxes(0, 1), out.swapaxes(0, 1)
        planes = np.asarray(frame.transpose(2, 0, 1), np.float32, order="C")
        narrow = self._across @ planes.reshape(-1, frame.shape[1]).T
        narrow.clip(0, 255, out=narrow)
        small = self._down @ narrow.reshape(-1, len(frame)).T
        small += 0.5
        np.copyto(out, small.clip(0, 255, out=small).reshape(out.shape), "unsafe")


def _weights(size: int, resized: int) -> np.ndarray:
    scale = size / resized
    centres, reach = (np.arange(resized)[:, None] + 0.5) * scale, max(scale, 1)
    lines = (centres - 3 * reach + 0.5).clip(0).astype(int) + np.arange(int(6 * reach) + 2)
    x = (lines + 0.5 - centres) / reach
    weights = np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3) * (lines < size)
    matrix = np.zeros((resized, max(size, lines.max() + 1)), np.float32)
    np.put_along_axis(matrix, lines, weights / weights.sum(1, keepdims=True), 1)
    return matrix[:, :size]
