"""What one version of an archive holds."""

import hashlib
import io
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from latentmill.archives.formats import CHUNK, CutOff, Found, blaming_the_archive, open_archive
from latentmill.errors import BadRow
from latentmill.limits import MAX_LINE_BYTES

_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "place": pa.int64(),
        "size": pa.int64(),
        "sha256": pa.string(),
        "text": pa.large_binary(),
        "problem": pa.string(),
    }
)


class Entry(NamedTuple):
    place: int
    size: int
    sha256: str | None = None  # in a compressed tar, whose listing has to pass every byte anyway
    text: bytes | None = None  # of a caption file, up to just past the limit
    problem: str | None = None


@dataclass(frozen=True)
class Listing:
    entries: Mapping[str, Entry]
    damage: str | None  # why there may be more members than these

    @classmethod
    def of(cls, path: Path) -> "Listing":
        """Of members with one name the last counts, as it would after unpacking."""
        entries: dict[str, Entry] = {}
        links, streamed, damage = {}, False, None
        try:
            with blaming_the_archive(repr(path.name)), closing(open_archive(path)) as archive:
                streamed = archive.streamed
                for found in archive.walk():
                    if found.link:
                        links[found.name] = found.link
                    else:
                        links.pop(found.name, None)
                        entries[found.name] = _entry(found, hashed=True) if streamed else _entry_or_problem(found)
        except BadRow as error:
            damage = str(error)
            if streamed and not isinstance(error, CutOff):  # its only checksum is of the whole
                entries = {name: entry._replace(problem=damage) for name, entry in entries.items()}
        for name, link in links.items():
            nowhere = f"{name!r} is a link to {link!r}, which is not in the archive; pack the file itself"
            entries[name] = entries.get(link) or Entry(0, 0, problem=nowhere)
        return cls(entries, damage)

    @cached_property
    def streamed_places(self) -> list[int]:
        """Of a compressed tar's members, in order."""
        return sorted({entry.place for entry in self.entries.values() if entry.sha256})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Listing":
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
        names, *columns = (column.to_pylist() for column in table.columns)
        return cls(
            dict(zip(names, map(Entry, *columns), strict=True)), table.schema.metadata[b"damage"].decode() or None
        )

    def to_bytes(self) -> bytes:
        rows = [{"name": name, **entry._asdict()} for name, entry in self.entries.items()]
        table, sink = pa.Table.from_pylist(rows, _SCHEMA.with_metadata({"damage": self.damage or ""})), io.BytesIO()
        pq.write_table(table, sink, compression="zstd", use_dictionary=False, write_page_checksum=True)
        return sink.getvalue()


def sha256(file: IO[bytes], start: bytes = b"") -> str:
    hashed = hashlib.sha256(start)
    while chunk := file.read(CHUNK):
        hashed.update(chunk)
    return hashed.hexdigest()


def _entry(found: Found, hashed: bool) -> Entry:
    if not (hashed or _is_caption(found)):
        return Entry(found.place, found.size)
    with found.open() as file:
        text = file.read(MAX_LINE_BYTES + 1) if _is_caption(found) else None
        return Entry(found.place, found.size, sha256(file, text or b"") if hashed else None, text)


def _entry_or_problem(found: Found) -> Entry:
    try:
        with blaming_the_archive(repr(found.name)):
            return _entry(found, hashed=False)
    except BadRow as error:
        return Entry(found.place, found.size, problem=str(error))


def _is_caption(found: Found) -> bool:
    return found.name.lower().endswith(".txt")
