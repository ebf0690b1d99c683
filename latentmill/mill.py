"""The shard loop: list, plan, lease, send each row with work on its journey, save manifests, report.

Only the calling thread touches manifests and yields reports.
"""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass

from latentmill.ahead import TRANSFERS
from latentmill.archives.names import compressed_tar
from latentmill.config import Asset
from latentmill.crew import Crew
from latentmill.device_locks import DevicesBusy
from latentmill.errors import MachineFault
from latentmill.fetch import Fetcher, Item
from latentmill.helping import RowLease, end_help, heed_helpers
from latentmill.journey import Arrival, Journey
from latentmill.leases import ALL, POLL, Leases
from latentmill.ledger import Ledger, Report
from latentmill.lists.versions import read_list
from latentmill.manifest import Manifest
from latentmill.plan import Planner, Reason, Task
from latentmill.progress import Progress
from latentmill.rota import Rota
from latentmill.shelf import Shelf
from latentmill.status import read_status
from latentmill.store import Store

SAVE_EVERY = 60.0  # seconds
_LAST_WRITES = 5.0  # seconds that a run which must stop gives to members on their way to the store
_MET = 16  # rows in a row that needed no model, by which a helper knows that it has met the holder
_MAX_THREADS = 4096  # the crew's appetite is the real bound


