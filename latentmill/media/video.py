"""A video file, with its frames numbered as a player shows them."""

import errno
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorTrc
from av.video.stream import VideoStream

from latentmill.errors import BadRow, MissingMedia
from latentmill.media.cutoff import is_cut_off
from latentmill.media.packets import Packets, index_packets
from latentmill.media.picture import Picture
from latentmill.media.timeline import Timeline

# Playlists and concat scripts are left out, since they would open other files and addresses.
_FORMATS = "mov,matroska,avi,gif,mpegts,mpeg,flv,asf,ogg,mxf,image2,jpeg_pipe,png_pipe,webp_pipe"
# Not ENOMEM or EIO: FFmpeg gives those for a damaged header too.
_MACHINES_FAULT = {errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT}
_REMEDY = "check that it plays, and copy or encode it again"


def open_video(path: str | Path, *, pixel_aspect: str = "apply", color_matrix: str = "tagged") -> "Video":
    """Open a video or a still. `pixel_aspect` may be "ignore", and `color_matrix` "bt601"."""
    matrix = {"tagged": None, "bt601": "ITU601"}[color_matrix]
    return Video(Path(path), {"apply": True, "ignore": False}[pixel_aspect], matrix)


class Video:
    """Holds no file open between calls. `cut_off` says that the file ends before the video did."""

    def __init__(self, path: Path, square_pixels: bool, matrix: str | None) -> None:
        self.path = path
        with self._open() as (container, stream):
            cut_off = is_cut_off(path, stream)
            self._packets = index_packets(container, stream, cut_off) or self._count_frames(cut_off)
            if not len(self._packets.shown):
                raise BadRow(f"{path.name!r} has no whole frame; {_REMEDY}")
            rates = [_fraction(rate) for rate in (stream.base_rate, stream.average_rate) if rate]
            time_base = _fraction(stream.time_base)
            self.timeline = Timeline.of(self._packets.shown, self._packets.last_duration, time_base, rates)
            aspect = _fraction(stream.sample_aspect_ratio if square_pixels else None)
        [first] = self._decode([0])
        if first.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            raise BadRow(f"{path.name!r} is HDR (PQ or HLG), which would come out washed out; convert it to SDR")
        self._picture = Picture.of(first, aspect, matrix)
        self.width, self.height = self._picture.size
        self.fps, self.duration, self.cut_off = self.timeline.fps, self.timeline.duration, self._packets.cut_off

    def __len__(self) -> int:
        return len(self._packets.shown)

    def frames_at(self, indices: Iterable[int]) -> np.ndarray:
        """uint8 RGB `[T, H, W, 3]`, in the order asked for."""
        wanted = np.array([operator.index(index) for index in indices], np.int64)
        frames = np.empty((len(wanted), self.height, self.width, 3), np.uint8)
        for index, frame in self.each(wanted.tolist()):
            frames[wanted == index] = frame
        return frames

    def each(self, indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Each wanted frame once, in time order, with its number. Only one is in memory at a time."""
        wanted = sorted(set(indices))
        for index in wanted[:1] + wanted[-1:]:
            if not 0 <= index < len(self):
                raise IndexError(f"there is no frame {index} in {self.path.name!r}, which has {len(self)}")
        if not wanted:
            return
        with self._blaming_the_file():
            yield from zip(wanted, map(self._picture.rgb, self._decode(wanted)), strict=True)

    def _decode(self, wanted: list[int]) -> Iterator[av.VideoFrame]:
        """Some sound streams do not decode from their keyframes (intra refresh, some open groups).

        So a failure is tried again from ever more keyframes back, and only one from the start blames the file.
        """
        done = back = 0
        while True:
            try:
                for frame in self._decode_from(wanted[done:], back):
                    done += 1
                    yield frame
                return
            except BadRow:
                if self._packets.keyframe_before(wanted[done]) <= back:
                    raise
                back = 2 * back or 1

    def _decode_from(self, wanted: list[int], back: int) -> Iterator[av.VideoFrame]:
        """Decode on from one wanted frame to the next, unless a keyframe between them is a shorter way."""
        with self._open() as (container, stream):
            frames: Iterator[tuple[int, av.VideoFrame]] | None = None
            at = -1
            for index in wanted:
                keyframe = max(0, self._packets.keyframe_before(index) - back)
                if frames is None or keyframe > self._packets.keyframe_before(at + 1):
                    frames = self._frames_from(container, stream, keyframe, fresh=frames is None)
                at, frame = next(((at, frame) for at, frame in frames if at >= index), (-1, None))
                if frame is None or at != index:
                    raise BadRow(f"frame {index} of {self.path.name!r} is missing; {_REMEDY}")
                yield frame

    def _frames_from(
        self, container: InputContainer, stream: VideoStream, keyframe: int, fresh: bool
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Numbered frames from a keyframe on, each checked to be sound and in its place."""
        shown, counted = self._packets.shown, not len(self._packets.keyframes)
        if counted:
            number, packets = 0, container.demux(stream)
        else:
            number = int(np.searchsorted(shown, self._packets.keyframes[keyframe, 0]))
            packets = self._packets_from(container, stream, keyframe, fresh)
        first = shown[number]
        for frame in (frame for packet in packets for frame in stream.decode(packet)):
            if not counted and frame.pts is not None and frame.pts < first:
                continue  # an edit list hides it
            if number == len(shown):
                return
            if frame.is_corrupt or not (counted or frame.pts == shown[number]):
                raise BadRow(f"{self.path.name!r} is damaged at frame {number}; {_REMEDY}")
            yield number, frame
            number += 1

    def _packets_from(
        self, container: InputContainer, stream: VideoStream, keyframe: int, fresh: bool
    ) -> Iterator["av.Packet[VideoStream]"]:
        """Packets from exactly this keyframe. Some demuxers land after their mark, so aim ever earlier."""
        keyframes = self._packets.keyframes
        pts, dts = keyframes[keyframe].tolist()
        marks = [pts, dts, *keyframes[:keyframe, 1][::-1].tolist()]
        for mark in [None, *marks] if fresh and keyframe == 0 else marks:
            if mark is not None:
                container.seek(mark, stream=stream)
            packets = container.demux(stream)
            found = next((p for p in packets if p.is_keyframe and p.pts is not None and p.pts >= pts), None)
            if found is not None and found.pts == pts:
                # Frames of an open group that are shown before its keyframe need the group before.
                return chain([found], (p for p in packets if p.pts is None or p.pts >= pts))
        raise BadRow(f"the keyframe at timestamp {pts} of {self.path.name!r} cannot be found again; {_REMEDY}")

    def _count_frames(self, cut_off: bool) -> Packets:
        """For streams without usable timestamps: decode everything, and space the frames evenly."""
        with self._open() as (container, stream):
            count = 0
            with suppress(av.InvalidDataError) if cut_off else nullcontext():
                for _ in container.decode(stream):
                    count += 1
            step = 1 / (_fraction(stream.guessed_rate) * _fraction(stream.time_base))
        return Packets(np.rint(np.arange(count) * float(step)).astype(np.int64), 0, np.empty((0, 2)), cut_off)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
        with self._blaming_the_file(), av.open(self.path, container_options=options) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.disposition & stream.disposition.attached_pic:
                raise BadRow(f"{self.path.name!r} has no video stream; give a video file")
            if not stream.codec_context:
                raise BadRow(f"{self.path.name!r} has a codec that FFmpeg cannot decode; encode it as H.264")
            # Without `explode`, decoders paper over damage with grey or repeated blocks. Rows are
            # decoded side by side, so threads within one would gain nothing.
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
            stream.codec_context.thread_count = 1
            yield container, stream

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise MissingMedia(f"there is no file {self.path.name!r}; put it there or correct the path") from None
        except av.FFmpegError as error:
            if error.errno in _MACHINES_FAULT:
                raise OSError(error.errno, error.strerror, str(self.path)) from None
            raise BadRow(f"{self.path.name!r} cannot be decoded ({error.strerror}); {_REMEDY}") from None


def _fraction(value: av.AVRational | None) -> Fraction:
    """FFmpeg's ratio, or 1 where it has none."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(1)
