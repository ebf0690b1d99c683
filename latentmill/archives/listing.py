"""What one version of an archive holds."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import IO, NamedTuple

import pyarrow as pa

from latentmill.archives.formats import CutOff, Found, Tar, Zip, blaming_the_archive, open_archive
from latentmill.digest import sha256_of
from latentmill.errors import BadRow
from latentmill.limits import MAX_LINE_BYTES
from latentmill.locations import CHUNK, Location
from latentmill.tables import open_parquet, parquet_bytes

_SHORT_TEXT = 1 << 16
_MOST_LINKS = 40  # in a chain, as in Linux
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
    def of(cls, path: Location, stamp: str) -> "Listing":
        """Of members with one name the last counts, as it would after unpacking."""
        entries: dict[str, Entry] = {}
        links, streamed, damage, last = dict[str, str](), False, None, -1
        try:
            with blaming_the_archive(repr(path.name)), closing(open_archive(path, stamp)) as archive:
                streamed = archive.streamed
                for found in archive.walk():
                    last = found.place
                    links.pop(found.name, None)
                    if found.link and (found.symbolic or found.link not in entries):
                        links[found.name] = found.link
                    else:
                        entries[found.name] = entries[found.link] if found.link else _entry(found, streamed)
                _settle_captions(entries, archive)
        except BadRow as error:
            damage = str(error)
            # A compressed tar's only checksum is of the whole. If it is cut off, the next header vouches for a member.
            for name, entry in entries.items():
                if streamed and (entry.place == last or not isinstance(error, CutOff)):
                    entries[name] = entry._replace(problem=damage)
        return cls(entries | {name: _follow(name, links, entries) for name in links}, damage)

    @cached_property
    def streamed_places(self) -> list[int]:
        """Of a compressed tar's members, in order."""
        return sorted({entry.place for entry in self.entries.values() if entry.sha256})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Listing":
        table = open_parquet(data).read()
        names, *columns = (column.to_pylist() for column in table.columns)
        return cls(
            dict(zip(names, map(Entry, *columns), strict=True)), table.schema.metadata[b"damage"].decode() or None
        )

    def to_bytes(self) -> bytes:
        rows = [{"name": name, **entry._asdict()} for name, entry in self.entries.items()]
        return parquet_bytes(pa.Table.from_pylist(rows, _SCHEMA.with_metadata({"damage": self.damage or ""})))


def sha256(file: IO[bytes], start: bytes = b"") -> str:
    return sha256_of(chain([start], iter(lambda: file.read(CHUNK), b"")))


def _entry(found: Found, streamed: bool) -> Entry:
    """A short text is read now, since it may turn out to be a caption, and going back can be slow."""
    short_text = found.name.lower().endswith(".txt") and found.size <= _SHORT_TEXT
    if not streamed:
        return (
            _with_text(Entry(found.place, found.size), found.name, found.open)
            if short_text
            else Entry(found.place, found.size)
        )
    with found.open() as file:
        text = file.read() if short_text else None
        return Entry(found.place, found.size, sha256(file, text or b""), text)


def _settle_captions(entries: dict[str, Entry], archive: Zip | Tar) -> None:
    """Keep the texts that lie beside another file of their stem, and no others."""
    texts = [name for name in entries if name.lower().endswith(".txt")]
    stems = {name.rpartition(".")[0] for name in entries.keys() - texts}
    for name in texts:
        if name[:-4] not in stems:
            entries[name] = entries[name]._replace(text=None)
        elif entries[name].size > _SHORT_TEXT:
            entries[name] = _with_text(entries[name], name, partial(archive.open, entries[name].place))


def _with_text(entry: Entry, name: str, open_it: Callable[[], IO[bytes]]) -> Entry:
    try:
        with blaming_the_archive(repr(name)), open_it() as file:
            return entry._replace(text=file.read(MAX_LINE_BYTES + 1))
    except BadRow as error:
        return entry._replace(problem=str(error))


def _follow(name: str, links: Mapping[str, str], entries: Mapping[str, Entry]) -> Entry:
    target = name
    for _ in range(_MOST_LINKS):
        target = links.get(target, target)
    if target in links or target not in entries:
        return Entry(
            0, 0, problem=f"{name!r} is a link to {target!r}, which is not in the archive; pack the file itself"
        )
    return entries[target]
