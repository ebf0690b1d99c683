"""Exporting an asset, in any format: whether it may be, whether it need be, and its rows in order."""

import json
import sqlite3
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xxhash

from latentmill.additions import adding_to
from latentmill.archives.names import split
from latentmill.config import Asset, NamedExport
from latentmill.digest import digest
from latentmill.encoder import Cache, Entry, Export
from latentmill.errors import LatentmillError, MachineFault, NotReady, UsageError
from latentmill.files import mtime_of, size_of
from latentmill.in_place import in_place
from latentmill.locations import Location
from latentmill.manifest import lines
from latentmill.progress import Progress
from latentmill.publish import publishing
from latentmill.rows import Row
from latentmill.scratch import Scratch
from latentmill.status import Status, read_status
from latentmill.store import ContractFolder, Store
from latentmill.weights import download


@dataclass(frozen=True)
class Exported:
    folder: str
    contract: str
    rows: int
    failed: int  # rows of the list that it lacks
    written: bool  # False if it was up to date
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by id


def export(store: Store, asset: Asset, named: NamedExport, progress: Progress) -> Exported:
    stored, _ = _finished(store, asset)  # so that a refusal leaves nothing behind
    recipe, to, home = named.export.recipe(), named.export.folder, Location.of(store.storage.locate("")).real()
    if to and to.resolve().is_relative_to(home.address):
        raise UsageError(f"{to} lies inside the store; choose another `to`")
    if isinstance(named.export, Cache):
        return _add(store, asset, named, named.export, f"{asset} in {home}", progress)
    terms = [asset.set, named.format, recipe.version, [file.sha256 for file in recipe.weights], recipe.settings]
    own = store.set(asset.set).asset(asset.encoder.name)
    with publishing(to, f"{asset} in {home}") if to else in_place(own, stored, progress) as folder:
        stored, status = _finished(store, asset)
        rows = sum(map(_number, _encoded_rows(stored, status)))
        if written := folder.fingerprint() != (fingerprint := digest([terms, rows])):
            download(recipe.weights, progress)
            with (
                folder.replacing(fingerprint, stored.id) as (new, spare),
                closing(_in_order(stored, status, rows, named, spare / "rows.sqlite", folder.intact)) as entries,
            ):
                named.export.write(_shown(entries, f"{asset}/{named.format}", status.done, progress), new)
    return Exported(str(to or store.storage.locate(stored.path)), stored.id, status.done, status.failed, written)


def _add(store: Store, asset: Asset, named: NamedExport, format: Cache, owner: str, progress: Progress) -> Exported:
    stored, status = _finished(store, asset)
    rows = sum(map(_number, _encoded_rows(stored, status)))
    with (
        adding_to(format.folder, owner) as cache,
        closing(Scratch(None, 0)) as scratch,
        closing(_in_order(stored, status, rows, named, scratch.folder / "rows.sqlite", lambda _: None)) as entries,
    ):
        left_out = dict(format.add(_shown(entries, f"{asset}/{named.format}", status.done, progress), cache))
    held = status.done - len(left_out)
    return Exported(str(format.folder), stored.id, held, status.failed, bool(cache.added), left_out)


def _finished(store: Store, asset: Asset) -> tuple[ContractFolder, Status]:
    """Raises `NotReady` unless the latest run finished it, under the contract that the encoder has now."""
    status = read_status(store.set(asset.set), asset.encoder.name)
    if not status.latest or status.state != "complete":
        tally = f" ({status.done} done, {status.failed} failed, {status.pending} pending)" if status.latest else ""
        remedy = "see `latentmill failures`" if status.blocked else f"`latentmill run {asset}` finishes it"
        raise NotReady(f"{asset} is {status.state}{tally}, so it is not exported; {remedy}")
    if status.latest.contract != asset.encoder.contract().id:
        raise NotReady(
            f"{asset} was encoded with other settings or weights than it has now; `latentmill run {asset}` first"
        )
    return store.set(asset.set).asset(asset.encoder.name).under(status.latest.contract), status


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


def _encoded_rows(stored: ContractFolder, status: Status) -> Iterator[_Line]:
    """From the manifests that the status was read from, and no later ones."""
    for shard, seen in status.checked.items():
        manifest = stored.manifest(shard, len(status.checked), [*_COLUMNS, "kind", "recheck", "retry_at", "seconds"])
        if not manifest or replace(manifest.summary, seconds=seen.seconds) != seen:  # sums of floats may differ
            raise _overtaken()
        for line in lines(manifest.table.select(_COLUMNS)):
            if line["member"]:
                line["shapes"] = json.dumps(dict(line["shapes"]), sort_keys=True)
                first = line.pop("files")[:1]
                yield _Line(**line, stamp=next((file["stamp"] for file in first if not split(file["path"])[1]), None))


def _number(line: _Line) -> int:
    """A sum of these stands for a set of rows, in whatever order and shards they come."""
    return xxhash.xxh3_128_intdigest("\0".join(map(str, line[:-1])).encode())


def _in_order(
    stored: ContractFolder, status: Status, expected: int, named: NamedExport, path: Path, earlier: _Earlier
) -> Generator[Entry, None, None]:
    """Sorted on disk, so that memory follows a shard and not the set."""
    try:
        with closing(sqlite3.connect(path)) as index:
            index.execute("pragma journal_mode = off")
            index.execute("create table rows (name, id unique, row, member, shapes, bytes, stamp)")
            index.execute("create index names on rows (name)")
            for line in _encoded_rows(stored, status):
                _insert(index, named.export, getattr(named.export, "clash", None), line)
                expected -= _number(line)
            if expected:
                raise _overtaken()
            index.execute("create table sizes (member primary key, size) without rowid")
            index.executemany("insert into sizes values (?, ?)", stored.sizes())
            twin = "exists (select 1 from rows as other where other.name = rows.name and other.id != rows.id)"
            query = f"select *, {twin} from rows left join sizes using (member) order by id"
            for _, *values, size, shares_name in index.execute(query):
                yield _entry(stored, _Line(*values), size, bool(shares_name), earlier)
    except sqlite3.DatabaseError as error:
        raise MachineFault(f"sorting the rows in {path.parent} failed ({error}); export again") from None


def _entry(stored: ContractFolder, line: _Line, size: int | None, shares_name: bool, earlier: _Earlier) -> Entry:
    """A format that only names or links a member never reads it, so one that is gone or cut off is caught here."""
    name, read = stored.member_name(line.member), partial(stored.member_of, line.id, line.member)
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


def _insert(index: sqlite3.Connection, format: Export | Cache, clash: str | None, line: _Line) -> None:
    """Two rows with one name are an error in a format that has a remedy for that."""
    name = format.name(Row(json.loads(line.row)))
    for [twin] in index.execute("select id from rows where name = ? limit 1", [name]) if clash else ():
        raise LatentmillError(
            f"rows {min(line.id, twin)!r} and {max(line.id, twin)!r} would both be exported as {name!r}; {clash}"
        )
    index.execute("insert into rows values (?, ?, ?, ?, ?, ?, ?)", (name, *line))


def _shown(entries: Iterator[Entry], label: str, total: int, progress: Progress) -> Iterator[Entry]:
    for number, entry in enumerate(entries):
        if not number % 64:
            progress.show(label, number, total)
        yield entry


def _overtaken() -> NotReady:
    return NotReady(
        "a run changed the asset during the export, so nothing was replaced; export again when it has ended"
    )
