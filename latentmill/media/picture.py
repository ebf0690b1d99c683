"""From a decoded frame to upright RGB with square pixels."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from latentmill.media.hdr import hdr_kind, tone_mapped

_UNTAGGED = 2
_MATRICES = {1: "BT.709", _UNTAGGED: "untagged (BT.601)", 5: "BT.601", 6: "BT.601", 9: "BT.2020"}


@dataclass(frozen=True)
class Picture:
    """How every frame of a stream is shown, as its first frame decides: scaled, then turned, then mirrored."""

    stored: tuple[int, int]
    scaled: tuple[int, int]
    rotation: int  # degrees anticlockwise
    mirrored: bool
    colour: str  # how it is stored, in words
    converted_by: str | None  # the matrix from YUV, if there is one
    hdr: str | None
    matrix: str | None  # overrides the stream's tag
    _reformatter: VideoReformatter = field(default_factory=VideoReformatter)

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: Fraction, matrix: str | None) -> "Picture":
        width = frame.width
        if abs(pixel_aspect - 1) > Fraction(1, 100):
            width = max(1, round(width * pixel_aspect))
        # The display matrix shows the stored pixel (x, y) at (a x + c y, b x + d y).
        display = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(display), np.int32)[:5].tolist() if display else (1, 0, 0, 0, 1)
        rotation = (90 if b < 0 else 270) if abs(b) > abs(a) else (180 if d < 0 else 0)
        stored, scaled = (frame.width, frame.height), (width, frame.height)
        return cls(stored, scaled, rotation, a * d < b * c, *_colour(frame, matrix), hdr_kind(frame), matrix)

    @property
    def size(self) -> tuple[int, int]:
        return self.scaled[::-1] if self.rotation % 180 else self.scaled

    def rgb(self, frame: av.VideoFrame) -> np.ndarray:
        if hdr_kind(frame):
            converted = tone_mapped(frame, self.scaled)
        else:
            converted = self._reformatter.reformat(frame, *self.scaled, "rgb24", **self._conversion)
        return np.rot90(converted.to_ndarray(), self.rotation // 90)[:, :: -1 if self.mirrored else 1]

    def draw(self, frame: av.VideoFrame, out: np.ndarray) -> None:
        """As `rgb`, into a contiguous array."""
        # swscale's vector code may write past a row's end unless rows are whole vectors.
        if self.rotation or self.mirrored or hdr_kind(frame) or self.scaled[0] % 16:
            out[:] = self.rgb(frame)
        else:
            self._reformatter.reformat_to(frame, av.VideoFrame.from_numpy_buffer(out), **self._conversion)

    @property
    def _conversion(self) -> dict[str, Any]:
        return {"src_colorspace": self.matrix, "interpolation": "BICUBIC", "threads": 1}


def _colour(frame: av.VideoFrame, override: str | None) -> tuple[str, str | None]:
    """A picture's `colour` and `converted_by`."""
    if "yu" not in (name := frame.format.name):
        return name, None
    matrix = _MATRICES.get(frame.colorspace, f"matrix {frame.colorspace}")
    words = f"{name}, {matrix}, {'full' if frame.color_range == ColorRange.JPEG else 'limited'} range"
    return words, "BT.601" if override or frame.colorspace == _UNTAGGED else matrix
