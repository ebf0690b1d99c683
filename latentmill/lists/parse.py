"""From a list's records to its rows, as one Arrow table for each shard."""

import json
import posixpath
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.lists.sources import Record
from latentmill.manifest import LISTED, lines
from latentmill.rows import read_fields, shard_of

# A row with a `problem` fails as it is, without a look at its media.
SCHEMA = LISTED.append(pa.field("problem", pa.string()))
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def parse(records: Iterable[Record], shards: int, pixel_aspect: str, root: Path) -> list[pa.Table]:
    tables, owners = [SCHEMA.empty_table()], []
    rows = map(_row, records)
    while batch := list(islice(rows, 65536)):
        ids, numbers, texts, problems = zip(*batch, strict=True)
        tables.append(pa.table([ids, numbers, texts, [pixel_aspect] * len(batch), problems], schema=SCHEMA))
        owners += [shard_of(id or f"line {line}", shards) for id, line in zip(ids, numbers, strict=True)]
    table = pa.concat_tables(tables).combine_chunks()
    owner = np.array(owners, np.int64)
    groups = np.split(np.argsort(owner, kind="stable"), np.bincount(owner, minlength=shards).cumsum()[:-1])
    return [_settle_duplicates(table.take(group), root) for group in groups]


def _row(record: Record) -> tuple[str | None, int | None, str, str | None]:
    fields, problem = read_fields(record.values)
    try:
        text = _to_json(fields)
        if "\\ud" in text:  # a caption cut in mid-emoji is not Unicode, and pandas and tokenizers refuse it
            units = json.dumps(fields, ensure_ascii=False).encode("utf-16", "surrogatepass")
            text = _to_json(json.loads(units.decode("utf-16", "replace")))
    except (ValueError, RecursionError):
        text, problem = "{}", problem or "the row has a number too large or a value too deep for JSON; correct it"
    return fields.get("id"), record.line, text, record.problem or problem


def _settle_duplicates(table: pa.Table, root: Path) -> pa.Table:
    """Rows with one id count once if they are the same, and all fail if they differ."""
    counts = pc.value_counts(table["id"].drop_null())
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(repeated):
        return table
    shared = pc.is_in(table["id"], repeated)
    groups: dict[str, list[dict[str, object]]] = {}
    for row in lines(table.filter(shared)):
        groups.setdefault(row["id"], []).append(row)
    kept = []
    for rows in groups.values():
        if len({(_resolved(str(row["row"]), root), row["problem"]) for row in rows}) == 1:
            kept.append(rows[0])
            continue
        where = ", ".join(str(row["line"]) for row in rows[:10]) + (", …" if len(rows) > 10 else "")
        problem = f"lines {where} share this id but differ; give each its own 'id', or keep one"
        kept += [row | {"problem": problem} for row in rows]
    return pa.concat_tables([table.filter(pc.invert(shared)), pa.Table.from_pylist(kept, SCHEMA)]).sort_by("line")


def _resolved(text: str, root: Path) -> str:
    fields = json.loads(text)
    return json.dumps(fields | {"target": posixpath.normpath(root / fields.get("target", ""))}, sort_keys=True)
