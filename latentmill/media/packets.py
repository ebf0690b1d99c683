"""An index of a stream's packets: which frames are shown, and where decoding can start."""

import math
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import av
import numpy as np
from av.video.stream import VideoStream

from latentmill.media.bitstream import shows_nothing
from latentmill.media.container import container_of

_NONE = -(1 << 63)


@dataclass(frozen=True)
class Packets:
    shown: np.ndarray  # the timestamp of each frame shown, in order
    last_duration: int
    keyframes: np.ndarray  # presentation and decoding timestamp and offset of each; empty if frames must be counted
    cut_off: bool = False  # or damaged past finding the frames that follow
    doubt: int | None = None  # the offset of the first packet that the demuxer calls corrupt
    in_order: bool = False  # the timestamps claim that no frame is reordered

    def keyframe_before(self, frame: int) -> int:
        """Which keyframe to decode a frame from."""
        return max(0, int(np.searchsorted(self.keyframes[:, 0], self.shown[frame], "right")) - 1)

    @property
    def keyframe_span(self) -> range:
        """The bytes from the first keyframe to the last."""
        return range(*self.keyframes[[0, -1], 2]) if len(self.keyframes) else range(0)

    @property
    def has_gaps(self) -> bool:
        steps = np.diff(self.shown)
        return bool(len(steps) and steps.max() > 1.5 * np.median(steps))


class _Reader:
    """A stream's packets, up to where the file breaks. `broken` and `doubt` are final once they are read."""

    def __init__(self, stream: VideoStream, break_at: int | None) -> None:
        self._stream, self._break_at = stream, break_at
        self.broken = break_at is not None
        self.doubt: int | None = None

    def __iter__(self) -> Iterator["av.Packet[VideoStream]"]:
        break_at, corrupt = self._break_at, False
        for packet in container_of(self._stream).demux(self._stream):
            if break_at is not None and (packet.pos or 0) >= break_at:
                return
            if packet.size:
                if (corrupt := packet.is_corrupt) and self.doubt is None:
                    self.doubt = packet.pos or 0
                yield packet
        self.broken |= corrupt


def index_packets(stream: VideoStream, break_at: int | None) -> Packets | None:
    """Reads the packets without decoding. None if their timestamps do not tell the frames apart."""
    container, is_blank = stream.container.format.name, shows_nothing(stream)
    # AVI stores no presentation times, and FFmpeg's guesses ignore reordering.
    if container == "avi" and stream.cctx.has_b_frames:
        return None
    if break_at is None and not is_blank and (tabled := _from_the_table(stream)):
        return tabled
    packets, shown, keyframes = _Reader(stream, break_at), array("q"), list[tuple[int, int, int]]()
    start, latest, last, before, final = math.inf, _NONE, None, None, None
    # What follows a still is a thumbnail, a gain map or a few seconds of video.
    for packet in islice(packets, 1 if container.endswith("_pipe") else None):
        if (pts := packet.pts) is None:
            if len(shown) == 1 and container.startswith("matroska"):
                continue  # it has no times below 0, which is where a trim leaves an open group's first frames
            return None
        before, last = last, packet
        if packet.is_keyframe or (before is None and _was_a_keyframe(packet, stream)):
            keyframes.append((pts, _decoded_at(packet), packet.pos or 0))
            start = keyframes[0][0]
        # An edit list discards packets, and those shown before the first keyframe cannot be decoded.
        if pts >= start and not packet.is_discard and not (is_blank and is_blank(packet)):
            shown.append(pts)
            if pts > latest:
                latest, final = pts, packet
    ticks = np.sort(listed := np.asarray(shown))
    if not final or not _tell_frames_apart(ticks) or keyframes != sorted(keyframes):
        return None
    in_order = np.array_equal(ticks, listed)
    if packets.broken:
        # The last packet may be partial. And past the decoding time of the one before it, a frame
        # that was lost may belong between two that are here.
        ticks = ticks[ticks <= _decoded_at(before)] if before else ticks[:0]
    return Packets(ticks, final.duration or 0, np.array(keyframes), packets.broken, packets.doubt, in_order)


def count_frames(stream: VideoStream, break_at: int | None) -> Packets:
    """Decode everything, for a stream whose packets do not tell its frames apart.

    Timestamps that the frames come out with are kept if they never go back. Otherwise the rate is even.
    """
    packets, stamps, damaged = _Reader(stream, break_at), [], True
    with suppress(av.InvalidDataError):
        for packet in packets:
            stamps += [frame.pts for frame in stream.decode(packet)]
        stamps += [] if packets.broken else [frame.pts for frame in stream.decode(None)]
        damaged = packets.broken
    ticks = np.array([_NONE if pts is None else pts for pts in stamps[: -1 if damaged else None]], np.int64)
    if _NONE in ticks or len(ticks) < 2 or ticks[0] == ticks[-1] or (np.diff(ticks) < 0).any():
        step = 1 / (fraction(stream.guessed_rate) * fraction(stream.time_base))
        ticks = np.rint(np.arange(len(ticks)) * float(step)).astype(np.int64)
    return Packets(ticks, 0, np.empty((0, 3)), damaged, packets.doubt)


def fraction(value: av.AVRational | None) -> Fraction:
    """FFmpeg's ratio, or 1 where it has none."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(1)


def _from_the_table(stream: VideoStream) -> Packets | None:
    """An MP4's table has each packet's decoding time, which spares reading them if that is also when they are shown."""
    container, entries = container_of(stream), stream.index_entries
    if not container.format.name.startswith("mov") or stream.cctx.has_b_frames or not 1 < len(entries) == stream.frames:
        return None
    ticks, flags, sizes, offsets = np.array([(e.timestamp, e.flags, e.size, e.pos) for e in entries]).T
    keyframes = np.stack([ticks, ticks, offsets], 1)[flags == 1]  # any other flag is of an edit list
    if flags[0] != 1 or flags.max() > 1 or not sizes.all() or not _tell_frames_apart(ticks):
        return None
    container.seek(int(keyframes[-1, 0]), stream=stream)
    last = [(packet.pts, packet.duration) for packet in container.demux(stream) if packet.size]
    container.seek(int(ticks[0]), stream=stream)
    if not last or [pts for pts, _ in last] != ticks[-len(last) :].tolist():
        return None
    return Packets(ticks, last[-1][1] or 0, keyframes)


def _tell_frames_apart(ticks: np.ndarray) -> bool:
    """Where a trim or a join makes timestamps overlap, muxers push them one tick apart, in any order."""
    steps = np.diff(ticks)
    return not len(steps) or bool(steps.min() > (np.median(steps) > 10))


def _was_a_keyframe(packet: "av.Packet[VideoStream]", stream: VideoStream) -> bool:
    """FFmpeg takes the mark off one that is damaged, and its group would pass for a late start."""
    entries = stream.index_entries
    return (
        len(entries) > 0
        and entries[0].is_keyframe
        and entries[0].pos <= (packet.pos or 0)
        and entries[0].timestamp in (packet.pts, packet.dts)
    )


def _decoded_at(packet: "av.Packet[VideoStream]") -> int:
    return min(time for time in (packet.pts, packet.dts) if time is not None)
