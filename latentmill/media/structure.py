"""Where a file's own structure breaks. Demuxers stop there or skip ahead, without an error."""

import mmap
import re
from collections.abc import Callable
from pathlib import Path

from av.video.stream import VideoStream

_SEGMENT, _CLUSTER, _CUES, _SIMPLE_BLOCK = 0x18538067, 0x1F43B675, 0x1C53BB6B, 0xA3
# The header; what a segment holds; what a cluster holds; padding and checksums.
_MATROSKA_IDS = {
    *(0x1A45DFA3, _SEGMENT, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1941A469, 0x1043A770, 0x1254C367, _CUES),
    *(_CLUSTER, 0xE7, 0x5854, 0xA7, 0xAB, _SIMPLE_BLOCK, 0xA0, 0xEC, 0xBF),
}
_FOUR_LETTERS = re.compile(rb"[ -~]{4}")


def first_break(path: Path, stream: VideoStream, sound: range) -> int | None:
    """The offset from which the file is cut off or damaged, if it is. No frame is missing from the bytes in `sound`."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match stream.container.format.name.partition(",")[0]:
            case "matroska":
                return _matroska(data, sound)
            case "avi":
                return _avi(data)
            case "mov":
                return _mp4(data, stream)
            case "mpegts":
                return _transport_stream(data)
            case "gif":
                return _gif(data)
            case "flv":
                return _chain(data, int.from_bytes(data[5:9]) + 4, _flv_tag)
            case "ogg":
                return _chain(data, 0, _ogg_page)
            case "mxf":
                return _chain(data, 0, _mxf_item)
            case "asf":
                return _asf(data)
    return None


def _matroska(data: mmap.mmap, sound: range) -> int | None:
    at, end, pictures = 0, len(data), False
    promised = 0  # by the segment or a cluster, unless a live recording left their sizes unknown
    while at < end:
        id_ends = at + 9 - data[at].bit_length()
        id = int.from_bytes(data[at:id_ends])
        if id not in _MATROSKA_IDS or id_ends >= end or not data[id_ends]:
            return at
        if id == _CUES and pictures:
            return None
        length = 9 - data[id_ends].bit_length()
        unknown, body = (1 << 7 * length) - 1, id_ends + length
        size = int.from_bytes(data[id_ends:body]) & unknown
        if id in (_SEGMENT, _CLUSTER) and (size == unknown or at not in sound or body + size not in sound):
            at, pictures = body, id == _CLUSTER
            promised = max(promised, 0 if size == unknown else body + size)
            end = min(end, promised) if id == _SEGMENT and promised else end
        else:
            at = body + size
    return end if max(at, promised) > end else None


def _avi(data: mmap.mmap) -> int | None:
    at = promised = 0
    while at + 8 <= len(data):
        id, size = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8], "little")
        if id == b"RIFF":
            promised = at + size if 0 < size < 0xFFFFFFFF else 0
        elif promised and at >= promised:
            return None
        elif not _FOUR_LETTERS.match(id):
            return at
        elif id == b"idx1" and at + size + 8 > len(data) and promised <= at + size + 8:
            return None  # only the index is short
        descend = id == b"RIFF" or (id == b"LIST" and data[at + 8 : at + 12] in (b"movi", b"rec "))
        at += 12 if descend else 8 + size + size % 2
    return len(data) if max(at - 1, promised) > len(data) else None


def _mp4(data: mmap.mmap, stream: VideoStream) -> int | None:
    """A plain file's table says where each frame lies. A fragmented one is a chain that can break."""
    at, fragmented = 0, False
    while at + 8 <= len(data) and _FOUR_LETTERS.match(kind := data[at + 4 : at + 8]):
        size = int.from_bytes(data[at : at + 4])
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if kind == b"mfra" or (kind == b"mdat" and not size):
            at = len(data)
        elif size < 8:
            break
        else:
            at, fragmented = at + (8 if kind in (b"moof", b"traf") else size), fragmented or kind == b"moof"
    if fragmented and at != len(data):
        return min(at, len(data))
    entries = stream.index_entries
    return (
        len(data)
        if len(entries) and entries[len(entries) - 1].pos + entries[len(entries) - 1].size > len(data)
        else None
    )


def _transport_stream(data: mmap.mmap) -> int | None:
    """Each packet has 188 bytes and starts with a G; a camcorder's has four more before that."""
    for start, size in ((0, 188), (4, 192)):
        marks = data[start::size]
        if marks.startswith(b"GGG"):
            sound = size * (len(marks) - len(marks.lstrip(b"G")))
            return None if sound == len(data) else min(sound, len(data))
    return None


def _gif(data: mmap.mmap) -> int | None:
    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette(data[10])
    while at + 10 < len(data) and data[at] in b"!,":
        at += 2 if data[at] == ord("!") else 11 + palette(data[at + 9])
        while at < len(data) and data[at]:
            at += 1 + data[at]
        at += 1
    return None if data[at : at + 1] == b";" and len(data) - at < 256 else min(at, len(data))


def _asf(data: mmap.mmap) -> int | None:
    """The data follow the header, and say how long they are unless they were broadcast."""
    start = int.from_bytes(data[16:24], "little")
    return len(data) if start + int.from_bytes(data[start + 16 : start + 24], "little") > len(data) else None


def _chain(data: mmap.mmap, at: int, length: Callable[[bytes], int]) -> int | None:
    """Of units that each begin with their length, which is 0 for bytes that are no unit."""
    while at < len(data) and (step := length(data[at : at + 282])):
        at += step
    return None if at == len(data) else min(at, len(data))


def _flv_tag(head: bytes) -> int:
    return 15 + int.from_bytes(head[1:4]) if head[0] in (8, 9, 18) else 0


def _ogg_page(head: bytes) -> int:
    return 27 + head[26] + sum(head[27 : 27 + head[26]]) if head.startswith(b"OggS") and head[26:] else 0


def _mxf_item(head: bytes) -> int:
    if not head.startswith(b"\x06\x0e\x2b\x34") or not head[16:]:
        return 0
    more = max(0, head[16] - 0x80)
    return 17 + more + (int.from_bytes(head[17 : 17 + more]) if more else head[16])
