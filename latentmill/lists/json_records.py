"""JSON Lines, and JSON arrays."""

import json
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

from latentmill.errors import UsageError
from latentmill.limits import MAX_DEPTH
from latentmill.lists.marks import Marker
from latentmill.lists.record import Record
from latentmill.lists.text import TOO_LONG, read_lines, read_text
from latentmill.locations import Location

TOO_DEEP = f"JSON is nested over {MAX_DEPTH} deep; flatten it"
# Python's own json.dumps writes NaN for a gap in a data frame. Infinity is no gap, and stays as text.
DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else name)


def json_lines(
    path: Location, encoding: str, warn: Callable[[str], None], marker: Marker | None = None
) -> Iterator[Record]:
    for number, line in read_lines(path, encoding, growing=True, marker=marker):
        if line is None:
            yield Record(number, {}, TOO_LONG)
        elif text := line.strip():
            try:
                yield _record(number, DECODER.decode(text))
            except RecursionError:
                yield Record(number, {}, TOO_DEEP)
            except ValueError as error:
                if line.endswith("\n"):
                    why = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                    yield Record(number, {}, f"{reprlib.repr(text)} is not JSON ({why}); write one object a line")
                else:
                    warn(f"{path.name} line {number} has no end and is not JSON yet, so it is not a row")


def json_file(path: Location, encoding: str, warn: Callable[[str], None]) -> Iterator[Record]:
    """An array, or JSON Lines, which pandas and others also save as .json."""
    start = next((line for _, line in read_lines(path, encoding, growing=True) if line is None or line.strip()), "")
    if start is not None and not start.lstrip().startswith("[") and (not start or _is_record(start)):
        yield from json_lines(path, encoding, warn)
        return
    try:
        records = DECODER.decode(read_text(path, encoding))
    except RecursionError:
        raise UsageError(f"{path.name}: {TOO_DEEP}") from None
    except ValueError as error:
        raise UsageError(f"{path.name} is not JSON ({error}); mend it, or wait until it is written") from None
    if not isinstance(records, list):
        raise UsageError(
            f"{path.name} holds {reprlib.repr(records)}, not an array of records; "
            "save it as [{…}, {…}], which in pandas is orient='records'"
        )
    yield from (_record(number, values) for number, values in enumerate(records, 1))


def _is_record(line: str) -> bool:
    """One that holds nothing but tables is a whole list in another shape."""
    try:
        values = DECODER.decode(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(values, dict) and not all(isinstance(value, dict | list) for value in values.values())


def _record(number: int, values: Any) -> Record:
    if isinstance(values, dict):
        return Record(number, values)
    return Record(number, {}, f"{reprlib.repr(values)} is not a JSON object; write each record as one")
