"""A video file, with its frames numbered as a player shows them."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream

from latentmill.errors import BadRow
from latentmill.media.container import REMEDY, blaming_the_file, check_size, needs_probing, open_stream
from latentmill.media.decoding import decode
from latentmill.media.packets import Packets, count_frames, fraction, index_packets
from latentmill.media.picture import Picture
from latentmill.media.structure import first_break
from latentmill.media.timeline import Timeline
from latentmill.progress import still_working

_ORDER_SHOWS_WITHIN = 16  # frames


def open_video(path: str | Path, *, pixel_aspect: str = "apply", color_matrix: str = "tagged") -> "Video":
    """Open a video or a still. `pixel_aspect` may be "ignore", and `color_matrix` "bt601"."""
    matrix = {"tagged": None, "bt601": "ITU601"}[color_matrix]
    return Video(Path(path), {"apply": True, "ignore": False}[pixel_aspect], matrix)


class Video:
    """Holds no file open between calls. With `cut_off`, the frames that it has are not all that it had."""

    def __init__(self, path: Path, square_pixels: bool, matrix: str | None) -> None:
        self.path = path
        with open_stream(path) as stream:
            self.codec, self.pixel_aspect = stream.cctx.codec.canonical_name, fraction(stream.sample_aspect_ratio)
            packets, self._probe = _index(path, stream, None), needs_probing(stream)
            timeline = _timeline(path, stream, packets)
            break_at = first_break(path, stream, packets.keyframe_span if timeline.constant else range(0))
        # Transport streams that were joined look corrupt at each seam. Only a gap in time shows a loss.
        if packets.doubt is not None and packets.has_gaps:
            break_at = min(packets.doubt, packets.doubt if break_at is None else break_at)
        if break_at is not None:
            with open_stream(path) as stream:
                packets = _index(path, stream, break_at)
                timeline = _timeline(path, stream, packets)
        self._packets, self.timeline = packets, timeline
        [first] = decode(path, packets, [0], self._probe)
        self.picture = Picture.of(first, self.pixel_aspect if square_pixels else fraction(None), matrix)
        self.width, self.height = self.picture.size
        check_size(self.width, self.height, path.name)
        self.fps, self.duration, self.cut_off = self.timeline.fps, self.timeline.duration, packets.cut_off

    def __len__(self) -> int:
        return len(self._packets.shown)

    def frames_at(self, indices: Iterable[int]) -> np.ndarray:
        """uint8 RGB `[T, H, W, 3]`, in the order asked for."""
        places: dict[int, list[int]] = {}
        for place, index in enumerate(indices):
            places.setdefault(operator.index(index), []).append(place)
        frames = np.empty((sum(map(len, places.values())), self.height, self.width, 3), np.uint8)
        with blaming_the_file(self.path):
            for index, frame in self._decode(places):
                first, *others = places[index]
                self.picture.draw(frame, frames[first])
                for place in others:
                    frames[place] = frames[first]
        return frames

    def each(self, indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Each wanted frame once, in time order, with its number. Only one is in memory at a time."""
        with blaming_the_file(self.path):
            for index, frame in self._decode(indices):
                yield index, self.picture.rgb(frame)

    def _decode(self, indices: Iterable[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        wanted = sorted(set(indices))
        for index in wanted[:1] + wanted[-1:]:
            if not 0 <= index < len(self):
                raise IndexError(f"there is no frame {index} in {self.path.name!r}, which has {len(self)}")
        frames = decode(self.path, self._packets, wanted, self._probe) if wanted else ()
        for numbered in zip(wanted, frames, strict=True):
            still_working()
            yield numbered


def _index(path: Path, stream: VideoStream, break_at: int | None) -> Packets:
    """From the packets alone wherever they can be believed."""
    with suppress(BadRow):
        if packets := index_packets(stream, break_at):
            # A raw stream that was copied into a container has its timestamps in decoding order.
            if packets.in_order and stream.cctx.has_b_frames and len(packets.shown):
                deque(decode(path, packets, range(min(len(packets.shown), _ORDER_SHOWS_WITHIN))), 0)
            return packets
    with open_stream(path) as again:
        return count_frames(again, break_at)


def _timeline(path: Path, stream: VideoStream, packets: Packets) -> Timeline:
    if not len(packets.shown):
        raise BadRow(f"{path.name!r} has no whole frame; {REMEDY}")
    rates = [fraction(rate) for rate in (stream.base_rate, stream.average_rate) if rate]
    return Timeline.of(packets.shown, packets.last_duration, fraction(stream.time_base), rates)
