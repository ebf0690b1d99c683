"""An index of a stream's packets: which frames are shown, and where decoding can start."""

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
    keyframes: np.ndarray  # presentation and decoding timestamp of each; empty if frames must be counted
    cut_off: bool  # or damaged past finding the frames that follow
    in_order: bool = False  # the timestamps claim that no frame is reordered

    def keyframe_before(self, frame: int) -> int:
        """Which keyframe to decode a frame from."""
        return max(0, int(np.searchsorted(self.keyframes[:, 0], self.shown[frame], "right")) - 1)


class SoundPackets:
    """A stream's packets, up to where the file breaks. `broken` is final once they are read."""

    def __init__(self, stream: VideoStream, break_at: int | None) -> None:
        self._stream, self._break_at, self.broken = stream, break_at, break_at is not None

    def __iter__(self) -> Iterator["av.Packet[VideoStream]"]:
        container, break_at = container_of(self._stream), self._break_at
        for packet in container.demux(self._stream):
            if packet.is_corrupt or (break_at is not None and (packet.pos or 0) >= break_at):
                self.broken = True
                return
            if packet.size:
                yield packet


def index_packets(stream: VideoStream, break_at: int | None) -> Packets | None:
    """Reads the packets without decoding. None if their timestamps do not tell the frames apart."""
    # AVI stores no presentation times, and FFmpeg's guesses ignore reordering.
    if stream.container.format.name == "avi" and stream.cctx.has_b_frames:
        return None
    packets, is_blank = SoundPackets(stream, break_at), shows_nothing(stream)
    if break_at is None and not is_blank and (tabled := _from_the_table(stream)):
        return tabled
    shown, keyframes = array("q"), list[tuple[int, int]]()
    latest = _NONE
    last = before = longest = None
    # What follows a still is a thumbnail, a gain map or a few seconds of video.
    for packet in islice(packets, 1 if stream.container.format.name.endswith("_pipe") else None):
        if (pts := packet.pts) is None:
            return None
        before, last = last, packet
        if packet.is_keyframe:
            keyframes.append((pts, _decoded_at(packet)))
        # An edit list discards packets, and those shown before the first keyframe cannot be decoded.
        if keyframes and pts >= keyframes[0][0] and not packet.is_discard and not (is_blank and is_blank(packet)):
            shown.append(pts)
            if pts > latest:
                latest, longest = pts, packet
    ticks = np.unique(np.asarray(shown))
    if len(ticks) != len(shown) or not longest or keyframes != sorted(keyframes):
        return None
    in_order = np.array_equal(ticks, shown)
    if packets.broken:
        # The last packet may be partial. And past the decoding time of the one before it, a frame
        # that was lost may belong between two that are here.
        ticks = ticks[ticks <= _decoded_at(before)] if before else ticks[:0]
    return Packets(ticks, longest.duration or 0, np.array(keyframes), packets.broken, in_order)


def _from_the_table(stream: VideoStream) -> Packets | None:
    """An MP4's table has each packet's decoding time, which spares reading them if that is also when they are shown."""
    container, entries = container_of(stream), stream.index_entries
    if not container.format.name.startswith("mov") or stream.cctx.has_b_frames or not 1 < len(entries) == stream.frames:
        return None
    ticks, flags, sizes = np.array([(entry.timestamp, entry.flags, entry.size) for entry in entries]).T
    keyframes = ticks[flags == 1]  # any other flag is of an edit list
    if flags[0] != 1 or flags.max() > 1 or not sizes.all() or np.diff(ticks).min() <= 0:
        return None
    container.seek(int(keyframes[-1]), stream=stream)
    last = [packet for packet in container.demux(stream) if packet.size]
    container.seek(int(ticks[0]), stream=stream)
    if not last or [packet.pts for packet in last] != ticks[-len(last) :].tolist():
        return None
    return Packets(ticks, last[-1].duration or 0, np.stack([keyframes, keyframes], 1), cut_off=False)


def count_frames(stream: VideoStream, break_at: int | None) -> Packets:
    """Decode everything, for a stream whose packets do not tell its frames apart.

    Timestamps that the frames come out with are kept if they never go back. Otherwise the rate is even.
    """
    packets, stamps, damaged = SoundPackets(stream, break_at), [], True
    with suppress(av.InvalidDataError):
        for packet in packets:
            stamps += [frame.pts for frame in stream.decode(packet)]
        stamps += [] if packets.broken else [frame.pts for frame in stream.decode(None)]
        damaged = packets.broken
    ticks = np.array([_NONE if pts is None else pts for pts in stamps[: -1 if damaged else None]], np.int64)
    if _NONE in ticks or len(ticks) < 2 or ticks[0] == ticks[-1] or (np.diff(ticks) < 0).any():
        step = 1 / (fraction(stream.guessed_rate) * fraction(stream.time_base))
        ticks = np.rint(np.arange(len(ticks)) * float(step)).astype(np.int64)
    return Packets(ticks, 0, np.empty((0, 2)), damaged)


def fraction(value: av.AVRational | None) -> Fraction:
    """FFmpeg's ratio, or 1 where it has none."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(1)


def _decoded_at(packet: "av.Packet[VideoStream]") -> int:
    return min(time for time in (packet.pts, packet.dts) if time is not None)
