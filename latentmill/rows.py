"""A row: one record of a list, with the fields that every encoder knows under their own names."""

import hashlib
import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from latentmill.errors import BadRow

MAX_ID_BYTES = 1024
ALIASES = {
    "id": ("sample_id",),
    "target": ("video", "video_path", "video_name", "mp4", "path", "file"),
    "text": ("caption", "prompt"),
    "start": (),
    "start_frame": (),
    "end_frame": (),
    "crop": (),
}


@dataclass(frozen=True)
class Row:
    fields: Mapping[str, Any]
    pixel_aspect: str = "apply"

    @property
    def id(self) -> str:
        return str(self.fields["id"])

    @property
    def target(self) -> str:
        return str(self.fields["target"])

    @property
    def stretch(self) -> dict[str, Any]:
        """The fields that choose frames and pixels, less those that have no effect."""
        start = "start_frame" if "start_frame" in self.fields else "start"
        return {name: self.fields[name] for name in (start, "end_frame", "crop") if self.fields.get(name)}


def shard_of(id: str, shards: int) -> int:
    """A row's shard depends on its id alone, so a growing list moves no row."""
    return int.from_bytes(hashlib.sha1(id.encode()).digest()[:4]) % shards


def read_fields(record: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
    """A record's fields under their own names and types, and what is wrong with it, if anything.

    A bad record keeps its id wherever that much can be read, so that its failure can name it.
    """
    fields = {name: value for name, value in record.items() if value is not None and value != ""}
    problems, given = [], _candidates(tuple(fields))
    for name, candidates in given.items():
        value, *rivals = map(fields.pop, candidates)
        try:
            if rivals:
                raise BadRow(f"{' and '.join(map(repr, candidates))} could each be the {name}; name one {name!r}")
            fields[name] = _READERS[name](name, value)
        except BadRow as error:
            problems.append(str(error))
    if "target" not in fields:
        problems.append(f"the row has no target, only {reprlib.repr(list(record))}; give the video's path as 'target'")
    elif "id" not in given:
        fields["id"] = fields["target"]
    if len(fields.get("id", "").encode()) > MAX_ID_BYTES:
        problems.append(f"the id {reprlib.repr(fields.pop('id'))} is over {MAX_ID_BYTES} bytes; give a shorter 'id'")
    if "end_frame" in fields and fields["end_frame"] <= fields.get("start_frame", 0):
        problems.append(f"end_frame {fields['end_frame']} keeps no frame; it is the first frame after the stretch")
    return fields, problems[0] if problems else None


@lru_cache(maxsize=256)
def _candidates(columns: tuple[str, ...]) -> Mapping[str, list[str]]:
    """For each known field, the columns that could be it: its own name wins over its aliases."""

    def called(*names: str) -> list[str]:
        return [column for column in columns if column.strip().lower() in names]

    return {name: found for name, aliases in ALIASES.items() if (found := called(name) or called(*aliases))}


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


def _number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise BadRow(f"{name} is {reprlib.repr(value)}; it must be a number, 0 or more")
    return number


def _whole(name: str, value: Any) -> int:
    number = _number(name, value)
    if not number.is_integer():
        raise BadRow(f"{name} is {value!r}; it must be a whole number")
    return int(number)


def _crop(name: str, value: Any) -> list[int]:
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
