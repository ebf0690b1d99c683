"""Reading one version of an object, by ranges. If it is replaced meanwhile, that is a `FileNotFoundError`."""

import errno
import io
from collections.abc import Iterator
from typing import Any

from latentmill.ahead import ahead
from latentmill.files import size_of
from latentmill.s3.client import Refused, request, split

PIECE = 8 << 20
_FIRST_READ = 64 << 10
_STREAMS = 8


def pieces(address: str, stamp: str) -> Iterator[bytes]:
    """The whole of it in order, on several connections."""
    return ahead(lambda start: _read(address, stamp, start, PIECE), range(0, size_of(stamp), PIECE), _STREAMS)


class Reader(io.RawIOBase):
    """A file that can seek. It asks for little after a jump, and for more the longer it is read in order."""

    def __init__(self, address: str, stamp: str) -> None:
        self._address, self._stamp, self._size = address, stamp, size_of(stamp)
        self._position = self._start = self._jumped_to = 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= (at := self._position - self._start) < len(self._held):
            if at != len(self._held):
                self._jumped_to = self._position
            length = min(2 * PIECE, max(_FIRST_READ, len(buffer), (self._position - self._jumped_to) // 4))
            self._held = memoryview(_read(self._address, self._stamp, self._position, length))
            self._start, at = self._position, 0
        data = self._held[at : at + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _read(address: str, stamp: str, start: int, length: int) -> bytes:
    (bucket, key), etag = split(address), f'"{stamp.partition(":")[2]}"'
    try:
        answer = request("get_object", bucket, Key=key, IfMatch=etag, Range=f"bytes={start}-{start + length - 1}")
    except Refused as error:
        if error.code == "InvalidObjectState":
            raise FileNotFoundError(errno.ENOENT, "it is archived, and must be restored", address) from None
        if error.code != "InvalidRange":
            raise
        answer = None
    if not answer or answer["ETag"] != etag:
        raise FileNotFoundError(errno.ENOENT, "it was replaced or deleted meanwhile", address)
    return bytes(answer["Body"])
