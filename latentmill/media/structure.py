"""Where a file's own structure breaks. Demuxers stop there or skip ahead, without an error."""

import mmap
import re
from pathlib import Path

from av.video.stream import VideoStream

_SEGMENT, _CLUSTER, _CUES, _SIMPLE_BLOCK = 0x18538067, 0x1F43B675, 0x1C53BB6B, 0xA3
# The header; what a segment holds; what a cluster holds; padding and checksums.
_MATROSKA_IDS = {
    *(0x1A45DFA3, _SEGMENT, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1941A469, 0x1043A770, 0x1254C367, _CUES),
    *(_CLUSTER, 0xE7, 0x5854, 0xA7, 0xAB, _SIMPLE_BLOCK, 0xA0, 0xEC, 0xBF),
}
_FOUR_LETTERS = re.compile(rb"[ -~]{4}")


def first_break(path: Path, stream: VideoStream) -> int | None:
    """The offset from which the file is cut off or damaged, if it is."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match stream.container.format.name.partition(",")[0]:
            case "matroska":
                return _matroska(data)
            case "avi":
                return _avi(data)
            case "mov":
                return _mp4(data, stream)
            case "mpegts":
                return _transport_stream(data)
            case "gif":
                return None if data[-64:].rstrip(b"\0\r\n").endswith(b"\0;") else len(data)
    return None


def _matroska(data: mmap.mmap) -> int | None:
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
        if id in (_SEGMENT, _CLUSTER):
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
            at, fragmented = at + size, fragmented or kind == b"moof"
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
