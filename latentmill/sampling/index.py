"""The rows that `CanonicalSampler` plans over."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latentmill.errors import UsageError
from latentmill.lists.text import TOO_LONG, read_lines
from latentmill.locations import Location
from latentmill.sampling.numbers import whole


@dataclass(frozen=True)
class IndexRow:
    sample_id: str
    key: str
    shard: str
    ordinal: int
    epoch_repeats: int = 1
    values: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "epoch_repeats", whole(f"epoch_repeats of {self.sample_id!r}", self.epoch_repeats, 1))


def read_index(path: str | Path) -> list[IndexRow]:
    """From JSON Lines in UTF-8, gzipped or not."""
    rows, seen = list[IndexRow](), dict[str, int]()
    try:
        for number, line in read_lines(Location.of(str(path)), "utf-8"):
            if line is None or line.strip():
                try:
                    rows.append(row := _row(line, len(rows)))
                    if (first := seen.setdefault(row.sample_id, number)) != number:
                        raise ValueError(f"sample_id {row.sample_id!r} is on line {first} too; keep one")
                except ValueError as error:
                    raise ValueError(f"{path} line {number}: {error}") from None
    except UsageError as error:
        raise ValueError(str(error).partition(", or name its encoding")[0]) from None
    return rows


def _row(line: str | None, ordinal: int) -> IndexRow:
    if line is None:
        raise ValueError(TOO_LONG)
    try:
        values = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg} at column {error.colno}); write one object a line") from None
    if not isinstance(values, dict):
        raise ValueError("it is not a JSON object; write one a line")
    for name in (names := ("sample_id", "key", "shard")):
        if values.get(name) in (None, ""):
            raise ValueError(f"it has no {name!r}; each row needs {', '.join(names)}")
    repeats = 1 if values.get("epoch_repeats") is None else values["epoch_repeats"]
    return IndexRow(str(values["sample_id"]), str(values["key"]), str(values["shard"]), ordinal, repeats, values)
