"""Resizing as matrix products, which spares each prepare worker the import of torch."""

from collections.abc import Iterator

import numpy as np

_BAND = 16  # output lines to one product


class Bands:
    """A matrix `[output lines, input lines]` whose weights lie near its diagonal. The zeros cost nothing."""

    def __init__(self, weights: np.ndarray) -> None:
        self._lines, self._dtype = len(weights), weights.dtype
        self._bands = []
        for first in range(0, len(weights), _BAND):
            lines = slice(first, first + _BAND)
            read = span(weights[lines])
            self._bands.append((lines, read, np.ascontiguousarray(weights[lines, read])))

    def __matmul__(self, pixels: np.ndarray) -> np.ndarray:
        out = np.empty((self._lines, pixels.shape[1]), self._dtype)
        for lines, read, band in self._bands:
            np.matmul(band, pixels[read], out=out[lines])
        return out

    def each(self, pixels: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The product a few lines at a time, so that what is done to them next finds them in the cache."""
        for lines, read, band in self._bands:
            yield lines, band @ pixels[read].astype(self._dtype)


def span(weights: np.ndarray) -> slice:
    """The input lines that these weights read."""
    used = np.flatnonzero(weights.any(0))
    return slice(used[0], used[-1] + 1)
