"""A known mask: which patches of which latents are given, and which are to be generated."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from encoders.minimax_h3 import clock
from encoders.minimax_h3.arrays import open_arrays
from encoders.minimax_h3.fields import Fields
from encoders.minimax_h3.footage import Target, whole
from encoders.minimax_h3.framing import PATCH, Box
from latentmill.errors import BadRow

Frames = Callable[[Sequence[int]], Iterator[tuple[int, np.ndarray]]]


def given_patches(fields: Fields, path: Path, target: Target) -> np.ndarray:
    """bool `[latents, rows, columns]`."""
    spans, on_clip = clock.spans(target.footage.latents), fields.mask_clock == "clip"

    def given(
        each: Frames, white: Callable[[np.ndarray], np.ndarray], shape: Sequence[int], slots: np.ndarray
    ) -> np.ndarray:
        count, height, width = shape
        if on_clip:
            covered, box = [slots[span].tolist() for span in spans], target.box_in((height, width))
        else:
            covered = [list(clock.stretched(span, count, target.frames)) for span in spans]
            box = Box(0, width, 0, height).fitted(target.footage.canvas)
        grid, flip = [side // PATCH for side in target.footage.canvas], fields.known_mask_marks_the_region
        patches = {
            index: whole_patches(white(frame[box.y0 : box.y1, box.x0 : box.x1]) ^ flip, *grid)
            for index, frame in each(sorted({index for indices in covered for index in indices}))
        }
        return np.array([np.all([patches[index] for index in indices], 0) for indices in covered])

    if fields.has_label_map:
        with open_arrays(path, ["arr_0"]) as file:
            if len((labels := file["arr_0"]).shape) != 3 or not all(labels.shape):
                raise BadRow(f"arr_0 is {list(labels.shape)}; it must be [frames, height, width]")
            slots = np.minimum(target.footage.slots, labels.shape[0] - 1)
            return given(labels.each, lambda frame: frame == fields.known_mask_label, labels.shape, slots)
    footage = target.alongside(path) if on_clip else None
    video = footage.clip.video if footage else whole(target.row, path).video
    slots = footage.held(target.frames) if footage else np.empty(0)
    return given(video.each, lambda frame: frame[..., 0] >= 128, (len(video), video.height, video.width), slots)


def whole_patches(given: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Whether every pixel that a patch overlaps is given."""
    for count in (rows, columns):
        covered = (clock.stretched(range(patch, patch + 1), len(given), count) for patch in range(count))
        given = np.stack([given[lines.start : lines.stop].all(0) for lines in covered], 1)
    return given
