"""Cutting a set's long videos into a reproducible list of clips, with the canonical sampler."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from latentmill.ahead import ahead
from latentmill.archives.names import split
from latentmill.config import Asset, Config
from latentmill.cores import cores
from latentmill.errors import BadRow, RowError
from latentmill.fetch import Fetcher
from latentmill.lists.versions import SampleList, read_list
from latentmill.manifest import lines, listed_row
from latentmill.media import open_clip
from latentmill.media_root import MediaRoot
from latentmill.progress import Progress
from latentmill.rows import Row, is_absolute, place
from latentmill.sampling import CanonicalSampler, IndexRow, ReaderIdentity, SamplingConfig
from latentmill.scratch import Scratch
from latentmill.store import Store


@dataclass(frozen=True)
class LeftOut:
    id: str | None
    place: str
    message: str


@dataclass(frozen=True)
class Cutting:
    index: Sequence[IndexRow]  # each with the `fields` of its row and the `first` frame of its stretch
    left_out: Sequence[LeftOut]

    def rows(self, frames: int, seed: int, epochs: int) -> Iterator[dict[str, Any]]:
        """One for each plan of a single reader. More epochs only add rows."""
        sampler = CanonicalSampler(self.index, SamplingConfig(seed, frames), ReaderIdentity(0, 1))
        for plan in (plan for epoch in range(epochs) for plan in sampler.iter_epoch(epoch)):
            values = self.index[plan.row_ordinal].values
            start = values["first"] + plan.start_frame
            yield values["fields"] | {
                "id": f"{plan.sample_id}@{plan.epoch}.{plan.repeat_ordinal}",
                "start_frame": start,
                "end_frame": start + frames,
                "window_of": plan.sample_id,
            }


def measure_videos(config: Config, assets: Sequence[Asset], frames: int, folder: Path, progress: Progress) -> Cutting:
    """Of one set, in its list's order. The rows' paths are made to start at that folder."""
    asset, index, left_out = assets[0], list[IndexRow](), list[LeftOut]()
    samples = read_list(Store.at(config.store).set(asset.set), asset.settings, allow_shrink=True, keep=False)
    for warning in samples.version.warnings:
        progress.say(warning)
    listed = pa.concat_tables(map(samples.shard, range(asset.settings.shards)))
    listed = listed.sort_by([(name, "ascending") for name in ("source", "line", "id")])
    stretches = _stretches(config, samples, listed, progress)
    for line, stretch in zip(lines(listed), stretches, strict=True):
        try:
            if isinstance(stretch, str) or len(stretch) < frames:
                short = f"it has {len(stretch)} frames, and a window has {frames}; leave it out, or lower --frames"
                raise BadRow(stretch if isinstance(stretch, str) else short)
            row = listed_row(line)
            fields = {name: value for name, value in row.fields.items() if name not in ("start", "epoch_repeats")}
            paths = {path: _from(folder, samples.media, row.from_root(path)) for path in _paths(row, assets)}
            values = {"num_frames": len(stretch), "first": stretch.start, "fields": _moved(fields, paths)}
            index.append(IndexRow(row.id, row.id, row.target, len(index), row.fields.get("epoch_repeats", 1), values))
        except (RowError, ValueError) as error:
            left_out.append(LeftOut(line["id"], place(line["source"], line["line"]), str(error)))
    return Cutting(index, left_out)


def _stretches(config: Config, samples: SampleList, listed: pa.Table, progress: Progress) -> list[range | str]:
    """The frames that each row has, or why it has none."""
    found: list[range | str] = [problem or "" for problem in listed["problem"].to_pylist()]
    rows = [(number, listed_row(line)) for number, line in enumerate(lines(listed)) if not line["problem"]]

    def measure(job: tuple[int, Row, ExitStack]) -> None:
        number, row, reserved = job
        try:
            with reserved, fetcher.local({row.target: samples.media.file(row.from_root(row.target))}) as files:
                found[number] = open_clip(row, files[row.target]).frames
        except RowError as error:
            found[number] = str(error)

    with closing(Scratch(config.scratch.path, config.scratch.max_gb * 1e9)) as scratch:
        fetcher = Fetcher(samples.media, scratch)
        lined_up = fetcher.line_up(rows, lambda entry: [entry[1].from_root(entry[1].target)])
        jobs = ((*entry, fetcher.reserve(needs)) for entry, needs in lined_up)
        for done, _ in enumerate(ahead(measure, jobs, cores() + 1)):
            progress.show("videos", done + 1, len(rows))
    return found


def _paths(row: Row, assets: Sequence[Asset]) -> set[str]:
    """Only its encoders know which of a row's fields are paths."""
    paths = {row.target}
    for asset in assets:
        with suppress(RowError):
            paths.update(path for part in asset.encoder.encoder.parts(row).values() for path in part.files)
    return paths


def _from(folder: Path, media: MediaRoot, path: str) -> str:
    location, member = media.locate(path), split(path)[1]
    if is_absolute(path):
        return path
    real = location.parent.real() / location.name
    moved = real.address if real.remote else os.path.relpath(real.address, folder.resolve())
    return f"{moved}::{member}" if member else moved


def _moved(value: Any, paths: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: inner if name in ("id", "text") else _moved(inner, paths) for name, inner in value.items()}
    if isinstance(value, list):
        return [_moved(inner, paths) for inner in value]
    return paths.get(value, value) if isinstance(value, str) else value
