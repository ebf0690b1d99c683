"""Whether a file is shorter than its own structure says. Demuxers just stop there, without an error."""

import os
from pathlib import Path
from typing import BinaryIO

from av.video.stream import VideoStream

_MATROSKA = b"\x1a\x45\xdf\xa3"


def is_cut_off(path: Path, stream: VideoStream) -> bool:
    with path.open("rb") as file:
        size, magic = os.fstat(file.fileno()).st_size, file.read(4)
        if magic == _MATROSKA:
            file.seek(_ebml_size(file) + 4, os.SEEK_CUR)  # past the header and the segment's id
            return _ebml_size(file) + file.tell() > size
        if magic == b"RIFF":
            return size < int.from_bytes(file.read(4), "little") < 0xFFFFFFFF
        if magic == b"GIF8":
            file.seek(max(0, size - 64))
            return not file.read().rstrip(b"\0\r\n").endswith(b"\0;")
    entries = stream.index_entries
    return len(entries) > 0 and entries[len(entries) - 1].pos + entries[len(entries) - 1].size > size


def _ebml_size(file: BinaryIO) -> int:
    """An element's size, or 0 where a live recording left it unknown."""
    first = file.read(1) or b"\x80"
    length = 9 - first[0].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(first + file.read(length - 1)) & unknown
    return 0 if size == unknown else size
