"""The little that has to be known of a packet without decoding it. Each gives a test, if the codec needs one."""

from collections.abc import Callable, Iterator

import av
from av.video.stream import VideoStream

Test = Callable[["av.Packet[VideoStream]"], bool]


def shows_nothing(stream: VideoStream) -> Test | None:
    """Packets from which a sound decoder gives no frame."""
    match stream.cctx.name:
        case "vp8":  # a hidden reference frame
            return lambda packet: not memoryview(packet)[0] & 0x10
        case "mpeg4":  # a frame that is "not coded" has only a start code and a time
            return lambda packet: packet.size <= 7 and bytes(packet).startswith(b"\0\0\1\xb6")
    return None


def has_a_hole(stream: VideoStream) -> Test | None:
    """H.264 and HEVC never have three zeros in a row, but their decoders may take a run of them for a picture."""
    if stream.cctx.name in ("h264", "hevc"):
        return lambda packet: bytes(256) in bytes(packet).strip(b"\0")
    return None


def nothing_refers_to(stream: VideoStream) -> Test | None:
    """Packets that can be left out without changing any other frame.

    FFmpeg's own `skip_frame` would not say what it skipped, so a lost frame could pass for a skipped one.
    """
    header = stream.cctx.extradata or b""
    if stream.cctx.name == "h264" and header[:1] == b"\1" and header[4:5] == b"\xff":
        # Slices with a nal_ref_idc of 0, and messages and delimiters around them.
        return lambda packet: (kinds := set(_nal_headers(packet))) <= {1, 6, 9} and 1 in kinds
    if stream.cctx.name == "hevc" and header[:1] == b"\1" and len(header) > 21 and header[21] & 0x3B == 0x0B:
        # With a single temporal layer: TRAIL_N slices, and the same.
        return lambda packet: (kinds := set(_nal_headers(packet))) <= {0, 70, 78, 80} and 0 in kinds
    return None


def _nal_headers(packet: "av.Packet[VideoStream]") -> Iterator[int]:
    """The first byte of each unit, whose length comes before it in four bytes. -1 if those do not add up."""
    data, at = memoryview(packet), 0
    while at + 4 < len(data) and (size := int.from_bytes(data[at : at + 4])):
        yield data[at + 4]
        at += 4 + size
    if at != len(data):
        yield -1
