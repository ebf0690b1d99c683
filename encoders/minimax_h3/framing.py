"""Canvases and cuts: rules on numbers alone. A size is `(height, width)`."""

from dataclasses import dataclass
from typing import NamedTuple

Size = tuple[int, int]
LATENT = 16  # canvas pixels to the side of a latent's
PATCH = 32  # canvas pixels to the side of one of the transformer's tokens
MOST_ASPECT = 4


class Box(NamedTuple):
    """In the order of a row's `crop`."""

    x0: int
    x1: int
    y0: int
    y1: int

    @property
    def size(self) -> Size:
        return self.y1 - self.y0, self.x1 - self.x0

    def centre(self, height: int, width: int) -> "Box":
        x0, y0 = self.x0 + (self.size[1] - width) // 2, self.y0 + (self.size[0] - height) // 2
        return Box(x0, x0 + width, y0, y0 + height)

    def fitted(self, canvas: Size) -> "Box":
        """Its centre, at the canvas's aspect."""
        (height, width), aspect = self.size, canvas[1] / canvas[0]
        if abs(width / height - aspect) < 1e-3:
            return self
        if width / height > aspect:
            return self.centre(height, max(1, round(height * aspect)))
        return self.centre(max(1, round(width / aspect)), width)

    def within_aspect(self) -> "Box":
        """Its centre, at most 4:1 or 1:4."""
        return self.centre(*(min(side, MOST_ASPECT * min(self.size)) for side in self.size))

    def scaled(self, picture: Size, other: Size) -> "Box":
        """The same part of a picture at another resolution; at least one pixel."""
        (x0, x1), (y0, y1) = (
            (first := min(round(low * new / old), new - 1), max(first + 1, round(high * new / old)))
            for low, high, old, new in ((*self[:2], picture[1], other[1]), (*self[2:], picture[0], other[0]))
        )
        return Box(x0, x1, y0, y1)


@dataclass(frozen=True)
class Canvases:
    """The pipeline's own sizes, by its names for them."""

    canvas_short_edge: int = 768
    canvas_max_pixels: int = 768 * 1344
    reference_image_short_edge: int = 2048

    def of_target(self, picture: Size) -> Size:
        short, long = self.canvas_short_edge, self.canvas_max_pixels // self.canvas_short_edge
        return (long, short) if picture[0] > picture[1] else (short, long)

    def of_free_video(self, picture: Size) -> Size:
        """As diffusers' `resolve_canvas_size`, which a prepare worker could only import with torch."""
        ratio, short = picture[1] / picture[0], float(self.canvas_short_edge)
        height, width = (short, short * ratio) if ratio >= 1 else (short / ratio, short)
        scale = min(1.0, (self.canvas_max_pixels / (width * height)) ** 0.5)
        return _in_patches(height * scale), _in_patches(width * scale)

    def of_free_still(self, picture: Size) -> Size:
        scale = self.reference_image_short_edge / min(picture)
        return _in_patches(picture[0] * scale), _in_patches(picture[1] * scale)


def _in_patches(side: float) -> int:
    return max(1, round(side / PATCH)) * PATCH
