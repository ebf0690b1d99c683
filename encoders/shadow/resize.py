"""The image processor's resizing, bit for bit: torch's antialiased bicubic on uint8.

Pillow's differs by one grey level here and there, which is enough to flip bits of a code.
"""

from functools import lru_cache

import numpy as np

from encoders.bands import Bands

_GREY = 128  # pixels are centred on it, which halves the sums that must stay exact


def resize(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """uint8 `[H, W, 3]` to `[height, width, 3]`: across, rounding, and then down."""
    across, down = _axis(frame.shape[1], width), _axis(frame.shape[0], height)
    planes = np.subtract(frame.transpose(2, 0, 1), _GREY, dtype=np.float32, order="C")
    narrow = across(planes.reshape(-1, frame.shape[1]).T)  # [width, 3 * H]
    small = down(narrow.reshape(-1, frame.shape[0]).T)  # [height, width * 3]
    small += _GREY
    return small.astype(np.uint8).reshape(height, width, 3)


class _Axis:
    """Torch works in integers. Floats give the same sums, as long as each fits the mantissa."""

    def __init__(self, size: int, resized: int) -> None:
        scale = size / resized
        centres, reach = (np.arange(resized)[:, None] + 0.5) * scale, max(scale, 1)
        lines = (centres - 2 * reach + 0.5).clip(0).astype(int) + np.arange(int(4 * reach) + 2)
        weights = _cubic(np.abs(lines - centres + 0.5) * (1 / reach)) * (lines < size)
        weights /= weights.cumsum(1)[:, -1:]
        # Torch takes the finest unit at which the weights fit an int16.
        unit = next((1 << bits for bits in range(22) if weights.max() * (2 << bits) + 0.5 >= 1 << 15), 1 << 22)
        whole = np.trunc(weights * unit + np.copysign(0.5, weights))
        dtype = np.float32 if (_GREY + 2) * np.abs(whole).sum(1).max() < 1 << 24 else np.float64
        matrix = np.zeros((resized, lines.max() + size), dtype)
        np.put_along_axis(matrix, lines, whole / unit, 1)
        self._bands = Bands(matrix[:, :size])
        self._rounding = (0.5 + _GREY * (whole.sum(1, keepdims=True) / unit - 1)).astype(dtype)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        sums = self._bands @ pixels
        sums += self._rounding
        np.floor(sums, out=sums)
        return sums.clip(-_GREY, 255 - _GREY, out=sums)


_axis = lru_cache(32)(_Axis)


def _cubic(x: np.ndarray, a: float = -0.5) -> np.ndarray:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.asarray(np.where(x < 1, near, far) * (x < 2))
