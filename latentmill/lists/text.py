"""A text file's lines, whether or not it is gzipped, in memory that follows the longest line."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from latentmill.errors import UsageError
from latentmill.limits import MAX_LINE_BYTES
from latentmill.lists.marks import Marker
from latentmill.locations import Location

TOO_LONG = f"the line is over {MAX_LINE_BYTES >> 20} MiB; write one record a line, and keep big values in files"
_UNDECODED = re.compile("[\udc80-\udcff]")
_HALF_A_LETTER = re.compile("[\udcc2-\udcf4][\udc80-\udcbf]{0,2}\\Z")


def read_lines(
    path: Location, encoding: str, growing: bool = False, marker: Marker | None = None
) -> Iterator[tuple[int, str | None]]:
    """Each line with its number and a plain line end, or None for one past the limit.

    A file that is still growing may end in mid-character.
    """
    with _opened(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_LINE_BYTES + 1), "")
        for number, line in (
            enumerate(marker.following(lines), marker.skip(file) + 1) if marker else enumerate(lines, 1)
        ):
            if not line.isascii():
                line = _checked(_HALF_A_LETTER.sub("", line) if growing else line, number, path, encoding)
            if len(line) > MAX_LINE_BYTES // 4 and len(line.rstrip("\n").encode()) > MAX_LINE_BYTES:
                while line and not line.endswith("\n"):
                    line = file.readline(1 << 20)
                yield number, None
            else:
                yield number, line


def read_text(path: Location, encoding: str, limit: int = -1) -> str:
    with _opened(path, encoding) as file:
        return _checked(file.read(limit), 1, path, encoding)


def not_text(line: int, name: str, encoding: str) -> str:
    remedy = "save it as UTF-8, or name its encoding in the set's `encoding` (Excel writes cp1252 or utf-16)"
    return f"line {line} of {name!r} is not {encoding} text; {remedy}"


def _checked(text: str, first_line: int, path: Location, encoding: str) -> str:
    if found := _UNDECODED.search(text):
        raise UsageError(not_text(first_line + text.count("\n", 0, found.start()), path.name, encoding))
    return text.lstrip("\ufeff")  # files that were joined with `cat` have a byte order mark wherever one began


@contextmanager
def _opened(path: Location, encoding: str) -> Iterator[IO[str]]:
    try:
        with path.open() as stored:
            unpacked = gzip.GzipFile(fileobj=stored) if path.name.lower().endswith(".gz") else stored
            with io.TextIOWrapper(cast(IO[bytes], unpacked), encoding, "surrogateescape") as file:
                yield file
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} cannot be unpacked ({error}); wait until it is written, or copy it again") from None
    except UnicodeError:
        raise UsageError(not_text(1, path.name, encoding)) from None
