"""Antialiased bilinear resizing in float32, of the central square alone.

It equals torch's `interpolate(antialias=True)` and a crop. As banded matrix products it skips the
pixels that the crop discards, and it spares each prepare worker the import of torch.
"""

import numpy as np

from encoders.vjepa2.geometry import crop_offset, resized_side

_BAND = 16  # output lines to one product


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
        self.read = _span(weights)
        bands = np.split(weights[:, self.read], range(_BAND, crop, _BAND))
        self._bands = [(_span(band), np.ascontiguousarray(band[:, _span(band)])) for band in bands]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Resize the first axis."""
        flat = pixels.reshape(len(pixels), -1)
        return np.concatenate([band @ flat[span] for span, band in self._bands]).reshape(-1, *pixels.shape[1:])


def _span(weights: np.ndarray) -> slice:
    used = np.flatnonzero(weights.any(0))
    return slice(used[0], used[-1] + 1)
