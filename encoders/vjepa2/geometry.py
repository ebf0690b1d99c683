"""Which frames, which pixels and which tokens: rules on numbers alone."""

import numpy as np

from encoders.vjepa2.options import Options
from latentmill.errors import BadRow


def choose_frames(length: int, options: Options) -> list[int]:
    """Positions within a clip of this many frames."""
    wanted = options.frames
    if options.source_frames not in (None, length):
        raise BadRow(
            f"the clip has {length} frames, but source_frames is {options.source_frames}; "
            "trim it with start_frame and end_frame, or remove that option"
        )
    if length < wanted:
        if options.short_clips == "fail":
            raise BadRow(
                f"the clip has {length} of the {wanted} frames needed; "
                "use a longer one, or set `short_clips: repeat_last`"
            )
        return [min(position, length - 1) for position in range(wanted)]
    if options.sampling == "uniform":
        return list(spread(length, wanted).tolist())
    first = length - wanted if options.sampling == "last" else (length - wanted) // 2
    return list(range(first, first + wanted))


def spread(total: int, count: int) -> np.ndarray:
    """`count` evenly spaced positions, the first and the last included."""
    return np.rint(np.linspace(0, total - 1, count)).astype(np.int64)


def resized_side(side: int, shorter: int, short_side: int) -> int:
    return side * short_side // shorter


def crop_offset(side: int, crop: int) -> int:
    return round((side - crop) / 2)
