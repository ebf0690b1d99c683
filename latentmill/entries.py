"""An asset's encoded rows, as an export gets them."""

import json
import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xxhash

from latentmill.archives.names import split
from latentmill.config import NamedExport
from latentmill.encoder import Cache, Entry, Export
from latentmill.errors import LatentmillError, MachineFault, NotReady
from latentmill.files import mtime_of, size_of
from latentmill.manifest import lines, shard_name
from latentmill.rows import Row
from latentmill.status import Status
from latentmill.store import ContractFolder

_COLUMNS = ["id", "row", "member", "shapes", "bytes", "files"]
_Earlier = Callable[[str], Path | None]  # a file of the last export, by its name


class _Line(NamedTuple):
    """Where a row stands in its list or in the store is not part of it, since no export shows that."""

    id: str
    row: str
    member: str
    shapes: str
    bytes: int
    stamp: str | None  # of its target, unless that is in an archive


def _encoded_rows(stored: ContractFolder, status: Status) -> Iterator[tuple[int, _Line]]:
    """With their shards. From the manifests that the status was read from, and no later ones."""
    for shard, seen in status.checked.items():
        manifest = stored.manifest(shard, len(status.checked), [*_COLUMNS, "kind", "recheck", "retry_at", "seconds"])
        if not manifest or replace(manifest.summary, seconds=seen.seconds) != seen:  # sums of floats may differ
            raise _overtaken()
        for line in lines(manifest.table.select(_COLUMNS)):
            if line["member"]:
                line["shapes"] = json.dumps(dict(line["shapes"]), sort_keys=True)
                first = line.pop("files")[:1]
                stamp = next((file["stamp"] for file in first if not split(file["path"])[1]), None)
                yield shard, _Line(**line, stamp=stamp)


def rows_number(stored: ContractFolder, status: Status) -> int:
    """It stands for the rows and their members, in whatever order and shards they come."""
    return sum(_number(line) for _, line in _encoded_rows(stored, status))


def _number(line: _Line) -> int:
    return xxhash.xxh3_128_intdigest("\0".join(map(str, line[:-1])).encode())


def in_order(
    stored: ContractFolder,
    status: Status,
    named: NamedExport,
    path: Path,
    earlier: _Earlier = lambda _: None,
    expected: int | None = None,
) -> Generator[Entry, None, None]:
    """Sorted on disk, so that memory follows a shard and not the set. `expected` is an earlier `rows_number`."""
    try:
        with closing(sqlite3.connect(path)) as index:
            index.execute("pragma journal_mode = off")
            index.execute("create table rows (name, shard, id unique, row, member, shapes, bytes, stamp)")
            index.execute("create index names on rows (name)")
            found = 0
            for shard, line in _encoded_rows(stored, status):
                _insert(index, stored, named.export, shard_name(shard, len(status.checked)), line)
                found += _number(line)
            if expected not in (None, found):
                raise _overtaken()
            index.execute("create table sizes (member primary key, size) without rowid")
            index.executemany("insert into sizes values (?, ?)", stored.sizes())
            twin = "exists (select 1 from rows as other where other.name = rows.name and other.id != rows.id)"
            query = f"select *, {twin} from rows left join sizes using (member) order by id"
            for _, _, *values, size, shares_name in index.execute(query):
                yield _entry(stored, _Line(*values), size, bool(shares_name), earlier)
    except sqlite3.DatabaseError as error:
        raise MachineFault(f"sorting the rows in {path.parent} failed ({error}); export again") from None


def _entry(stored: ContractFolder, line: _Line, size: int | None, shares_name: bool, earlier: _Earlier) -> Entry:
    """A format that only names or links a member never reads it, so one that is gone or cut off is caught here."""
    name, read = stored.member_name(line.member), partial(stored.member, line.member, line.bytes, line.id)
    member = name.removeprefix(f"{stored.path}/")
    if size != line.bytes:
        read()

    def bring(folder: Path) -> None:
        """A link to the store's file, else to the last export's copy of it, else a new copy. Rows can share one."""
        (path := folder / member).parent.mkdir(parents=True, exist_ok=True)
        for source in (Path(stored.storage.locate(name)), earlier(member)):
            with suppress(OSError):  # as it is for an address
                if source:
                    return path.hardlink_to(source)
        if not path.exists():
            data = read().data
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(data)

    mtime = mtime_of(line.stamp or "")
    on_disk = (size_of(line.stamp), mtime) if line.stamp and mtime else None
    return Entry(Row(json.loads(line.row)), json.loads(line.shapes), member, read, bring, on_disk, shares_name)


def _insert(index: sqlite3.Connection, stored: ContractFolder, format: Export | Cache, shard: str, line: _Line) -> None:
    """One id twice is an error, and so are two rows with one name in a format that has a remedy for that."""
    for [other] in index.execute("select shard from rows where id = ?", [line.id]):
        raise LatentmillError(
            f"row {line.id!r} is in shard {other} and again in {shard} of {stored.address}; "
            f"`latentmill run {stored.target}` writes their manifests again from the list"
        )
    name, clash = format.name(Row(json.loads(line.row))), getattr(format, "clash", None)
    for [twin] in index.execute("select id from rows where name = ? limit 1", [name]) if clash else ():
        raise LatentmillError(
            f"rows {min(line.id, twin)!r} and {max(line.id, twin)!r} would both be exported as {name!r}; {clash}"
        )
    index.execute("insert into rows values (?, ?, ?, ?, ?, ?, ?, ?)", (name, shard, *line))


def _overtaken() -> NotReady:
    return NotReady(
        "a run changed the asset during the export, so nothing was replaced; export again when it has ended"
    )
