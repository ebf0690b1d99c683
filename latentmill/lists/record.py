"""What the readers of lists give."""

from typing import Any, NamedTuple


class Record(NamedTuple):
    """As its file has it. In a JSON array or Parquet, `line` counts records."""

    line: int | None
    values: dict[str, Any]
    problem: str | None = None


class Listed(NamedTuple):
    """A record whose known fields have their own names and types. With a `problem`, it fails as it is."""

    source: str | None
    line: int | None
    folder: str
    fields: dict[str, Any]
    problem: str | None
