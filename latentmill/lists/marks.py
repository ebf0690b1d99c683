"""How far a version has read its file of JSON Lines, so that the next parses only what was appended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

import xxhash

_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Mark:
    lines: int = 0  # whole ones
    letters: int = 0
    digest: str = ""  # of those, and of all else that decides their rows
    columns: list[str] = field(default_factory=list)  # what `Columns.check_seen` has to know of them


class NotAppended(Exception):
    """The list is more than its earlier rows and some others, and has to be parsed whole."""


class Marker:
    """It hashes the very text that is parsed, since the file may grow meanwhile."""

    def __init__(self, reading: str, earlier: Mark) -> None:
        self._earlier, self._hash = earlier, xxhash.xxh3_128(reading.encode())
        self._lines, self._letters = earlier.lines, earlier.letters

    def skip(self, file: IO[str]) -> int:
        """Past the earlier mark. Gives the number of lines before it."""
        for start in range(0, self._letters, _AT_A_TIME):
            self._hash.update(file.read(min(_AT_A_TIME, self._letters - start)).encode(errors="surrogatepass"))
        if self._lines and self._hash.hexdigest() != self._earlier.digest:
            raise NotAppended
        return self._lines

    def following(self, lines: Iterable[str]) -> Iterator[str]:
        """The mark stays before a line that has no end."""
        whole = True
        for line in lines:
            if whole := whole and line[-1] == "\n":
                self._hash.update(line.encode(errors="surrogatepass"))
                self._lines += 1
                self._letters += len(line)
            yield line

    def mark(self, columns: list[str]) -> Mark:
        return Mark(self._lines, self._letters, self._hash.hexdigest(), columns)
