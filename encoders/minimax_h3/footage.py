"""A row's files on H3's clock and canvas: the target, what is aligned with it, and what is free of it."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from encoders.minimax_h3 import clock
from encoders.minimax_h3.framing import MOST_ASPECT, Box, Canvases, Size
from encoders.minimax_h3.lanczos import Lanczos
from latentmill.errors import BadRow
from latentmill.media import Clip, Video, open_clip, open_video
from latentmill.rows import Row

_RESIZERS = 2  # threads; resizing a frame takes about twice as long as decoding it


@dataclass(frozen=True)
class Footage:
    clip: Clip  # its crop is what goes on the canvas
    slots: np.ndarray  # the frame of the video that each shows
    canvas: Size

    @classmethod
    def of(cls, video: Video, frames: range, box: Box, canvas: Size, most: int) -> "Footage":
        clip = Clip(video, frames, box)
        if len(video) == 1 or not frames:
            slots = np.arange(len(frames))
        elif video.timeline.constant:
            slots = clock.on_grid(len(frames), video.fps)
        else:
            slots = clock.on_grid_at(clip.times, clip.duration)
        return cls(clip, frames.start + slots[:most], canvas)

    @property
    def still(self) -> bool:
        return len(self.clip.video) == 1

    @property
    def latents(self) -> int:
        return 1 if self.still else clock.latent_count(len(self.slots))

    def held(self, count: int, frame: int | None = None) -> np.ndarray:
        """So many slots. Any past its end show `frame`, by default the last slot's."""
        return np.append(self.slots, np.full(count, self.slots[-1] if frame is None else frame))[:count]

    def draw(self, *wanted: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """uint8 `[frames, height, width, 3]` for each list of frames. Each frame is decoded and resized once."""
        drawn = [np.empty((len(indices), *self.canvas, 3), np.uint8) for indices in wanted]
        places: dict[int, list[np.ndarray]] = {}
        for indices, pictures in zip(wanted, drawn, strict=True):
            for index, picture in zip(indices, pictures, strict=True):
                places.setdefault(int(index), []).append(picture)
        lanczos = _pillow if self.still else Lanczos((self.clip.height, self.clip.width), self.canvas)

        def put(frame: np.ndarray, first: np.ndarray, *others: np.ndarray) -> None:
            if frame.shape == first.shape:
                first[:] = frame
            else:
                lanczos(frame, first)
            for other in others:
                other[:] = first

        with ThreadPoolExecutor(_RESIZERS) as resizers:
            waiting = deque[Future[None]]()
            for index, frame in self.clip.each(places):
                waiting.append(resizers.submit(put, frame, *places[index]))
                if len(waiting) > 2 * _RESIZERS:
                    waiting.popleft().result()
            for future in waiting:
                future.result()
        return drawn


def _pillow(frame: np.ndarray, out: np.ndarray) -> None:
    """A still can be 100 megapixels, which Pillow resizes in a quarter of the memory."""
    out[:] = Image.fromarray(frame).resize(out.shape[1::-1], Image.Resampling.LANCZOS)


@dataclass(frozen=True)
class Target:
    row: Row
    stretch: Clip  # with the row's own crop
    footage: Footage
    most: int  # slots

    @classmethod
    def of(cls, row: Row, path: Path, canvases: Canvases, most: int) -> "Target":
        clip = open_clip(row, path)
        canvas = canvases.of_target((clip.height, clip.width))
        footage = Footage.of(clip.video, clip.frames, Box(*clip.crop).fitted(canvas), canvas, most)
        _need(footage, clock.FEWEST_OF_TARGET, "the stretch")
        return cls(row, clip, footage, most)

    @property
    def frames(self) -> int:
        return clock.kept_frames(len(self.footage.slots))

    @property
    def start(self) -> float:
        """In seconds; as the row writes it, if it does."""
        return float(self.row.stretch.get("start") or self._time(self.stretch.frames.start))

    def box_in(self, picture: Size) -> Box:
        """The row's crop in an aligned picture, and then its centre."""
        video = self.stretch.video
        return Box(*self.stretch.crop).scaled((video.height, video.width), picture).fitted(self.footage.canvas)

    def alongside(self, path: Path) -> Footage:
        """Another file over the same seconds and the same part of the picture. It may have no slot at all."""
        video = open_video(path, pixel_aspect=self.row.pixel_aspect)
        box, timeline, canvas = self.box_in((video.height, video.width)), video.timeline, self.footage.canvas
        begin, end = map(self._time, (self.stretch.frames.start, self.stretch.frames.stop))
        if len(video) == 1:
            footage = Footage.of(video, range(1), box, canvas, self.most)
        elif timeline.constant and self.stretch.video.timeline.constant:
            frames = range(timeline.nearest(self.start), timeline.nearest(end))
            footage = Footage.of(video, frames, box, canvas, self.most)
        else:  # the frame nearest the start can be seconds from it, so the target's first frame sets the clock
            slots = clock.on_grid_at(timeline.times - begin, min(end, video.duration) - begin)[: self.most]
            frames = range(slots[0] if len(slots) else len(video), int(np.searchsorted(timeline.times, end)))
            footage = Footage(Clip(video, frames, box), slots, canvas)
        _refuse_cut_off(video, footage.clip.frames)
        return footage

    def _time(self, frame: int) -> float:
        video = self.stretch.video
        return float(video.timeline.times[frame]) if frame < len(video) else video.duration


def aligned(target: Target, path: Path) -> Footage:
    footage = target.alongside(path)
    if not footage.still:
        _need(footage, clock.FEWEST_OF_OBSERVATION, f"from {target.start:g} s to the end of the target's stretch, it")
    return footage


def whole(row: Row, path: Path) -> Clip:
    video = open_video(path, pixel_aspect=row.pixel_aspect)
    _refuse_cut_off(video, frames := range(len(video)))
    return Clip(video, frames, Box(0, video.width, 0, video.height))


def free(row: Row, path: Path, canvases: Canvases, most: int) -> Footage:
    clip = whole(row, path)
    box = Box(*clip.crop)
    if len(clip.video) == 1:
        box = box.within_aspect()
        return Footage(replace(clip, crop=box), np.zeros(1, int), canvases.of_free_still(box.size))
    if box != box.within_aspect():
        raise BadRow(
            f"it is {clip.width}×{clip.height}, and a free video must be within {MOST_ASPECT}:1; crop the file"
        )
    footage = Footage.of(clip.video, clip.frames, box, canvases.of_free_video(box.size), most)
    _need(footage, clock.FEWEST_OF_OBSERVATION, "it")
    return footage


def _need(footage: Footage, fewest: int, what: str) -> None:
    if (count := len(footage.slots)) < fewest:
        raise BadRow(f"{what} has {count} of the {fewest} frames at 24 fps that H3 needs; use a longer one")


def _refuse_cut_off(video: Video, frames: range) -> None:
    if video.cut_off and frames.stop >= len(video):
        raise BadRow(f"it is cut off or damaged after {len(video)} frames; copy it again")
