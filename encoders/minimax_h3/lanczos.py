"""Lanczos resizing within one level of Pillow's, in less time.

Like Pillow it goes across, rounds, and goes down. Where float32 cannot tell which way Pillow rounds, it keeps the
half. So nearly every pixel is equal, and none can be two levels off.
Resizers with 16-bit weights, such as torch's, are off by two levels here and there.
"""

import numpy as np

from encoders.bands import Bands
from encoders.minimax_h3.framing import Size

_DOUBT = 2**-11  # of a level; several times the error of a float32 sum


class Lanczos:
    def __init__(self, picture: Size, canvas: Size) -> None:
        # Pillow goes down first where that saves it much, and the clipping makes the order show.
        self._turned = picture[0] - canvas[0] > max(0, 2 * (picture[1] - canvas[1]))
        if self._turned:
            picture, canvas = picture[::-1], canvas[::-1]
        self._across = Bands(_weights(picture[1], canvas[1]))
        self._down = Bands(_weights(picture[0], canvas[0]) / 2)

    def __call__(self, frame: np.ndarray, out: np.ndarray) -> None:
        if self._turned:
            frame, out = frame.swapaxes(0, 1), out.swapaxes(0, 1)
        columns = np.ascontiguousarray(frame.transpose(1, 2, 0)).reshape(frame.shape[1], -1)
        halves = np.empty((out.shape[1], columns.shape[1]), np.int16)
        for lines, low in self._across.each(columns):
            high = low + _DOUBT
            low -= _DOUBT
            np.add(np.rint(low, out=low), np.rint(high, out=high), out=halves[lines], casting="unsafe")
        rows = np.ascontiguousarray(halves.clip(0, 2 * 255, out=halves).reshape(-1, len(frame)).T)
        for lines, sums in self._down.each(rows):
            sums += 0.5
            np.copyto(out[lines], sums.clip(0, 255, out=sums).reshape(out[lines].shape), "unsafe")


def _weights(size: int, resized: int) -> np.ndarray:
    scale = size / resized
    centres, reach = (np.arange(resized)[:, None] + 0.5) * scale, max(scale, 1)
    lines = (centres - 3 * reach + 0.5).clip(0).astype(int) + np.arange(int(6 * reach) + 2)
    x = (lines + 0.5 - centres) / reach
    weights = np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3) * (lines < size)
    matrix = np.zeros((resized, max(size, lines.max() + 1)), np.float32)
    np.put_along_axis(matrix, lines, np.round(weights / weights.sum(1, keepdims=True) * 2**22) / 2**22, 1)
    return matrix[:, :size]
