"""The shard loop: list, plan, send each row with work on its journey, save manifests, report.

Only the calling thread touches manifests and yields reports.
"""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

import numpy as np

from latentmill.config import Asset
from latentmill.crew import Crew
from latentmill.fetch import Fetcher
from latentmill.journey import Arrival, Journey
from latentmill.lists.versions import newest_version, read_list
from latentmill.manifest import Manifest, Outcome
from latentmill.plan import Planner, ShardPlan
from latentmill.progress import Progress
from latentmill.sheet import SHEET_ROWS, contact_sheet
from latentmill.shelf import Shelf
from latentmill.status import read_status
from latentmill.store import Store

SAVE_EVERY = 60.0  # seconds
_MAX_THREADS = 4096  # the crew's appetite is the real bound


@dataclass(frozen=True)
class RunOptions:
    limit: int | None = None
    max_seconds: float | None = None
    retry_failed: bool = False
    allow_shrink: bool = False


@dataclass(frozen=True)
class Report:
    """What a run made of one shard."""

    shard: int
    contract: str
    manifest: Manifest
    encoded: int
    media_gone: int
    seconds: float
    device_busy: float  # a share of those seconds
    sheet: bytes | None  # a PNG of the first rows that the encoder saw
    sheet_ids: Sequence[str]


@dataclass(eq=False)
class _OpenShard:
    number: int
    stored: Manifest | None  # as this run last read or wrote it
    plan: ShardPlan
    began: float
    busy_before: float
    dealt: bool = False  # no more of its rows will set out
    in_flight: int = 0
    encoded: int = 0
    media_gone: int = 0
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    pictures: dict[str, Sequence[np.ndarray]] = field(default_factory=dict)


