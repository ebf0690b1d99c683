"""A manifest: the truth about one shard, as a Parquet table with a line for each row of the list."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from latentmill.files import File
from latentmill.masks import among
from latentmill.rows import Row
from latentmill.tables import open_parquet, parquet_bytes

# Each row as listed. `id` is null for a line that could not be read, `source` (the file that lists
# the row) in a folder, and `line` in a folder or an archive.
LISTED = pa.schema(
    {
        "id": pa.string(),
        "source": pa.string(),
        "line": pa.int64(),
        "row": pa.large_string(),
        "folder": pa.string(),
        "pixel_aspect": pa.string(),
    }
)
# What came of it. A row is done if it has a `member`, failed if it has a `kind`, and else pending.
# With `recheck`, its file was touched but kept its size: it is still served, but pending until it is hashed again.
OUTCOME = pa.schema(
    {
        "member": pa.string(),
        "recheck": pa.bool_(),
        "kind": pa.string(),
        "message": pa.string(),
        "attempts": pa.int32(),
        "retry_at": pa.timestamp("us", "UTC"),
        "files": pa.list_(pa.struct({"path": pa.string(), "stamp": pa.string(), "sha256": pa.string()})),
        "parts": pa.map_(pa.string(), pa.string()),
        "shapes": pa.map_(pa.string(), pa.list_(pa.int64())),
        "bytes": pa.int64(),
        "seconds": pa.float64(),
    }
)
SCHEMA = pa.schema([*LISTED, *OUTCOME])


@dataclass(frozen=True)
class Outcome:
    """One line of a manifest, less the row itself.

    `parts` and what follows it describe the row's last member. They outlive `member`, so that a
    row that turns out to be unchanged is done again without reading it.
    """

    member: str | None = None
    recheck: bool = False
    kind: str | None = None
    message: str | None = None
    attempts: int | None = None
    retry_at: datetime | None = None
    files: Sequence[File] = ()
    parts: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, list[int]] = field(default_factory=dict)
    bytes: int | None = None
    seconds: float | None = None  # on the device

    @classmethod
    def of(cls, line: Mapping[str, Any]) -> "Outcome":
        values = {name: line[name] for name in OUTCOME.names}
        values |= {name: dict(line[name] or ()) for name in ("parts", "shapes")}
        values["files"] = [File(**file) for file in line["files"] or ()]
        return cls(**values)


@dataclass(frozen=True)
class Failure:
    id: str | None
    source: str | None
    line: int | None
    kind: str
    message: str
    retry_at: datetime | None

    def order(self) -> tuple[str, int, str]:
        return self.source or "", self.line or 0, self.id or ""


@dataclass(frozen=True)
class Summary:
    """What a manifest's footer says of it."""

    begun: str  # when its contract and shard count were last begun
    list_number: int
    list_digest: str  # of this shard's rows
    root: str  # a digest of where their relative paths started
    rows: int
    done: int
    failed: int
    bytes: int
    timed_rows: int
    seconds: float
    next_retry: float | None  # the earliest `retry_at`, in seconds since 1970

    @property
    def pending(self) -> int:
        return self.rows - self.done - self.failed

    @classmethod
    def from_bytes(cls, data: bytes) -> "Summary":  # type: ignore[valid-type]
        """The footer is enough."""
        return cls(**json.loads(pq.read_schema(pa.BufferReader(data)).metadata[b"latentmill"]))


@dataclass(frozen=True)
class Manifest:
    table: pa.Table
    begun: str
    list_number: int
    list_digest: str
    root: str

    @classmethod
    def from_bytes(cls, data: bytes, columns: Sequence[str] | None = None) -> "Manifest":
        summary, table = Summary.from_bytes(data), open_parquet(data).read(columns)
        return cls(table, summary.begun, summary.list_number, summary.list_digest, summary.root)

    def to_bytes(self) -> bytes:
        return parquet_bytes(self.table.replace_schema_metadata({"latentmill": json.dumps(asdict(self.summary))}))

    @cached_property
    def summary(self) -> Summary:
        confirmed = pc.and_not(self.table["member"].is_valid(), self.table["recheck"])
        done = self.table.select(["bytes", "seconds"]).filter(confirmed)
        next_retry = pc.min(self.table["retry_at"].cast(pa.int64())).as_py()
        return Summary(
            self.begun,
            self.list_number,
            self.list_digest,
            self.root,
            rows=len(self.table),
            done=len(done),
            failed=pc.count(self.table["kind"]).as_py(),
            bytes=pc.sum(done["bytes"], min_count=0).as_py(),
            timed_rows=pc.count(done["seconds"]).as_py(),
            seconds=pc.sum(done["seconds"], min_count=0).as_py(),
            next_retry=next_retry and next_retry / 1e6,
        )

    def listed(self) -> pa.Table:
        """Its rows as the list had them. A failure without a time for its retry is the list's own."""
        problem = pc.if_else(self.table["retry_at"].is_null(), self.table["message"], None)
        return self.table.select(LISTED.names).append_column("problem", problem)

    def stamps(self) -> set[str]:
        """Of all its rows' files."""
        return set(pc.struct_field(pc.list_flatten(self.table["files"]), "stamp").drop_null().to_pylist())

    def failures(self) -> Iterator[Failure]:
        failed = self.table.select(list(Failure.__annotations__)).filter(self.table["kind"].is_valid())
        return (Failure(**line) for line in lines(failed))

    def without(self, keys: Sequence[str]) -> "Manifest":
        """With the rows of these members pending."""
        member = pc.if_else(among(self.table["member"], keys), None, self.table["member"])
        return replace(self, table=self.table.set_column(SCHEMA.get_field_index("member"), "member", member))

    def with_outcomes(self, outcomes: Mapping[int, Outcome]) -> "Manifest":
        """This manifest with new outcomes at the given positions."""
        if not outcomes:
            return self
        plain = [vars(outcome) | {"files": list(map(vars, outcome.files))} for outcome in outcomes.values()]
        new = pa.Table.from_pylist(plain, OUTCOME)
        order = np.arange(len(self.table))
        order[list(outcomes)] = len(self.table) + np.arange(len(new))
        merged = pa.concat_tables([self.table.select(OUTCOME.names), new]).take(order)
        table = pa.table(self.table.select(LISTED.names).columns + merged.columns, schema=SCHEMA)
        return replace(self, table=table)


def lines(table: pa.Table) -> Iterator[dict[str, Any]]:
    """A table's lines as Python objects, made a few at a time."""
    for batch in table.to_batches(1024):
        yield from batch.to_pylist()


def listed_row(line: Mapping[str, Any]) -> Row:
    return Row(json.loads(line["row"]), line["pixel_aspect"], line["folder"])


def shard_name(shard: int, shards: int) -> str:
    width = max(3, len(str(shards)))
    return f"{shard:0{width}}-of-{shards:0{width}}"
