"""The shard loop: list, plan, lease, send each row with work on its journey, save manifests, report.

Only the calling thread touches manifests and yields reports.
"""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass

from latentmill.ahead import TRANSFERS
from latentmill.config import Asset
from latentmill.crew import Crew
from latentmill.errors import MachineFault
from latentmill.fetch import Fetcher
from latentmill.heartbeat import Heartbeat
from latentmill.journey import Arrival, Journey
from latentmill.leases import ALL, POLL, Leases
from latentmill.ledger import Ledger, Report
from latentmill.lists.versions import read_list
from latentmill.manifest import shard_name
from latentmill.plan import Planner, Task
from latentmill.progress import Progress
from latentmill.shelf import Shelf
from latentmill.status import read_status
from latentmill.store import Store

SAVE_EVERY = 60.0  # seconds
_LAST_WRITES = 5.0  # seconds that a run which must stop gives to members on their way to the store
_MAX_THREADS = 4096  # the crew's appetite is the real bound


@dataclass(frozen=True)
class RunOptions:
    limit: int | None = None
    max_seconds: float | None = None
    retry_failed: bool = False
    allow_shrink: bool = False
    changes_only: bool = False  # look at new, changed and due rows, and confirm no other row's media or member
    unattended: bool = False  # begin no contract that replaces another