@dataclass(frozen=True)
class RunOptions:
    limit: int | None = None
    max_seconds: float | None = None
    retry_failed: bool = False
    allow_shrink: bool = False
    changes_only: bool = False  # look at new, changed and due rows, and confirm no other row's media or member
    unattended: bool = False  # begin no contract that replaces another
    helps: bool = True  # with shards that other runs hold, once none is free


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
        self._rota = Rota(
            asset.settings.shards,
            self._leases,
            lambda number: Ledger(self._planner, number, crew),
            lambda text: progress.say(f"{asset}: {text}"),
            options.helps,
        )

        self._open: list[Ledger] = []
        self._refusal: MachineFault | None = None
        self._in_flight: dict[Future[Arrival], tuple[Ledger, Task, RowLease]] = {}
        self._used_model = self._arrived = self._rows = self._rows_planned = self._tasks_planned = 0
        self._saved = self._heeded = time.monotonic()

    def run(self, shards: Sequence[int]) -> Generator[Report, None, None]:
        """Report each shard as it ends."""
        encoder = self._asset.encoder.name
        if self._options.changes_only:
            shards = sorted(set(shards) & set(read_status(self._set, encoder).wanting(self._planner.media.id)))
        self._rota.add(shards)
        self._rows = sum(self._planner.samples.version.sizes[number] for number in shards)
        while self._rota:
            try:
                yield from self._grind()
            except DevicesBusy as busy:
                self._wait_for_a_device(busy)
        if self._refusal:
            raise self._refusal
        status = read_status(self._set, encoder)
        if status.latest and status.awaits_readers:
            self._set.asset(encoder).complete(status.latest)

    def _grind(self) -> Iterator[Report]:
        """Rows of the next shard set out while the last one's arrive."""
        self._crew.start(self._planner.contract)
        with (
            closing(self._planner.media),
            closing(Fetcher(self._planner.media, self._crew.scratch)) as fetcher,
            ThreadPoolExecutor(_MAX_THREADS) as threads,
            self._leases.kept(),
        ):
            try:
                while self._rota or self._open:
                    if shard := self._rota.next(self._must_stop()):
                        yield from self._deal(shard, fetcher, threads)
                    yield from self._collect(timeout=0 if shard else POLL / 5)
            except BaseException:
                fetcher.stop()
                self._crew.close()
                self._save_what_is_finished()
                raise

    def _wait_for_a_device(self, busy: DevicesBusy) -> None:
        """Without leases, or a run that has the devices could be waiting for this one's shards."""
        self._progress.say(f"{self._asset}: {busy}, so it waits for one")
        while self._open:
            self._rota.again(self._open.pop())
        self._in_flight.clear()
        while not busy.has_passed() and not self._must_stop():
            time.sleep(POLL)

    def _deal(self, shard: Ledger, fetcher: Fetcher, threads: ThreadPoolExecutor) -> Iterator[Report]:
        self._open.append(shard)
        shard.in_flight += 1  # keeps it open until its last row has set out
        for task, needs in self._line_up(shard, fetcher):
            while self._in_flight and not (self._has_room(shard) and fetcher.has_room(needs)):
                yield from self._collect(timeout=POLL)
            if self._must_stop():
                break
            lease = RowLease(self._leases, shard.name, [self._planner.contract.id, task.row.id], shard.helping)
            reserved = fetcher.reserve(needs)
            journey = Journey(task, lease, reserved, self._planner, self._shelf, self._crew, fetcher, self._deadline)
            self._in_flight[threads.submit(journey)] = shard, task, lease
            shard.in_flight += 1
        shard.in_flight -= 1

    def _line_up(self, shard: Ledger, fetcher: Fetcher) -> Iterator[tuple[Task, list[Item]]]:
        """A helper leaves a compressed tar to the one machine that reads it. It stops where it meets the holder."""

        def paths(task: Task) -> list[str]:
            return self._planner.identifier.paths(task.row)

        tasks = iter(()) if self._must_stop() else shard.plan.tasks()
        if not shard.helping:
            self._rows_planned += len(shard.plan.manifest.table)
            self._tasks_planned += len(shard.plan.positions)
            yield from fetcher.line_up(tasks, paths)
            return
        tasks = (task for task in tasks if task.reason != Reason.RETRY and not any(map(compressed_tar, paths(task))))
        looked = time.monotonic()
        for entry in reversed(list(fetcher.line_up(tasks, paths))):
            if time.monotonic() > looked + POLL:
                looked = time.monotonic()
                if not self._leases.holder(shard.name):
                    return
            if shard.reused_in_a_row >= _MET:
                return
            yield entry

    def _must_stop(self) -> bool:
        return self._used_model >= self._limit or time.monotonic() >= self._deadline

    def _has_room(self, shard: Ledger) -> bool:
        """Any row in flight may turn out to need the model, so it counts against the limit until it arrives.

        A helper fetches little ahead, since nobody else can take a row that it has.
        """
        flying, ahead = len(self._in_flight), 1 if shard.helping else TRANSFERS
        return flying < self._crew.appetite + ahead and self._used_model + flying < self._limit

    def _collect(self, timeout: float) -> Iterator[Report]:
        if not self._in_flight:
            time.sleep(timeout)
        for future in wait(self._in_flight, timeout, FIRST_COMPLETED).done:
            self._record(future)
        if time.monotonic() > self._heeded + POLL:
            heed_helpers(self._leases, (lease for *_, lease in self._in_flight.values()))
            self._heeded = time.monotonic()
        if self._tasks_planned:
            expected = round(self._tasks_planned * max(1, self._rows / self._rows_planned))
            expected = int(min(expected, self._limit + self._arrived - self._used_model))
            self._progress.show(str(self._asset), min(self._arrived, expected), expected)
        for shard in [shard for shard in self._open if not shard.in_flight]:
            manifest = None if shard.helping else self._close(shard)
            self._open.remove(shard)
            # After a merge, it may have rows of a later list.
            if not manifest or (shard.contested and manifest.summary.pending and not self._must_stop()):
                self._rota.again(shard)
            else:
                yield shard.report(manifest)
        if time.monotonic() > self._saved + SAVE_EVERY:
            self._save_open_shards()

    def _close(self, shard: Ledger) -> Manifest:
        manifest = shard.save()
        if self._leases.release(shard.name) or (shard.was_held and not self._leases.holder(shard.name)):
            end_help(self._leases, shard.name)
        return manifest

    def _record(self, future: Future[Arrival]) -> None:
        arrival = future.result()
        shard, task, _ = self._in_flight.pop(future)
        shard.record(task, arrival)
        self._used_model += arrival.used_model
        self._arrived += not shard.helping
        self._refusal = self._refusal or arrival.refusal

    def _save_open_shards(self) -> None:
        for shard in self._open:
            if not shard.helping:
                shard.save()
        self._saved = time.monotonic()

    def _save_what_is_finished(self) -> None:
        for future in wait(self._in_flight, _LAST_WRITES).done:
            # Stopping takes scratch away from under a row, which is not that row's failure.
            if not future.exception() and (outcome := future.result().outcome) and outcome.member:
                self._record(future)
        with suppress(MachineFault, OSError):  # it must not hide the first fault, and the next run adopts the members
            self._save_open_shards()
