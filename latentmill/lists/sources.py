"""What a set's `samples` names: list files, folders, archives and videos, alone or by a glob."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from latentmill.ahead import ahead
from latentmill.archives.archive import Archives
from latentmill.archives.names import ARCHIVES
from latentmill.digest import digest
from latentmill.errors import MissingMedia, UsageError
from latentmill.lists.annotations import Join
from latentmill.lists.columns import Columns
from latentmill.lists.delimited import delimited
from latentmill.lists.fields import read_fields
from latentmill.lists.json_records import json_file, json_lines
from latentmill.lists.marks import Mark, Marker, NotAppended
from latentmill.lists.parquet import parquet
from latentmill.lists.record import Listed, Record
from latentmill.lists.videos import VIDEO_SUFFIXES, captioned_video, packed_videos, walk
from latentmill.locations import Location
from latentmill.media_root import MediaRoot
from latentmill.s3.client import Refused
from latentmill.stamps import Stamps

if TYPE_CHECKING:
    from latentmill.config import SetSettings

# Raise this when a change to the code makes other rows of the same list.
PARSER_VERSION = 1
_JSON_LINES, _DELIMITED, _PARQUET = (".jsonl", ".ndjson", ".jsonlines"), (".csv", ".tsv"), (".parquet", ".pq")
_LIST_FILES = (*_JSON_LINES, ".json", *_DELIMITED, *_PARQUET)
_KINDS = "JSON Lines, a JSON array, CSV, TSV or Parquet"


class Sources:
    """Opening takes a cheap stamp of their state, and reads no record."""

    def __init__(self, settings: "SetSettings", archives: Archives) -> None:
        self._settings = settings
        self._reading = [PARSER_VERSION, settings.shards, settings.columns, settings.encoding, settings.pixel_aspect]
        self.mark: Mark | None = None  # once the rows are read, if they can be read on from there
        self._said: list[str] = []
        self._left_out = defaultdict[str, list[str]](list)
        self._base, names = _expand(settings.samples)
        self.is_folder = names == [""]
        self.root = self._base if self.is_folder else settings.media_root or self._base
        if settings.media_root and settings.media_root.remote:
            with suppress(Refused):
                settings.media_root.is_folder()  # raises for a wrong bucket, in which every file would count as gone
        self.media = MediaRoot(self.root, archives)
        self._files: list[str] = []  # list files and archives
        self._videos: dict[str, str | None] = {}  # with the names that their captions have, or would have
        for name in names:
            self._add(name)
        self._videos = dict(sorted(self._videos.items()))
        stamped = [*self._files, *filter(None, self._videos.values())]
        self._stamps = dict(zip(stamped, Stamps().of([(self._base / name).address for name in stamped]), strict=True))
        notes = settings.annotations
        self.stamp = digest(
            [
                [(name, self._stamps[name], self._folder(name)) for name in self._files],
                [(video, caption and self._stamps[caption]) for video, caption in self._videos.items()],
                self._videos and self._from_root(self._base),
                notes and (notes.name, notes.stamp()),
                self.warnings,
                self._reading,
            ]
        )

    @property
    def has_list_files(self) -> bool:
        return any(map(_is_list_file, self._files))

    @property
    def warnings(self) -> list[str]:
        """Complete once the rows are read."""
        return self._said + [
            f"{self._settings.samples.name}: left out {_some(names)}, {why}"
            for why, names in sorted(self._left_out.items())
        ]

    def rows(self, earlier: Mark | None = None) -> Iterator[Listed]:
        """All, or those after a mark. `columns` describes the list files, or the annotations if there are none."""
        named, notes = self._settings.columns, self._settings.annotations
        columns, self._said = Columns(named), []
        if self._is_one_file_of_lines():
            yield from self._rows_after(earlier, columns)
        elif earlier:
            raise NotAppended
        elif not notes:
            yield from self._listed(columns)
        else:
            of_notes = Columns({} if self.has_list_files else named, keys=("id", "target"))
            join = Join(notes.name, self._records(notes, of_notes), of_notes)
            yield from join(self._listed(columns))
            of_notes.check_seen()
            for lone, what in (
                (join.lone_videos, "videos without a record"),
                (join.lone_records, "records without a video"),
            ):
                if lone:
                    self._said.append(f"{notes.name}: {what}, left out: {len(lone):,} ({_some(lone)})")
        self._said += columns.check_seen()

    def _is_one_file_of_lines(self) -> bool:
        alone = len(self._files) == 1 and not self._videos and not self._settings.annotations
        return alone and self._files[0].lower().removesuffix(".gz").endswith(_JSON_LINES)

    def _rows_after(self, earlier: Mark | None, columns: Columns) -> Iterator[Listed]:
        [name] = self._files
        marker = Marker(digest([self._reading, name, folder := self._folder(name)]), earlier := earlier or Mark())
        columns.seen.update(earlier.columns)
        records = json_lines(self._base / name, self._settings.encoding, self._said.append, marker)
        yield from _read(name, folder, records, columns)
        self.mark = marker.mark(columns.telling())

    def _add(self, name: str) -> None:
        path = self._base / name
        if not name or name.endswith("/"):
            self._videos.update(walk(path, name, self._leave_out))
        elif name.lower().endswith(VIDEO_SUFFIXES):
            self._videos[name] = f"{name.rpartition('.')[0]}.txt"
        elif _is_list_file(name) or name.lower().endswith(ARCHIVES):
            if path != self._settings.annotations:
                self._files.append(name)
        elif path == self._settings.samples:
            raise UsageError(
                f"the list {path} is of no known kind; give {_KINDS}, named so ({' '.join(_LIST_FILES)}), "
                "a zip or tar archive, or a folder of videos"
            )
        elif not name.lower().endswith(".txt"):
            self._leave_out(name, "as it is no list, archive or video")

    def _listed(self, columns: Columns) -> Iterator[Listed]:
        encoding, own = self._settings.encoding, Columns({})
        for name in self._files:
            path = self._base / name
            if _is_list_file(name):
                yield from _read(name, self._folder(name), self._records(path, columns), columns)
                continue
            try:
                listing = self.media.archive(path.address, self._stamps[name] or "").listing
            except MissingMedia as error:
                raise UsageError(str(error)) from None
            yield from _read(
                name, self._folder(name), packed_videos(path.name, listing, encoding, self._leave_out), own
            )
        videos = (ahead if self._base.remote else map)(self._loose_video, self._videos)
        yield from _read(None, self._from_root(self._base), videos, own)

    def _loose_video(self, name: str) -> Record:
        if not (caption := self._videos[name]) or not (stamp := self._stamps[caption]):
            return Record(None, {"target": name})
        return captioned_video(name, self._base / caption, stamp, self._settings.encoding)

    def _records(self, path: Location, columns: Columns) -> Iterator[Record]:
        name, encoding, warn = path.name.lower().removesuffix(".gz"), self._settings.encoding, self._said.append
        if name.endswith(_JSON_LINES):
            return json_lines(path, encoding, warn)
        if name.endswith(".json"):
            return json_file(path, encoding, warn)
        if name.endswith(_DELIMITED):
            return delimited(path, encoding, columns)
        if name.endswith(_PARQUET):
            return parquet(path, columns, warn)
        raise UsageError(f"{path} is of no known kind; give {_KINDS} ({' '.join(_LIST_FILES)})")

    def _folder(self, name: str) -> str:
        """Where the paths in a list file or of an archive start."""
        return "" if self._settings.media_root and _is_list_file(name) else self._from_root((self._base / name).parent)

    def _from_root(self, folder: Location) -> str:
        if self.root == self._base or self.root.remote or folder.remote:
            return self.root.path_to(folder)
        path = os.path.relpath(folder.real().address, self.root.real().address)
        return "" if path == "." else f"{path}/"

    def _leave_out(self, name: str, why: str) -> None:
        self._left_out[why].append(name)


def _expand(samples: Location) -> tuple[Location, list[str]]:
    """A folder, and what `samples` names in it. A path that exists is no glob, whatever letters it has."""
    if samples.stamp():
        return samples.parent, [samples.name]
    base = samples
    while not base.is_folder():
        base = base.parent
    if base == samples:
        return samples, [""]
    if not glob.has_magic(pattern := base.path_to(samples)[:-1]):
        raise UsageError(
            f"the list {samples} does not exist; give a list file, an archive, a folder of videos or a glob"
        )
    if not (names := sorted(name for name in base.glob(pattern) if "__MACOSX" not in name.split("/"))):
        raise UsageError(f"nothing matches {samples}; correct the glob")
    return base, names


def _is_list_file(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_LIST_FILES)


def _read(source: str | None, folder: str, records: Iterable[Record], columns: Columns) -> Iterator[Listed]:
    if any("\udc80" <= letter <= "\udcff" for letter in f"{folder}{source}"):
        raise UsageError(f"the path of {source or folder!r} has bytes that are not UTF-8; rename it")
    for line, values, problem in records:
        fields, fault = read_fields(values, columns)
        yield Listed(source, line, folder, fields, problem or fault)


def _some(names: list[str]) -> str:
    return f"{min(names)!r}{f' and {len(names) - 1:,} more' if names[1:] else ''}"
