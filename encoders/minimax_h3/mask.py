"""A known mask: which patches of which latents are given, and which are to be generated."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from encoders.minimax_h3 import clock
from encoders.minimax_h3.arrays import open_arrays
from encoders.minimax_h3.fields import Fields
from encoders.minimax_h3.footage import Target, whole
from encoders.minimax_h3.framing import PATCH, Box, Size
from latentmill.errors import BadRow

_MOST_FRAMES = 1_000_000


def given_patches(fields: Fields, path: Path, target: Target) -> np.ndarray:
    """bool `[latents, rows, columns]`."""
    spans, canvas = clock.spans(target.footage.latents), target.footage.canvas
    with _open(fields, path, target) as mask:
        if mask.slots is None:
            covered: list[Sequence[int]] = [clock.stretched(span, mask.frames, target.frames) for span in spans]
            box = Box(0, mask.size[1], 0, mask.size[0]).fitted(canvas)
        else:
            covered, box = [mask.slots[span].tolist() for span in spans], target.box_in(mask.size)
        given = np.ones((len(spans), canvas[0] // PATCH, canvas[1] // PATCH), bool)
        for index, white in mask.each(sorted({index for indices in covered for index in indices})):
            pixels = white[box.y0 : box.y1, box.x0 : box.x1] ^ fields.known_mask_marks_the_region
            given[[index in indices for indices in covered]] &= whole_patches(pixels, *given.shape[1:])
    return given


@dataclass(frozen=True)
class _Mask:
    frames: int
    size: Size
    slots: np.ndarray | None  # on the clip's clock, the frame that each shows
    each: Callable[[Sequence[int]], Iterator[tuple[int, np.ndarray]]]  # where it is white


@contextmanager
def _open(fields: Fields, path: Path, target: Target) -> Iterator[_Mask]:
    on_clip = fields.mask_clock == "clip"
    if not fields.has_label_map:
        footage = target.alongside(path) if on_clip else None
        video = footage.clip.video if footage else whole(target.row, path).video
        if len(video) == 1 and video.frames_at([0])[..., 0].max() == 1:
            raise BadRow("its brightest value is 1 of 255, so all of it would be black; save white as 255, in 8 bits")
        slots = footage.held(target.frames, max(0, footage.clip.frames.stop - 1)) if footage else None
        yield _Mask(
            len(video),
            (video.height, video.width),
            slots,
            lambda wanted: ((n, frame[..., 0] >= 128) for n, frame in video.each(wanted)),
        )
        return
    with open_arrays(path, ["arr_0"]) as file:
        labels, label = file["arr_0"], fields.known_mask_label
        if len(labels.shape) != 3 or not all(labels.shape) or labels.shape[0] > _MOST_FRAMES:
            raise BadRow(
                f"arr_0 is {list(labels.shape)}; it must be [frames, height, width], with up to {_MOST_FRAMES:,} frames"
            )
        frames, height, width = labels.shape
        slots = np.minimum(target.footage.slots, frames - 1) if on_clip else None
        yield _Mask(
            frames, (height, width), slots, lambda wanted: ((n, frame == label) for n, frame in labels.each(wanted))
        )


def whole_patches(given: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Whether every pixel that a patch overlaps is given."""
    for count in (rows, columns):
        covered = (clock.stretched(range(patch, patch + 1), len(given), count) for patch in range(count))
        given = np.stack([given[lines.start : lines.stop].all(0) for lines in covered], 1)
    return given
