"""Parquet, with its values as JSON would have them."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from latentmill.errors import UsageError
from latentmill.lists.columns import Columns
from latentmill.lists.record import Record
from latentmill.locations import Location

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def parquet(path: Location, columns: Columns, warn: Callable[[str], None]) -> Iterator[Record]:
    try:
        with path.open() as stored, pq.ParquetFile(stored, pre_buffer=False) as file:
            columns.check_header(path.name, file.schema_arrow.names)
            known = {name for found in columns.candidates(tuple(file.schema_arrow.names)).values() for name in found}
            names, number = [], 0
            for column in file.schema_arrow:
                if column.type in _BINARY and column.name not in known:
                    warn(f"{path.name}: left out the column {column.name!r}, as it holds bytes")
                elif not column.name.startswith("__index_level_"):  # pandas' own
                    names.append(column.name)
            for batch in file.iter_batches(8192, columns=names, use_threads=False):
                for values in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield Record(number, dict(zip(batch.schema.names, values, strict=True)))
    except (ValueError, OverflowError, pa.ArrowException, OSError) as error:
        raise UsageError(
            f"{path} cannot be read as Parquet ({error}); wait until it is written, or save it again"
        ) from None


def _values(column: pa.Array) -> list[Any]:
    if column.type == pa.float32():  # so that 0.35 does not become 0.3499999940395355
        column = column.cast(pa.string()).cast(pa.float64())
    values: list[Any] = column.to_pylist()
    return values if column.type in (pa.string(), pa.large_string(), pa.int64()) else list(map(_plain, values))


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case float():
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        case bytes():
            return value.decode(errors="surrogateescape")
        case list() | tuple():
            return list(map(_plain, value))
        case dict():
            return {name: _plain(inner) for name, inner in value.items()}
    return str(value)
