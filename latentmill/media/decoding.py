"""Decoding the wanted frames by the shortest way, each checked to be sound and in its place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.stream import VideoStream

from latentmill.errors import BadRow
from latentmill.media.bitstream import has_a_hole, nothing_refers_to
from latentmill.media.container import REMEDY, container_of, open_stream
from latentmill.media.packets import Packets

Frames = Iterator[tuple[int, av.VideoFrame]]


def decode(path: Path, packets: Packets, wanted: Sequence[int], probe: bool = True) -> Iterator[av.VideoFrame]:
    """Some sound streams do not decode from their keyframes (intra refresh, some open groups).

    So a failure is tried again without short cuts, from ever more keyframes back, and only one from
    the start blames the file.
    """
    done = back = 0
    while True:
        try:
            with open_stream(path, probe) as stream:
                for frame in _Pass(path.name, stream, packets, wanted[done:], back).frames():
                    done += 1
                    yield frame
            return
        except BadRow:
            if back and packets.keyframe_before(wanted[done]) <= back:
                raise
            back = 2 * back or 1


@dataclass(frozen=True)
class _Pass:
    name: str
    stream: VideoStream
    packets: Packets
    wanted: Sequence[int]  # in order
    back: int  # how many keyframes earlier than needed to start

    def frames(self) -> Iterator[av.VideoFrame]:
        """Decode on from one wanted frame to the next, unless a keyframe between them is a shorter way."""
        frames: Frames | None = None
        at, stamps = -1, set(self.packets.shown[self.wanted].tolist())
        for index in self.wanted:
            if frames is None:
                frames = self._from(self._keyframe(index), stamps, fresh=True)
            elif index > at + 1 and self._keyframe(index) > self.packets.keyframe_before(at + 1):
                frames = self._from(self._keyframe(index), stamps, fresh=False)
            at, frame = next(((at, frame) for at, frame in frames if at >= index), (-1, None))
            if frame is None or at != index:
                raise BadRow(f"frame {index} of {self.name!r} is missing; {REMEDY}")
            yield frame

    def _keyframe(self, index: int) -> int:
        return max(0, self.packets.keyframe_before(index) - self.back)

    def _from(self, keyframe: int, wanted: set[int], fresh: bool) -> Frames:
        """Numbered frames from a keyframe on, less those that are neither wanted nor referred to."""
        shown, stream = self.packets.shown, self.stream
        if not len(self.packets.keyframes):
            yield from map(self._sound, range(len(shown)), container_of(stream).decode(stream))
            return
        start = self.packets.keyframes[keyframe, 0]
        number, skipped = int(np.searchsorted(shown, start)), set[int | None]()
        first, disposable = shown[number], None if self.back else nothing_refers_to(stream)
        holed = has_a_hole(stream)
        for packet in self._packets_from(keyframe, fresh):
            if disposable and packet.pts not in wanted and disposable(packet):
                skipped.add(packet.pts)
                continue
            if holed and holed(packet):
                raise BadRow(f"{self.name!r} is damaged at frame {number}; {REMEDY}")
            for frame in stream.decode(packet):
                if keyframe and frame.pts == start and frame.pict_type != PictureType.I:
                    raise BadRow(f"frame {number} of {self.name!r} is marked as a keyframe, but is none; {REMEDY}")
                if frame.pts is not None and frame.pts < first:
                    continue  # an edit list hides it
                while number < len(shown) and shown[number] in skipped:
                    number += 1
                if number == len(shown):
                    return
                yield self._sound(number, frame, in_place=frame.pts == shown[number])
                number += 1

    def _sound(self, number: int, frame: av.VideoFrame, in_place: bool = True) -> tuple[int, av.VideoFrame]:
        if frame.is_corrupt or not in_place:
            raise BadRow(f"{self.name!r} is damaged at frame {number}; {REMEDY}")
        return number, frame

    def _packets_from(self, keyframe: int, fresh: bool) -> Iterator["av.Packet[VideoStream]"]:
        """Packets from exactly this keyframe. Some demuxers land after their mark, so aim ever earlier.

        It is known by its offset, since a file that was joined from two can have each timestamp twice.
        """
        keyframes, container = self.packets.keyframes, container_of(self.stream)
        pts, dts, offset = keyframes[keyframe].tolist()
        for mark in chain([None] if fresh and not keyframe else [], [pts, dts], keyframes[:keyframe, 1][::-1]):
            if mark is not None:
                container.seek(int(mark), stream=self.stream)
            packets = container.demux(self.stream)
            found = next((p for p in packets if p.pts == pts or (p.pos or 0) > offset), None)
            if found is not None and (found.pts, found.pos or 0) == (pts, offset):
                # Frames of an open group that are shown before its keyframe need the group before.
                return chain([found], (p for p in packets if not p.size or (p.pts is not None and p.pts >= pts)))
        raise BadRow(f"the keyframe at timestamp {pts} of {self.name!r} cannot be found again; {REMEDY}")
