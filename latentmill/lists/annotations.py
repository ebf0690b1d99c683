"""Joining a file of records to the videos that they name."""

import posixpath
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
        rows, named = list(listed), []
        by_id, by_path, by_stem = (defaultdict[str, set[str]](set) for _ in range(3))
        for fields in (row.fields for row in rows if "id" in row.fields and "target" in row.fields):
            by_id[fields["id"]].add(fields["id"])
            by_path[_path(fields["target"])].add(fields["id"])
            by_stem[_stem(fields["target"])].add(fields["id"])
        for record in self._records:
            fields, problem = read_fields(record.values, self._columns)
            if "id" in fields and not record.problem:  # what else is wrong with its fields does not matter
                key = fields["id"]
                named.append((record, key, by_id.get(key) or by_path.get(member_name(key)) or set()))
            else:
                yield Listed(self._source, record.line, "", {}, record.problem or problem)

        exactly_named = {id for _, _, ids in named for id in ids}
        joined, ambiguous = defaultdict[str, list[dict[str, Any]]](list), dict[str, str]()
        for record, key, ids in named:
            # A record of train/1.mp4, which is not here, must not land on val/1.mp4, which has its own.
            ids = ids or by_stem.get(_stem(key), set()) - (exactly_named if "/" in key else set())
            if not ids:
                self.lone_records.append(key)
            elif len(ids) > 1:
                ambiguous |= dict.fromkeys(ids, _fits_several(place(self._source, record.line), key, ids))
            else:
                joined[min(ids)].append(
                    {name: value for name, value in record.values.items() if value not in (None, "")}
                )

        for row in rows:
            id = row.fields.get("id")
            if id is None or id in ambiguous:
                yield row._replace(problem=row.problem or ambiguous[id or ""])
            elif id in joined:
                yield row._replace(fields=row.fields | {"annotations": joined[id]})
            else:
                self.lone_videos.append(id)


def _path(target: str) -> str:
    return split(target)[1] or member_name(target)


def _stem(path: str) -> str:
    """A key such as `clip.v2` is a stem already."""
    name = posixpath.basename(_path(path))
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


def _fits_several(where: str, key: str, ids: set[str]) -> str:
    some = ", ".join(map(repr, sorted(ids)[:10])) + (", …" if len(ids) > 10 else "")
    return f"{where} names {key!r}, which fits {some}; write the whole id of one there"
