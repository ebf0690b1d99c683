"""From a decoded frame to upright RGB with square pixels."""

from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter


@dataclass(frozen=True)
class Picture:
    """How every frame of a stream is shown, as its first frame decides."""

    scaled: tuple[int, int]  # width and height before turning
    transposed: bool
    steps: tuple[int, int]  # -1 where the rows or the columns are then reversed
    matrix: str | None
    _reformatter: VideoReformatter = field(default_factory=VideoReformatter)

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: Fraction, matrix: str | None) -> "Picture":
        width = frame.width
        if abs(pixel_aspect - 1) > Fraction(1, 100):
            width = max(1, round(width * pixel_aspect))
        # The display matrix shows the stored pixel (x, y) at (a x + c y, b x + d y).
        display = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(display), np.int32)[:5].tolist() if display else (1, 0, 0, 0, 1)
        transposed = abs(b) > abs(a)
        down, across = (b, c) if transposed else (d, a)
        return cls((width, frame.height), transposed, (-1 if down < 0 else 1, -1 if across < 0 else 1), matrix)

    @property
    def size(self) -> tuple[int, int]:
        return self.scaled[::-1] if self.transposed else self.scaled

    def rgb(self, frame: av.VideoFrame) -> np.ndarray:
        converted = self._reformatter.reformat(
            frame, *self.scaled, "rgb24", src_colorspace=self.matrix, interpolation="BICUBIC", threads=1
        )
        pixels = converted.to_ndarray()
        return (pixels.swapaxes(0, 1) if self.transposed else pixels)[:: self.steps[0], :: self.steps[1]]
