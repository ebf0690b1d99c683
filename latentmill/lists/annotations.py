"""Joining a file of records to the videos that they name."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from latentmill.archives.names import member_name, split
from latentmill.lists.columns import Columns
from latentmill.lists.fields import read_fields
from latentmill.lists.record import Listed, Record
from latentmill.lists.videos import VIDEO_SUFFIXES
from latentmill.rows import place


class Join:
    """Gives each video its records as the field `annotations`, and counts what finds no partner."""

    def __init__(self, source: str, records: Iterable[Record], columns: Columns) -> None:
        self._source, self._records, self._columns = source, records, columns
        self.lone_videos: list[str] = []
        self.lone_records: list[str] = []

    def __call__(self, listed: Iterable[Listed]) -> Iterator[Listed]:
        rows = list(listed)
        videos, joined = _Videos(rows), defaultdict[str, list[dict[str, Any]]](list)
        ambiguous, told = dict[str, str](), set[int]()
        for record in self._records:
            fields, problem = read_fields(record.values, self._columns)
            if record.problem or "id" not in fields:  # what else is wrong with its fields does not matter
                yield Listed(self._source, record.line, "", {}, record.problem or problem)
            elif not (ids := videos.named(fields["id"])):
                self.lone_records.append(fields["id"])
            elif len(ids) == 1:
                joined[min(ids)].append(dict(record.values))
            elif id(ids) not in told:  # a million records may name the same million videos
                told.add(id(ids))
                ambiguous |= dict.fromkeys(ids, _fits_several(place(self._source, record.line), fields["id"], ids))
        for row in rows:
            if (name := row.fields.get("id")) is None:
                yield row
            elif name in ambiguous:
                yield row._replace(problem=row.problem or ambiguous[name])
            elif name in joined:
                yield row._replace(fields=row.fields | {"annotations": joined[name]})
            else:
                self.lone_videos.append(name)


class _Videos:
    """Videos by whatever a record may call them."""

    def __init__(self, rows: Iterable[Listed]) -> None:
        self._by_id, self._by_path, self._by_end, self._by_whole = (defaultdict[str, set[str]](set) for _ in range(4))
        for fields in (row.fields for row in rows if "id" in row.fields and "target" in row.fields):
            id, (archive, member) = fields["id"], split(fields["target"])
            self._by_id[id].add(id)
            self._by_path[member or member_name(archive)].add(id)
            self._by_whole[(ends := _ends(fields["target"]))[0]].add(id)
            for end in ends:
                self._by_end[end].add(id)
            if member:
                self._by_path[f"{archive}::{member}"].add(id)

    def named(self, key: str) -> set[str]:
        """By the whole id, else the path, else the stem, with as many folders as both have.

        So `1` and `data/train/1.mp4` name train/1.mp4, but `val/1.mp4` does not.
        """
        archive, member = split(key)
        path = f"{archive.rpartition('/')[2]}::{member}" if member else member_name(key)
        if (found := self._by_id.get(key) or self._by_path.get(path)) or member:
            return found or set()
        ends = _ends(key)
        return self._by_end.get(ends[0]) or next(filter(None, map(self._by_whole.get, ends)), set())


def _ends(path: str) -> list[str]:
    """a/b/c.mp4 gives a/b/c, b/c and c. A name such as `clip.v2` is a stem already."""
    path = split(path)[1] or member_name(path)
    parts = (path.rpartition(".")[0] if path.lower().endswith(VIDEO_SUFFIXES) else path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _fits_several(where: str, key: str, ids: set[str]) -> str:
    some = ", ".join(map(repr, heapq.nsmallest(10, ids))) + (", …" if len(ids) > 10 else "")
    return f"{where} names {key!r}, which fits {some}; write the whole id of one there"
