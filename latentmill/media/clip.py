"""The stretch and crop of a video that a row asks for. They mean the same for every encoder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latentmill.errors import BadRow
from latentmill.media.video import Video, open_video
from latentmill.rows import Row


@dataclass(frozen=True)
class Clip:
    video: Video
    frames: range  # of the video
    crop: tuple[int, int, int, int]

    @property
    def width(self) -> int:
        return self.crop[1] - self.crop[0]

    @property
    def height(self) -> int:
        return self.crop[3] - self.crop[2]

    @property
    def times(self) -> np.ndarray:
        """When each of its frames is shown, in seconds from the first."""
        times = self.video.timeline.times[self.frames.start : self.frames.stop].copy()
        times -= times[0]
        return times

    @property
    def duration(self) -> float:
        times, stop = self.video.timeline.times, self.frames.stop
        return float((times[stop] if stop < len(times) else self.video.duration) - times[self.frames.start])

    def source(self) -> dict[str, Any]:
        """Its video's length, the matrix that gave its RGB, and how it differs from the stored frames."""
        video, picture = self.video, self.video.picture
        changes = {
            "trimmed": len(self.frames) < len(video),
            "cropped": (self.width, self.height) != (video.width, video.height),
            "turned": picture.rotation or picture.mirrored,
            "stretched": picture.scaled != picture.stored,
            "tone-mapped": picture.hdr,
        }
        return {
            "frames": len(video),
            "matrix": picture.converted_by,
            "changes": [how for how in changes if changes[how]],
        }

    def each(self, indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """As `Video.each`, by the video's own frame numbers, but cropped."""
        x0, x1, y0, y1 = self.crop
        return ((index, frame[y0:y1, x0:x1]) for index, frame in self.video.each(indices))


def open_clip(row: Row, path: Path, color_matrix: str = "tagged", whole: bool = True) -> Clip:
    """Without `whole`, a file that is cut off gives what it has."""
    video = open_video(path, pixel_aspect=row.pixel_aspect, color_matrix=color_matrix)
    stretch = row.stretch
    first = stretch.get("start_frame") or video.timeline.nearest(stretch.get("start", 0))
    end = stretch.get("end_frame", len(video) + 1)
    if whole and video.cut_off and end > len(video):
        raise BadRow(f"{path.name!r} is cut off or damaged after {len(video)} frames; copy it again, or set end_frame")
    end = min(end, len(video))
    if first >= end:
        start = "start_frame" if "start_frame" in stretch else "start"
        raise BadRow(
            f"{start} {stretch[start]:g} leaves nothing of a clip that ends at frame {end} "
            f"({end / video.fps:.2f} s); start earlier"
        )
    x0, x1, y0, y1 = crop = stretch.get("crop", [0, video.width, 0, video.height])
    if x1 > video.width or y1 > video.height:
        raise BadRow(f"crop {crop} is outside the {video.width}×{video.height} picture; the order is x0, x1, y0, y1")
    return Clip(video, range(first, end), (x0, x1, y0, y1))
