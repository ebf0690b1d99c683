"""Kinds of file that trip decoders. Each function writes the frames 0 to 39, at 10 a second.

A comment names the bug report that describes the kind.
"""

from fractions import Fraction
from functools import partial

import av

from tests.clips import patch, remux, write_clip

GOP = {"g": "7", "bf": "3", "x264-params": "scenecut=0:b-adapt=0"}
MPEG = {"g": "7", "qmin": "2", "qmax": "2"}


def hevc(parameters):
    return {"codec": "libx265", "options": {"x265-params": f"{parameters}:log-level=none"}}


PLAIN = {
    "b-frames.mp4": {"options": GOP},
    "no-b-frames.mp4": {"options": GOP | {"bf": "0"}},
    "open-gop.mp4": {"options": GOP | {"x264-params": "scenecut=0:b-adapt=0:open-gop=1"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=7"}},
    "interlaced.mp4": {"options": GOP | {"x264-params": "interlaced=1"}},
    "ten-bits.mp4": {"options": GOP, "pixels": "yuv420p10le"},
    "hevc.mp4": hevc("keyint=17"),
    "hevc-short-groups.mp4": hevc("keyint=2"),  # torchcodec #179: a seek lands past its mark
    "hevc-threes.mp4": hevc("keyint=3"),  # torchcodec #1339: a stale frame after reaching the end
    "hevc-layers.mp4": hevc("keyint=17:temporal-layers=3"),
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "2"}},  # decord #319
    "mpeg2.mp4": {"codec": "mpeg2video", "options": MPEG | {"bf": "2"}},
    "fragmented.mp4": {"options": GOP, "muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "late.mp4": {"options": GOP, "times": list(range(10_000, 14_000, 100))},
    "reserved-tags.webm": {"setup": lambda s: setattr(s.codec_context, "color_trc", 3)},  # PyAV #2208
    "matroska.mkv": {"options": GOP},
    "vp9.webm": {"options": {"g": "7"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "7"}},  # decord #91: each seek lands at the start
    "live.webm": {"options": {"g": "7"}, "muxing": {"live": "1"}},  # decord #88: no duration, count or index
    "transport.ts": {"options": GOP},
    "plain.avi": {"options": MPEG},
    "xvid.avi": {"options": MPEG | {"bf": "2"}},  # decord #124: a seek to frame 0 fails
    "h264.avi": {"codec": "libx264", "options": GOP},  # torchcodec #1363: no presentation times
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "prores.mov": {"codec": "prores", "pixels": "yuv422p10le"},
    "windows.wmv": {"codec": "wmv2", "options": MPEG},  # decord #310: frames depend on which were read before
    "flash.flv": {"codec": "libx264", "options": GOP},
    "open.ogv": {"codec": "libvpx", "options": {"g": "7"}, "muxing": {"page_duration": "1"}},
    "animated.gif": {"codec": "gif"},
}


def _source(path, **options):
    return write_clip(path.with_stem("source"), 40, **options)


def hidden_start(path):
    """torchcodec #1502: an edit list hides the first packets, and the header counts them."""
    options = {"codec": "libvpx-vp9", "options": {"g": "25"}}
    return write_clip(path, times=range(-1300, 4000, 100), first=256 - 13, **options)


def wrong_count(path):
    """decord #373: the header promises more frames than there are."""
    return patch(write_clip(path, 40, options=MPEG), b"strh", 40, (431).to_bytes(4, "little"))


def bad_title(path):
    """PyAV #629 and #1107: tags that are not UTF-8."""
    remux(_source(path), path, setup=lambda container: container.metadata.update(title="MARKER"))
    return patch(path, b"MARKER", 0, b"\xff\x8c\x83")


def decoding_order(path):
    """A raw stream with B-frames, copied into a container: the timestamps follow the packets."""

    def change(packets):
        for number, packet in enumerate(packets):
            packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 10), number, number, 1
        return packets

    return remux(_source(path, options=GOP), path, change)


