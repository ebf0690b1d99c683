"""From a list's rows to one Arrow table for each shard."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.archives.names import compressed_tar
from latentmill.limits import MAX_DEPTH, MAX_LINE_BYTES
from latentmill.lists.json_records import TOO_DEEP
from latentmill.lists.marks import NotAppended
from latentmill.lists.record import Listed
from latentmill.locations import Location
from latentmill.manifest import LISTED, lines
from latentmill.rows import Row, is_absolute, place, shard_of

# A row with a `problem` fails as it is, without a look at its media.
SCHEMA = LISTED.append(pa.field("problem", pa.string()))
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def parse(rows: Iterable[Listed], shards: int, pixel_aspect: str, root: Location) -> list[pa.Table]:
    tables, owners, remaining = [SCHEMA.empty_table()], [], iter(rows)
    while batch := list(islice(remaining, 4096)):
        sources, numbers, folders, fields, _ = zip(*batch, strict=True)
        texts, problems = zip(*map(_as_json, batch), strict=True)
        ids = [values.get("id") for values in fields]
        tables.append(
            pa.table([ids, sources, numbers, texts, folders, [pixel_aspect] * len(batch), problems], schema=SCHEMA)
        )
        owners += [shard_of(_owner(row), shards) for row in batch]
    table, kept = _settle_duplicates(pa.concat_tables(tables).combine_chunks(), root)
    owner = np.array(owners, np.int64)[kept]
    groups = np.split(kept[np.argsort(owner, kind="stable")], np.bincount(owner, minlength=shards).cumsum()[:-1])
    return [table.take(group) for group in groups]


def extend(earlier: list[pa.Table], lines_kept: int, added: list[pa.Table]) -> list[pa.Table]:
    """Each shard's rows from the first lines of a file, and then those that were parsed from the rest."""
    kept = [table.slice(0, pc.sum(pc.less_equal(table["line"], lines_kept), min_count=0).as_py()) for table in earlier]
    rest = pa.concat_tables([*added, *(table.slice(len(start)) for table, start in zip(earlier, kept, strict=True))])
    if pc.any(pc.is_in(pa.concat_tables(kept)["id"], rest["id"].combine_chunks(), skip_nulls=True)).as_py():
        raise NotAppended  # rows that share an id are settled together
    return list(map(pa.concat_tables, zip(kept, added, strict=True)))


def _owner(row: Listed) -> str:
    """The members of a compressed tar share a shard, so that one machine reads it."""
    return compressed_tar(row.fields.get("target", "")) or row.fields.get("id") or place(row.source, row.line)


def _as_json(row: Listed) -> tuple[str, str | None]:
    try:
        text = _to_json(row.fields)
    except RecursionError:
        return "{}", row.problem or TOO_DEEP
    except ValueError:
        return "{}", row.problem or "the row has a number too large for JSON; correct it"
    if (
        len(text) > MAX_LINE_BYTES
        and len(json.dumps(row.fields, ensure_ascii=False).encode(errors="replace")) > MAX_LINE_BYTES
    ):
        return "{}", row.problem or f"the record is over {MAX_LINE_BYTES >> 20} MiB; keep big values in files"
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(row.fields):
        return "{}", row.problem or TOO_DEEP
    if "\\ud" in text:  # a caption cut in mid-emoji is not Unicode, and pandas and tokenizers refuse it
        units = json.dumps(row.fields, ensure_ascii=False).encode("utf-16", "surrogatepass")
        text = _to_json(json.loads(units.decode("utf-16", "replace")))
    return text, row.problem


def _too_deep(fields: dict[str, Any]) -> bool:
    level: list[Any] = [fields]
    for _ in range(MAX_DEPTH):
        inner = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        level = [value for value in inner if isinstance(value, dict | list)]
    return bool(level)


def _settle_duplicates(table: pa.Table, root: Location) -> tuple[pa.Table, np.ndarray]:
    """Rows with one id count once if they are the same, and all fail if they differ. Also gives those to keep."""
    counts, kept = pc.value_counts(table["id"].drop_null()), np.ones(len(table), bool)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    shared = np.flatnonzero(np.asarray(pc.is_in(table["id"], repeated)))
    groups: dict[str, dict[int, dict[str, Any]]] = {}
    for position, row in zip(shared.tolist(), lines(table.take(shared)), strict=True):
        groups.setdefault(row["id"], {})[position] = row
    problems = table["problem"].to_pylist()
    for group in groups.values():
        versions = {(row["row"], row["folder"], row["problem"]) for row in group.values()}
        if len(versions) == 1 or len({(_resolved(text, root, folder), why) for text, folder, why in versions}) == 1:
            kept[list(group)[1:]] = False
            continue
        rows = list(group.values())
        remedy = "give each its own 'id'" if any(row["line"] for row in rows) else "give each archive its own name"
        problem = f"{_places(rows)} share this id but differ; {remedy}, or keep one"
        for position in group:
            problems[position] = problem
    return table.set_column(len(LISTED), "problem", pa.array(problems, pa.string())), np.flatnonzero(kept)


def _resolved(text: str, root: Location, folder: str) -> str:
    row = Row(json.loads(text), folder=folder)
    path = row.from_root(row.fields.get("target", ""))
    target = Location.of(path) if is_absolute(path) else root / path
    return json.dumps({**row.fields, "target": target.real().address}, sort_keys=True)


def _places(rows: list[dict[str, Any]]) -> str:
    more = ", …" if len(rows) > 10 else ""
    if len({row["source"] for row in rows}) == 1:
        return f"lines {', '.join(str(row['line']) for row in rows[:10])}{more}"
    return ", ".join(place(row["source"], row["line"]) or "a folder" for row in rows[:10]) + more
