"""From a record's values to a row's fields: their names, their types, and what may be wrong with them."""

import json
import math
import re
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from latentmill.errors import BadRow
from latentmill.limits import MAX_ID_BYTES
from latentmill.lists.columns import Columns, rivals

_GROUPED = re.compile(r"\s*[1-9]\d{0,2}([.,])\d{3}\s*")


def read_fields(record: Mapping[str, Any], columns: Columns) -> tuple[dict[str, Any], str | None]:
    """A record's fields under their own names and types, and what is wrong with it, if anything.

    A bad record keeps its id wherever that much can be read, so that its failure can name it.
    """
    columns.seen.update(record)
    carried = {name: value for name, value in record.items() if value is not None and value != ""}
    fields, problems, given = {}, [], columns.candidates(tuple(carried))
    for name, candidates in given.items():
        try:
            if candidates[1:]:
                raise BadRow(rivals(name, candidates))
            fields[name] = _READERS[name](name, record[candidates[0]])
        except BadRow as error:
            problems.append(str(error))
        for column in candidates:
            carried.pop(column, None)
    if given.get("target") == ["video_name"] and "/" in fields.get("target", ""):
        carried["video_name"] = fields["target"]  # the matched cache goes by it, and else by the file's name alone
    # What is left under a field's name was displaced by `columns`.
    fields |= {f"original_{name}" if name in _READERS else name: value for name, value in carried.items()}
    if not any(key in fields for key in columns.keys):
        empty = [name for key in columns.keys for name in columns.candidates(tuple(record)).get(key, ())]
        problems.append(
            f"the record has no {columns.keys[0]}, as {empty[0]!r} is empty; fill it in"
            if empty
            else f"the record {columns.no_key(record)}"
        )
    elif "id" not in given:
        fields = {"id": fields["target"]} | fields
    if len(fields.get("id", "").encode()) > MAX_ID_BYTES:
        problems.append(f"the id {reprlib.repr(fields.pop('id'))} is over {MAX_ID_BYTES} bytes; give a shorter 'id'")
    if "end_frame" in fields and fields["end_frame"] <= fields.get("start_frame", 0):
        problems.append(f"end_frame {fields['end_frame']} keeps no frame; it is the first frame after the stretch")
    return fields, problems[0] if problems else None


def _text(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | list | dict):
        raise BadRow(f"{name} is {reprlib.repr(value)}; it must be text")
    # pandas writes 7.0 for 7 in any column that has a gap.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _name(name: str, value: Any) -> str:
    text = _text(name, value)
    if not text.isprintable() and any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in text):
        raise BadRow(f"{name} {reprlib.repr(text)} has a NUL or bytes that are not UTF-8; rename it")
    return text


def _number(name: str, value: Any, grouping: str = ",") -> float:
    if isinstance(value, str) and (match := _GROUPED.fullmatch(value)) and match[1] in grouping:
        fraction, thousands = float(value.replace(",", ".")), value.replace(match[1], "").strip()
        raise BadRow(f"{name} is {value!r}, which could be {fraction:g} or {thousands}; write it as one of those")
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise BadRow(f"{name} is {reprlib.repr(value)}; it must be a number, 0 or more")
    return number


def _whole(name: str, value: Any) -> int:
    number = _number(name, value, grouping=".,")
    if not number.is_integer():
        raise BadRow(f"{name} is {value!r}; it must be a whole number")
    return int(number)


def from_cell(value: Any) -> Any:
    """A list or a number that is text, as in a CSV file or a list converted from one."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _crop(name: str, value: Any) -> list[int]:
    value = from_cell(value)
    if isinstance(value, list) and len(value) == 4:
        x0, x1, y0, y1 = (_whole(f"a side of crop {reprlib.repr(value)}", side) for side in value)
        if x0 < x1 and y0 < y1:
            return [x0, x1, y0, y1]
    raise BadRow(f"{name} is {reprlib.repr(value)}; it must be [x0, x1, y0, y1], with x0 < x1 and y0 < y1")


_READERS: dict[str, Callable[[str, Any], Any]] = {
    "id": _name,
    "target": _name,
    "text": _text,
    "start": _number,
    "start_frame": _whole,
    "end_frame": _whole,
    "crop": _crop,
}
