"""Antialiased bilinear resizing in float32, of the central square alone.

It equals torch's `interpolate(antialias=True)` and a crop, but skips the pixels that the crop discards.
"""

import numpy as np

from encoders.bands import Bands, span
from encoders.vjepa2.geometry import crop_offset, resized_side


class CentralSquare:
    def __init__(self, height: int, width: int, short_side: int, crop: int) -> None:
        self._rows, self._columns = (
            _Axis(side, resized_side(side, min(height, width), short_side), crop) for side in (height, width)
        )

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """`[H, W, 3]` to float32 `[crop, crop, 3]`."""
        pixels = frame[self._rows.read, self._columns.read].astype(np.float32, order="C")
        return self._columns(self._rows(pixels).swapaxes(0, 1)).swapaxes(0, 1)


class _Axis:
    def __init__(self, size: int, resized: int, crop: int) -> None:
        scale = size / resized
        centres = (crop_offset(resized, crop) + np.arange(crop) + 0.5) * scale
        weights = np.maximum(0, 1 - np.abs(np.arange(size) + 0.5 - centres[:, None]) / max(scale, 1))
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        self.read = span(weights)
        self._bands = Bands(weights[:, self.read])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Resize the first axis."""
        return (self._bands @ pixels.reshape(len(pixels), -1)).reshape(-1, *pixels.shape[1:])
