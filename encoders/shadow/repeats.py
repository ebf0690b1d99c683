"""Dropping frames that show what the last one showed."""

import numpy as np
from PIL import Image


class Repeats:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._kept: np.ndarray | None = None

    def keeps(self, frame: np.ndarray) -> bool:
        """It compares with the last frame that was kept, so a slow change adds up."""
        grey = Image.fromarray(frame).convert("L").resize((32, 32), Image.Resampling.BILINEAR)
        small = np.asarray(grey, np.float32)
        if self._kept is not None and np.abs(small - self._kept).mean(dtype=np.float64) < self._threshold:
            return False
        self._kept = small
        return True