class Mill:
    def __init__(self, store: Store, asset: Asset, crew: Crew, options: RunOptions, progress: Progress) -> None:
        self._asset, self._crew, self._progress = asset, crew, progress
        seconds = asset.settings.max_seconds if options.max_seconds is None else options.max_seconds
        self._deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self._limit = math.inf if options.limit is None else options.limit

        self._set = store.set(asset.set)
        samples = read_list(self._set, asset.settings, allow_shrink=options.allow_shrink, keep=True)
        for warning in samples.version.warnings:
            progress.say(warning)
        contract, folder = asset.encoder.contract(), self._set.asset(asset.encoder.name)
        latest = folder.begin(contract, asset.settings.shards, asset.settings.max_failed_fraction)
        self._planner = Planner(asset, contract, folder.under(contract.id), samples, latest.begun, options.retry_failed)
        self._shelf = Shelf(store, self._planner.folder)

        self._open: list[_OpenShard] = []
        self._in_flight: dict[Future[Arrival], tuple[_OpenShard, int, str]] = {}
        self._used_model = self._arrived = self._expected = 0
        self._saved = time.monotonic()

    def run(self, shards: Sequence[int]) -> Generator[Report, None, None]:
        """Report each shard as it ends. Rows of the next shard set out while the last one's arrive."""
        self._crew.start(self._planner.contract)
        threads, fetcher = ThreadPoolExecutor(_MAX_THREADS), Fetcher(self._planner.media, self._crew.scratch)
        journey = Journey(self._planner, self._shelf, self._crew, fetcher)
        try:
            for shard in self._open_each(shards):
                tasks = shard.plan.tasks() if self._in_flight or self._has_room() else ()
                for task, members in fetcher.line_up(tasks, self._planner.paths):
                    while self._in_flight and not (self._has_room() and fetcher.has_room(members)):
                        yield from self._collect(timeout=1)
                    if not self._has_room():
                        break
                    future = threads.submit(journey, task, fetcher.reserve(members))
                    self._in_flight[future] = (shard, task.position, task.row.id)
                    shard.in_flight += 1
                shard.dealt = True
                yield from self._collect(timeout=0)
            while self._in_flight:
                yield from self._collect(timeout=1)
        except BaseException:
            self._crew.close()
            threads.shutdown()
            for future in [future for future in self._in_flight if not future.exception()]:
                self._record(future)
            self._save_open_shards()
            raise
        threads.shutdown()
        fetcher.close()
        status = read_status(self._set, self._asset.encoder.name)
        if status.latest and status.finished and not status.blocked:
            self._set.asset(self._asset.encoder.name).complete(status.latest)

    def _open_each(self, shards: Sequence[int]) -> Iterator[_OpenShard]:
        """Plan each shard when its turn comes, so that memory follows a shard and not the set."""
        sizes = self._planner.samples.version.sizes
        rows, planned, tasks = sum(sizes[number] for number in shards), 0, 0
        for number in shards:
            began, busy = time.monotonic(), self._crew.devices.busy_seconds
            stored = self._planner.stored(number)
            shard = _OpenShard(number, stored, self._planner.plan(number, stored), began, busy)
            planned, tasks = planned + sizes[number], tasks + len(shard.plan.positions)
            self._expected = round(tasks * rows / max(1, planned))
            self._open.append(shard)
            yield shard

    def _has_room(self) -> bool:
        """Any row in flight may turn out to need the model, so it counts against the limit until it arrives."""
        flying = len(self._in_flight)
        within_limit = self._used_model + flying < self._limit
        return flying < self._crew.appetite and within_limit and time.monotonic() < self._deadline

    def _collect(self, timeout: float) -> Iterator[Report]:
        for future in wait(self._in_flight, timeout, FIRST_COMPLETED).done:
            self._record(future)
        if self._expected:
            self._progress.show(str(self._asset), self._arrived, self._expected)
        for shard in [shard for shard in self._open if shard.dealt and not shard.in_flight]:
            manifest = self._save(shard)
            self._open.remove(shard)
            yield self._report(shard, manifest)
        if time.monotonic() > self._saved + SAVE_EVERY:
            self._save_open_shards()

    def _record(self, future: Future[Arrival]) -> None:
        arrival = future.result()
        shard, position, id = self._in_flight.pop(future)
        shard.outcomes[position] = arrival.outcome
        shard.in_flight -= 1
        shard.encoded += arrival.used_model and not arrival.outcome.kind
        shard.media_gone += arrival.media_gone
        if arrival.thumbnails and len(shard.pictures) < SHEET_ROWS:
            shard.pictures[id] = arrival.thumbnails
        self._used_model += arrival.used_model
        self._arrived += 1

    def _save_open_shards(self) -> None:
        for shard in self._open:
            self._save(shard)
        self._saved = time.monotonic()

    def _save(self, shard: _OpenShard) -> Manifest:
        manifest = shard.plan.manifest.with_outcomes(shard.outcomes)

        def merge(stored: Manifest | None) -> Manifest | None:
            nonlocal manifest
            if stored and self._from_a_later_list(stored):
                return None
            if stored != shard.stored:  # another run saved it meanwhile, and what that one finished must stand
                shard.plan = replace(shard.plan, manifest=self._planner.plan(shard.number, stored).manifest)
                manifest = shard.plan.manifest.with_outcomes(shard.outcomes)
            shard.stored = manifest
            return manifest

        if manifest != shard.stored:
            self._planner.folder.save(shard.number, self._asset.settings.shards, merge)
        return manifest

    def _from_a_later_list(self, stored: Manifest) -> bool:
        """Another run saw a later list, so its rows stand. It adopts the members that this run wrote."""
        if stored.list_number <= self._planner.samples.version.number:
            return False
        newest = newest_version(self._set)
        return newest is not None and stored.list_number <= newest.number

    def _report(self, shard: _OpenShard, manifest: Manifest) -> Report:
        seconds, devices = time.monotonic() - shard.began, self._crew.devices
        return Report(
            shard.number,
            self._planner.contract.id,
            manifest,
            shard.encoded,
            shard.plan.media_gone + shard.media_gone,
            seconds,
            min(1.0, (devices.busy_seconds - shard.busy_before) / seconds / max(1, len(devices))),
            contact_sheet(list(shard.pictures.values())) if shard.pictures else None,
            list(shard.pictures),
        )
