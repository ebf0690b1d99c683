"""CSV and TSV, as spreadsheets, pandas and people write them."""

import csv
import reprlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from latentmill.errors import UsageError
from latentmill.limits import MAX_LINE_BYTES
from latentmill.lists.columns import Columns
from latentmill.lists.json_records import DECODER
from latentmill.lists.record import Record
from latentmill.lists.text import TOO_LONG, read_lines
from latentmill.lists.videos import MEDIA_SUFFIXES
from latentmill.locations import Location

Line = tuple[int, str | None]
_HEADER_WITHIN = 50  # lines
_GAPS = {"", "null", "none", "na", "nan"}  # as SQL, Python, R and NumPy write a missing number
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class _Header:
    line: int
    names: list[str]
    delimiter: str

    @property
    def padded(self) -> bool:
        """A table that was lined up by hand. Elsewhere, a space belongs to its cell."""
        return any(name != name.strip() for name in self.names[1:])


def delimited(path: Location, encoding: str, columns: Columns) -> Iterator[Record]:
    lines = read_lines(path, encoding)
    top = list(islice(lines, _HEADER_WITHIN))
    if not (header := _find_header(top, "\t,;|" if ".tsv" in path.name.lower() else ",;\t|", columns)):
        return
    names = [name.strip() for name in _cells(top[header.line - 1][1], header.delimiter, padded=True)]
    while names and not names[-1]:
        names.pop()
    if any(name.lower().endswith(MEDIA_SUFFIXES) for name in names):
        raise UsageError(
            f"{path.name} line {header.line} is a row, with no header above it; add one such as `video,caption`"
        )
    columns.check_header(f"{path.name} line {header.line}", names)
    if twice := [name for n, name in enumerate(names) if name and name in names[:n]]:
        raise UsageError(f"{path.name} line {header.line} has two columns called {twice[0]!r}; rename one")
    fields = {found[0]: field for field, found in columns.candidates(tuple(names)).items()}
    padded, kinds = header.padded, [fields.get(name) for name in names]

    for number, cells in _split(
        chain(top[header.line :], lines), header, len(names), kinds.index("target" if "target" in kinds else "id")
    ):
        if isinstance(cells, str):
            yield Record(number, {}, cells)
        elif any(plain := [cell.strip() for cell in cells]) and plain[: len(names)] != names:
            values = {
                name: _value(field, bare if padded or not bare or field != "text" else cell, header.delimiter)
                for name, field, cell, bare in zip(names, kinds, cells, plain, strict=False)
                if name  # pandas gives its index no name
            }
            if any(plain[len(names) :]):
                remedy = f"quote those that hold a {header.delimiter!r}"
                yield Record(number, values, f"the line has {len(cells)} cells for {len(names)} columns; {remedy}")
            else:
                yield Record(number, values)


def _find_header(top: Sequence[Line], delimiters: str, columns: Columns) -> _Header | None:
    """Of the lines above the first that names a video, the one with the most known fields, or else the widest."""
    found: list[tuple[tuple[bool, int, int], _Header]] = []
    for number, line in top:
        splits = {delimiter: [c.strip() for c in _cells(line, delimiter, padded=True)] for delimiter in delimiters}
        names_a_video = any(cell.lower().endswith(MEDIA_SUFFIXES) for cells in splits.values() for cell in cells)
        if names_a_video and found:
            break
        for delimiter, cells in splits.items():
            known = columns.candidates(tuple(cells))
            if width := sum(map(bool, cells)):
                rank = any(key in known for key in columns.keys), len(known), width
                found.append((rank, _Header(number, _cells(line, delimiter, padded=False), delimiter)))
        if names_a_video:
            break
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _cells(line: str | None, delimiter: str, padded: bool) -> list[str]:
    return next(csv.reader([(line or "").rstrip("\n")], delimiter=delimiter, skipinitialspace=padded), [])


def _split(lines: Iterator[Line], header: _Header, width: int, key: int) -> Iterator[tuple[int, list[str] | str]]:
    """Each record's cells, or what is wrong with it. A stray quote costs its own line, and none after it."""
    again: deque[Line] = deque()
    taken: list[Line] = []

    def next_line() -> str | None:
        if line := again.popleft() if again else next(lines, None):
            taken.append(line)
        return line and line[1]

    def is_row(line: str | None) -> bool:
        """The rest of a sound record can have a path in that place too, but only after a quote and with fewer cells."""
        cells = (line or "").split(header.delimiter)
        has_path = len(cells) > key and cells[key].strip(' "\n').lower().endswith(MEDIA_SUFFIXES)
        return has_path and (len(cells) >= width or '"' not in "".join(cells[:key]))

    while True:
        reader = csv.reader(
            iter(next_line, None), delimiter=header.delimiter, skipinitialspace=header.padded, strict=True
        )
        with suppress(csv.Error):
            for cells in reader:
                if len(taken) > 1 and sum(is_row(line) for _, line in taken) > 1:
                    break
                yield taken[0][0], cells
                taken.clear()
        if not taken:
            return
        (number, line), *rest = taken
        again.extendleft(reversed(rest))
        taken.clear()
        if line is None:
            yield number, TOO_LONG
        elif header.delimiter == "\t" and line.count("\t") == width - 1:
            yield number, line.rstrip("\n").split("\t")  # many programs write TSV without quoting
        else:
            yield (
                number,
                f'{reprlib.repr(line.strip())} has a stray quote; quote the whole cell, and write " in it as ""',
            )


def _value(field: str | None, cell: str, delimiter: str) -> Any:
    if field in ("id", "target", "text"):
        return cell
    if field and cell.lower() in _GAPS:
        return None
    if field == "start" and delimiter == ";":  # whoever separates by semicolons keeps the comma for decimals
        return cell.replace(",", ".")
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return DECODER.decode(cell)
    return cell
