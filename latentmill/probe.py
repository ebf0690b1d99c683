"""What the decoder sees in a file, and what an encoder gets of a row. It loads no model and writes no store."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image, ImageDraw

from latentmill.archives.archive import Archives
from latentmill.config import Asset, Config, ScratchSettings
from latentmill.encoder import Prepared
from latentmill.errors import BadRow, RowError, UsageError
from latentmill.fetch import Fetcher
from latentmill.lists.versions import SampleList, read_list
from latentmill.locations import Location
from latentmill.manifest import listed_row
from latentmill.media import Clip, open_clip
from latentmill.media_root import MediaRoot
from latentmill.rows import Row, place
from latentmill.scratch import Scratch
from latentmill.sheet import labelled_sheet, large_thumbnail
from latentmill.store import Store


@dataclass(frozen=True)
class Probe:
    clip: Clip
    prepared: Prepared | None
    sheet: Image.Image | None


def probe_file(path: str, sheet: bool) -> Probe:
    """A file, or ARCHIVE::MEMBER."""
    row, media = Row({"target": path}), MediaRoot(Location.of(str(Path.cwd())), Archives(None, keep=False))
    with _local(media, ScratchSettings(), {path: path}) as files:
        clip = open_clip(row, files[path], whole=False)
        return Probe(clip, None, labelled_sheet({"As a player shows it": _shown(clip, 12)}) if sheet else None)


def probe_row(config: Config, asset: Asset, id: str, sheet: bool) -> Probe:
    """Raises what a run would record as the row's failure, with its place."""
    samples = read_list(Store.at(config.store).set(asset.set), asset.settings, allow_shrink=True, keep=False)
    line, encoder = _find(samples, id, asset), asset.encoder.encoder
    try:
        if line["problem"]:
            raise BadRow(line["problem"])
        row = listed_row(line)
        parts = encoder.parts(row)
        paths = [row.target, *(path for part in parts.values() for path in part.files)]
        with _local(samples.media, config.scratch, {path: row.from_root(path) for path in paths}) as files:
            prepared, clip = encoder.prepare(row, files, list(parts)), open_clip(row, files[row.target])
            if not sheet:
                return Probe(clip, prepared, None)
            seen = {label: large_thumbnail(picture) for label, picture in prepared.pictures.items()}
            sections = {"The row's stretch and crop": _shown(clip, 6), f"What {asset.encoder.name} gets": seen}
            return Probe(clip, prepared, labelled_sheet(sections))
    except RowError as error:
        error.args = (f"{place(line['source'], line['line']) or asset.settings.samples.name} ({id}): {error}",)
        raise


def _find(samples: SampleList, id: str, asset: Asset) -> dict[str, Any]:
    some: list[str] = []
    for table in map(samples.shard, range(asset.settings.shards)):
        if (position := pc.index(table["id"], id).as_py()) >= 0:
            return dict(table.slice(position, 1).to_pylist()[0])
        some = some or table["id"].drop_null()[:1].to_pylist()
    raise UsageError(f"the set {asset.set} has no row {id!r}" + "".join(f"; its ids look like {one!r}" for one in some))


@contextmanager
def _local(media: MediaRoot, room: ScratchSettings, paths: Mapping[str, str]) -> Iterator[dict[str, Path]]:
    files = {written: media.file(path) for written, path in paths.items()}
    with closing(Scratch(room.path, room.max_gb * 1e9)) as scratch, Fetcher(media, scratch).local(files) as local:
        yield local


def _shown(clip: Clip, count: int) -> dict[str, Image.Image]:
    """Whole frames from all over the stretch, with the crop outlined."""
    video, (x0, x1, y0, y1), pictures = clip.video, clip.crop, {}
    for index, frame in video.each(np.linspace(clip.frames[0], clip.frames[-1], count).round().astype(int).tolist()):
        picture = pictures[f"frame {index}, {video.timeline.times[index]:.2f} s"] = large_thumbnail(frame)
        if (clip.width, clip.height) != (video.width, video.height):
            corners = np.array([x0, y0, x1, y1]) * picture.width / video.width
            ImageDraw.Draw(picture).rectangle(corners.tolist(), outline="yellow", width=2)
    return pictures