class Mill:
    def __init__(self, store: Store, asset: Asset, crew: Crew, options: RunOptions, progress: Progress) -> None:
        self._asset, self._crew, self._options, self._progress = asset, crew, options, progress
        seconds = asset.settings.max_seconds if options.max_seconds is None else options.max_seconds
        self._deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self._limit = math.inf if options.limit is None else options.limit

        self._set = store.set(asset.set)
        samples = read_list(self._set, asset.settings, allow_shrink=options.allow_shrink, keep=True)
        for warning in samples.version.warnings:
            progress.say(warning)
        contract, folder = asset.encoder.contract(), self._set.asset(asset.encoder.name)
        latest = folder.begin(contract, asset.settings.shards, asset.settings.max_failed_fraction, options.unattended)
        self._leases = Leases(folder)
        self._leases.wait(ALL, progress, take=False)
        folder.under(contract.id).describe(contract)
        self._planner = Planner(
            asset, contract, self._set, samples, latest.begun, options.retry_failed, options.changes_only
        )
        self._shelf = Shelf(store, self._planner.folder)

        self._waiting = deque[int]()
        self._held_up: dict[int, Ledger | None] = {}  # shards that another run had when their turn came
        self._open: list[Ledger] = []
        self._refusal: MachineFault | None = None
        self._in_flight: dict[Future[Arrival], tuple[Ledger, Task]] = {}
        self._used_model = self._arrived = self._rows = self._rows_planned = self._tasks_planned = 0
        self._saved, self._next_look = time.monotonic(), 0.0

    def run(self, shards: Sequence[int]) -> Generator[Report, None, None]:
        """Report each shard as it ends. Rows of the next shard set out while the last one's arrive."""
        if self._options.changes_only:
            shards = sorted(
                set(shards) & set(read_status(self._set, self._asset.encoder.name).wanting(self._planner.media.id))
            )
        self._waiting += shards
        self._rows = sum(self._planner.samples.version.sizes[number] for number in shards)
        self._crew.start(self._planner.contract)
        with (
            closing(Fetcher(self._planner.media, self._crew.scratch)) as fetcher,
            ThreadPoolExecutor(_MAX_THREADS) as threads,
            self._leases.kept(),
        ):
            journey = Journey(self._planner, self._shelf, self._crew, fetcher, self._deadline)
            try:
                while self._waiting or self._open:
                    if shard := self._open_next():
                        yield from self._deal(shard, journey, threads)
                    yield from self._collect(timeout=0 if shard else POLL)
            except BaseException:
                fetcher.stop()
                self._crew.close()
                self._save_what_is_finished()
                raise
        if self._refusal:
            raise self._refusal
        status = read_status(self._set, self._asset.encoder.name)
        if status.latest and status.awaits_readers:
            self._set.asset(self._asset.encoder.name).complete(status.latest)

    def _open_next(self) -> Ledger | None:
        """The first shard that no other run holds. Each is planned in its turn, so memory follows a shard."""
        for _ in range(len(self._waiting) if time.monotonic() >= self._next_look else 0):
            number = self._waiting.popleft()
            lease = shard_name(number, self._asset.settings.shards)
            # A run that will take no more rows needs no lease, and nor does a shard without work.
            if self._must_stop() or not (holder := self._in_the_way(number, lease)):
                shard = self._held_up.get(number) or Ledger(self._planner, number, self._crew.devices)
                needs_lease = (shard.contested or len(shard.plan.positions)) and not self._must_stop()
                if not needs_lease or not (holder := self._leases.take(lease)):
                    if needs_lease or shard.contested:
                        shard.refresh()
                    self._rows_planned += len(shard.plan.manifest.table)
                    self._tasks_planned += len(shard.plan.positions)
                    self._open.append(shard)
                    return shard
            if number not in self._held_up:
                self._progress.say(f"{self._asset}: {holder} holds shard {lease}, so that waits")
                self._held_up[number] = None
            self._waiting.append(number)
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + POLL
        return None

    def _in_the_way(self, number: int, lease: str) -> Heartbeat | None:
        return self._leases.holder(lease) or (self._leases.holder(ALL) if number in self._held_up else None)

    def _deal(self, shard: Ledger, journey: Journey, threads: ThreadPoolExecutor) -> Iterator[Report]:
        fetcher = journey.fetcher
        shard.in_flight += 1  # keeps it open until its last row has set out
        for task, needs in fetcher.line_up(() if self._must_stop() else shard.plan.tasks(), self._planner.paths):
            while self._in_flight and not (self._has_room() and fetcher.has_room(needs)):
                yield from self._collect(timeout=POLL)
            if self._must_stop():
                break
            self._in_flight[threads.submit(journey, task, fetcher.reserve(needs))] = shard, task
            shard.in_flight += 1
        shard.in_flight -= 1

    def _must_stop(self) -> bool:
        return self._used_model >= self._limit or time.monotonic() >= self._deadline

    def _has_room(self) -> bool:
        """Any row in flight may turn out to need the model, so it counts against the limit until it arrives."""
        flying = len(self._in_flight)
        return flying < self._crew.appetite + TRANSFERS and self._used_model + flying < self._limit

    def _collect(self, timeout: float) -> Iterator[Report]:
        if not self._in_flight:
            time.sleep(timeout)
        for future in wait(self._in_flight, timeout, FIRST_COMPLETED).done:
            self._record(future)
        if self._tasks_planned:
            expected = round(self._tasks_planned * max(1, self._rows / self._rows_planned))
            self._progress.show(str(self._asset), self._arrived, expected)
        for shard in [shard for shard in self._open if not shard.in_flight]:
            manifest = shard.save()
            self._leases.release(shard_name(shard.number, self._asset.settings.shards))
            self._open.remove(shard)
            if shard.contested and manifest.summary.pending and not self._must_stop():  # rows of a later list
                self._held_up[shard.number] = shard
                self._waiting.append(shard.number)
            else:
                yield shard.report(manifest)
        if time.monotonic() > self._saved + SAVE_EVERY:
            self._save_open_shards()

    def _record(self, future: Future[Arrival]) -> None:
        arrival = future.result()
        shard, task = self._in_flight.pop(future)
        shard.record(task, arrival)
        self._used_model += arrival.used_model
        self._arrived += 1
        self._refusal = self._refusal or arrival.refusal

    def _save_open_shards(self) -> None:
        for shard in self._open:
            shard.save()
        self._saved = time.monotonic()

    def _save_what_is_finished(self) -> None:
        for future in wait(self._in_flight, _LAST_WRITES).done:
            # Stopping takes scratch away from under a row, which is not that row's failure.
            if not future.exception() and (outcome := future.result().outcome) and outcome.member:
                self._record(future)
        with suppress(MachineFault, OSError):  # it must not hide the first fault, and the next run adopts the members
            self._save_open_shards()
