"""Which frames, which pixels and which tokens: rules on numbers alone."""

import hashlib

import numpy as np

from encoders.vjepa2.options import Options
from latentmill.errors import BadRow
from latentmill.sampling.stride import StrideClipSampler


def choose_frames(length: int, options: Options, id: str = "") -> list[int]:
    """Positions within a clip of this many frames. With `sampling: stride`, those of each window in turn."""
    wanted = options.frames_needed
    if options.source_frames not in (None, length):
        raise BadRow(
            f"the clip has {length} frames, but source_frames is {options.source_frames}; "
            "trim it with start_frame and end_frame, or remove that option"
        )
    if length < wanted and options.short_clips == "fail":
        raise BadRow(
            f"the clip has {length} of the {wanted} frames needed; use a longer one, or set `short_clips: repeat_last`"
        )
    if options.sampling == "stride":
        return [min(position, length - 1) for position in _windows(max(length, wanted), options, id)]
    if length < wanted:
        return [min(position, length - 1) for position in range(wanted)]
    if options.sampling == "uniform":
        return list(spread(length, wanted).tolist())
    first = length - wanted if options.sampling == "last" else (length - wanted) // 2
    return list(range(first, first + wanted))


def _windows(length: int, options: Options, id: str) -> list[int]:
    import torch  # the sampler draws from torch's generator

    seed = int.from_bytes(hashlib.sha256(f"{options.seed}|{id}".encode()).digest()[:8])
    sampler = StrideClipSampler(length, stride=options.stride, clip_frames=options.frames)
    clips = sampler.sample(num_clips=options.clips, generator=torch.Generator().manual_seed(seed))
    return [position for clip in clips for position in clip.frame_indices]


def spread(total: int, count: int) -> np.ndarray:
    """`count` evenly spaced positions, the first and the last included."""
    return np.rint(np.linspace(0, total - 1, count)).astype(np.int64)


def resized_side(side: int, shorter: int, short_side: int) -> int:
    return side * short_side // shorter


def crop_offset(side: int, crop: int) -> int:
    return round((side - crop) / 2)
