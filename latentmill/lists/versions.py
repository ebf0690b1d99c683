"""Each version of a list is parsed once, by the first run that sees it, and numbered."""

import hashlib
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from latentmill.ahead import ahead
from latentmill.archives.archive import Archives
from latentmill.cores import cores
from latentmill.errors import UsageError
from latentmill.lists.marks import Mark, NotAppended
from latentmill.lists.parse import extend, parse
from latentmill.lists.sources import Sources
from latentmill.lists.videos import VIDEO_SUFFIXES
from latentmill.media_root import MediaRoot
from latentmill.store import SetFolder
from latentmill.store.records import to_json
from latentmill.tables import open_parquet, parquet_bytes

if TYPE_CHECKING:
    from latentmill.config import SetSettings


@dataclass(frozen=True)
class ListVersion:
    """samples/<number>.json"""

    number: int
    stamp: str | None  # of the list and the settings that read it; None if it changed meanwhile
    file: str
    sizes: list[int]  # of each shard
    digests: list[str]
    warnings: list[str]
    mark: dict[str, Any] | None = None  # a Mark

    @property
    def rows(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True)
class SampleList:
    version: ListVersion
    data: bytes  # Parquet, with a row group for each shard
    media: MediaRoot

    def shard(self, shard: int) -> pa.Table:
        return self._file.read_row_group(shard)

    @cached_property
    def _file(self) -> pq.ParquetFile:
        return open_parquet(self.data)


def newest_version(folder: SetFolder) -> ListVersion | None:
    blobs = folder.storage.scan(folder.samples.path, deep=False)
    names = [blob.name for blob in blobs if re.fullmatch(r"\d{8}\.json", blob.name)]
    return folder.samples.load_json(max(names), ListVersion) if names else None


def read_list(folder: SetFolder, settings: "SetSettings", *, allow_shrink: bool, keep: bool) -> SampleList:
    """The list as it is now. A new version is stored if `keep` is set."""
    archives, second_chances = Archives(folder, keep), iter([True] * 3)
    while True:
        newest, source = newest_version(folder), Sources(settings, archives)
        stamp, earlier = source.stamp, None
        if newest and (newest.stamp == stamp or newest.mark) and (data := folder.samples.load(newest.file, bytes)):
            if _file_name(data) == newest.file:
                earlier = SampleList(newest, data, source.media)
            elif keep:
                folder.storage.delete(f"{folder.samples.path}/{newest.file}")
        if earlier and earlier.version.stamp == stamp:
            return earlier

        try:
            parsed = parse_list(source, settings, earlier)
            if newest and not allow_shrink and newest.rows - parsed.version.rows > max(newest.rows / 2, 100):
                raise UsageError(
                    f"{settings.samples} shrank from {newest.rows} rows to {parsed.version.rows}, so it is probably "
                    "being rewritten; if you meant it, run with --allow-shrink"
                )
        except UsageError:
            if next(second_chances, False) and glance(settings)[0] != stamp:  # it was caught while it was written
                continue
            raise
        version = replace(parsed.version, number=newest.number + 1 if newest else 1)
        if not keep:
            return replace(parsed, version=version)
        version = replace(version, stamp=stamp if glance(settings)[0] == stamp else None)
        folder.mark_format()
        folder.samples.create(version.file, parsed.data)
        if folder.samples.create(f"{version.number:08}.json", to_json(asdict(version))):
            return replace(parsed, version=version)


def glance(settings: "SetSettings") -> tuple[str, str]:
    """The stamp that a version would have if it were read now, and its media root's id. It reads no record."""
    source = Sources(settings, Archives(None, keep=False))
    return source.stamp, source.media.id


def parse_list(source: Sources, settings: "SetSettings", earlier: SampleList | None = None) -> SampleList:
    """A version that has no number yet. It is the same with `earlier` as without."""
    tables = _tables(source, settings, earlier)
    if not any(tables):
        wanted = "rows" if source.has_list_files else f"videos ({' '.join(VIDEO_SUFFIXES)})"
        remedy = "add some, or give a glob of the lists in it" if source.is_folder else "add some"
        raise UsageError("; ".join([f"{settings.samples} has no {wanted}", *source.warnings, remedy]))
    data = parquet_bytes(*tables)
    sizes, digests = list(map(len, tables)), list(ahead(_digest, tables, cores()))
    mark = asdict(source.mark) if source.mark else None
    return SampleList(ListVersion(0, None, _file_name(data), sizes, digests, source.warnings, mark), data, source.media)


def _tables(source: Sources, settings: "SetSettings", earlier: SampleList | None) -> list[pa.Table]:
    def parsed(after: Mark | None) -> list[pa.Table]:
        return parse(source.rows(after), settings.shards, settings.pixel_aspect, source.root)

    if earlier and earlier.version.mark and (mark := Mark(**earlier.version.mark)).lines:
        with suppress(NotAppended):
            added = parsed(mark)
            return extend(list(map(earlier.shard, range(settings.shards))), mark.lines, added)
    return parsed(None)


def _file_name(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:32]}.parquet"


def _digest(table: pa.Table) -> str:
    hashed = hashlib.sha256()
    for column in table.columns:
        text = column.combine_chunks().cast(pa.large_string()).cast(pa.large_binary())
        hashed.update(pc.binary_length(text).fill_null(-1).to_numpy().astype("<i8"))
        together = pa.LargeListArray.from_arrays([0, len(text)], text.fill_null(b""))
        hashed.update(pc.binary_join(together, pa.scalar(b"", pa.large_binary()))[0].as_py())
    return hashed.hexdigest()[:32]