def false_keyframes(path):
    """With no table of keyframes, every frame passes for one."""
    return patch(write_clip(path, 40, codec="mpeg4", options=MPEG), b"stss", 0, b"free")


def starts_mid_group(path):
    """A recording that begins before its first keyframe."""
    return remux(
        write_clip(path.with_stem("source"), 47, first=256 - 7, options=GOP), path, lambda packets: packets[3:]
    )


def padded_packets(path):
    """PyAV #2044: bytes after the picture in each packet."""

    def change(packets):
        for old in packets:
            new = av.Packet(bytes(old) + bytes(6))
            new.time_base, new.pts, new.dts, new.is_keyframe = old.time_base, old.pts, old.dts, True
            yield new

    return remux(_source(path, **PLAIN["mjpeg.avi"]), path, change)


def _inserted(packets, at, data):
    """A packet of its own, a moment before another."""
    new = av.Packet(data)
    new.time_base, new.pts, new.dts = packets[at].time_base, packets[at].pts - 1, packets[at].pts - 1
    return [*packets[:at], new, *packets[at:]]


def hidden_reference(path):
    """Two-pass VP8 has packets that are decoded but not shown."""

    def change(packets):
        key = bytes(packets[7])
        return _inserted(packets, 7, bytes([key[0] & ~0x10]) + key[1:])

    return remux(_source(path, **PLAIN["vp8.webm"]), path, change)


def not_coded(path):
    """XviD writes a packet for each frame that it drops."""
    source = _source(path, codec="mpeg4", options=MPEG)
    return remux(source, path, lambda packets: _inserted(packets, 5, b"\0\0\1\xb6\x55\x9f"))


def trimmed_open_group(path):
    """`ffmpeg -ss -c copy` keeps the frames that need the group before, at times below 0."""

    def change(packets):
        start = [number for number, packet in enumerate(packets) if packet.is_keyframe][1]
        zero = packets[start].pts
        for order, packet in enumerate(packets[start:]):
            packet.pts, packet.dts = packet.pts - zero, packet.dts - zero
            packet.rescale_ts(av.AVRational(1, 90_000))
            if path.suffix == ".ts" and packet.dts <= 0:  # as the command does where times may not go back
                packet.pts, packet.dts = max(packet.pts, order), order
            yield packet

    codec = PLAIN["mpeg2.mp4" if path.suffix == ".ts" else "open-gop.mp4"]
    first = 9 if path.suffix == ".ts" else 7
    source = write_clip(path.with_name("source.mp4"), 40 + first, first=256 - first, **codec)
    return remux(source, path, change, muxing={"avoid_negative_ts": "disabled"})


def joined(path, second_starts=2000):
    """Segments of a transport stream, joined with `cat`."""
    times = range(1000, 3000, 100), range(1000 + second_starts, 3000 + second_starts, 100)
    parts = [write_clip(path, options=GOP, times=part, first=20 * n).read_bytes() for n, part in enumerate(times)]
    path.write_bytes(b"".join(parts))
    return path


def trailer(path):
    """Some phones append data of their own."""
    path.write_bytes(write_clip(path, 40, options=GOP).read_bytes() + b"\0\0\x01\x0a\x0e\0\0\0SEFH" * 9)
    return path


KINDS = {name: partial(write_clip, frames=40, **options) for name, options in PLAIN.items()} | {
    "hidden-start.mp4": hidden_start,
    "wrong-count.avi": wrong_count,
    "bad-title.avi": bad_title,
    "bad-title.mov": bad_title,
    "decoding-order.mp4": decoding_order,
    "false-keyframes.mp4": false_keyframes,
    "starts-mid-group.mkv": starts_mid_group,
    "padded-packets.avi": padded_packets,
    "hidden-reference.webm": hidden_reference,
    "not-coded.mkv": not_coded,
    "trimmed-open-group.mkv": trimmed_open_group,
    "trimmed-open-group.ts": trimmed_open_group,
    "joined.ts": joined,
    "joined-recordings.ts": partial(joined, second_starts=0),
    "trailer.mp4": trailer,
    "trailer.mkv": trailer,
}
