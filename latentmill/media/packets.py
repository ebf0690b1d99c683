"""An index of a stream's packets: which frames are shown, and where decoding can start."""

from array import array
from collections import deque
from dataclasses import dataclass

import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream


@dataclass(frozen=True)
class Packets:
    shown: np.ndarray  # the timestamp of each frame shown, in order
    last_duration: int
    keyframes: np.ndarray  # presentation and decoding timestamp of each; empty if frames must be counted
    cut_off: bool

    def keyframe_before(self, frame: int) -> int:
        """Which keyframe to decode a frame from."""
        return max(0, int(np.searchsorted(self.keyframes[:, 0], self.shown[frame], "right")) - 1)


def index_packets(container: InputContainer, stream: VideoStream, cut_off: bool) -> Packets | None:
    """Reads the packets without decoding. None if their timestamps do not tell the frames apart."""
    # AVI stores no presentation times, and FFmpeg's guesses ignore reordering.
    if container.format.name == "avi" and stream.codec_context.has_b_frames:
        return None
    shown, keyframes = array("q"), list[tuple[int, int]]()
    last, broken = (0, 0), False
    last_dts: deque[int] = deque(maxlen=2)
    for packet in container.demux(stream):
        if not packet.size:
            continue
        if (pts := packet.pts) is None:
            return None
        dts = pts if packet.dts is None else packet.dts
        if packet.is_keyframe:
            keyframes.append((pts, min(pts, dts)))
        # An edit list discards packets, and those shown before the first keyframe cannot be decoded.
        if keyframes and pts >= keyframes[0][0] and not packet.is_discard:
            shown.append(pts)
            last = max(last, (pts, packet.duration or 0))
        broken = packet.is_corrupt
        last_dts.append(dts)
    ticks = np.unique(np.asarray(shown))
    if len(ticks) != len(shown) or not keyframes or keyframes != sorted(keyframes):
        return None
    if cut_off := cut_off or broken:
        # The last packet may be partial. And past the decoding time of the one before it, a frame
        # that was lost with the file's end may belong between two that are here.
        ticks = ticks[ticks <= last_dts[0]] if len(last_dts) == 2 else ticks[:0]
    return Packets(ticks, last[1], np.array(keyframes), cut_off)
