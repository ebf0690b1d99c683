"""The devices of a run: a worker each, all drawing batches from one queue."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from latentmill import device_locks, on_device
from latentmill.config import NamedEncoder
from latentmill.contract import Contract
from latentmill.cores import cores
from latentmill.device_locks import DevicesBusy
from latentmill.errors import Crash, MachineFault, RowError
from latentmill.member import Part
from latentmill.progress import Progress
from latentmill.scratch import Parcel
from latentmill.weights import download
from latentmill.worker import Worker

_LANES = 2  # batches at a device: one being encoded, and one on its way in
_CALM = 256  # sound batches, after which a batch that was made smaller may double again


@dataclass(frozen=True)
class Encoded:
    parts: Mapping[str, Part]
    seconds: float
    environment: Mapping[str, str]


@dataclass(eq=False)
class _Device:
    name: str
    worker: Worker
    max_batch: int
    environment: Mapping[str, str]
    batches: int = 0


@dataclass(frozen=True)
class _Job:
    parcel: Parcel
    device: str | None  # the only one that may take it
    future: Future[Encoded]


class Devices:
    """Each row that arrives starts one more device, until all run. A model stays until `close`, or a crash."""

    def __init__(
        self, encoder: NamedEncoder, contract: Contract, names: tuple[str, ...], patience: float, progress: Progress
    ) -> None:
        self._encoder, self._contract, self._setting, self._progress = encoder, contract, names, progress
        self._patience, self._changed = patience, threading.Condition()
        self._queue = deque[_Job]()
        self._most_rows, self._calm = math.inf, 0
        self._workers: list[Worker] = []
        self._unstarted: dict[str, str | None] = {}  # with their cards
        self._locks: list[int] = []
        self._arrived = 0
        self._loaded: list[_Device] = []
        self._fault: BaseException | None = None
        self.busy_seconds = 0.0

    def __len__(self) -> int:
        return len(self._workers)

    @property
    def appetite(self) -> int:
        """How many rows keep every lane full, with a batch to spare."""
        to_load = len(self._unstarted) + len(self._workers) - len(self._loaded)
        return (_LANES + 1) * sum(device.max_batch for device in self._loaded) + to_load

    def encode(self, parcel: Parcel, device: str | None = None) -> Encoded:
        """A row may name its device only while no other row is here."""
        future: Future[Encoded] = Future()
        with self._changed:
            if self._fault:
                raise self._fault
            self._queue.append(_Job(parcel, device, future))
            self._arrived += 1
            if self._arrived == 1:
                self._in_background(partial(self._start_first, self._new_worker()))
            self._start_more()
            self._changed.notify_all()
        return future.result()

    def close(self) -> None:
        self._fail(MachineFault("the run was stopped"))
        for worker in list(self._workers):
            worker.close()
        while self._locks:
            os.close(self._locks.pop())

    def _start_first(self, worker: Worker) -> None:
        """Only a worker has torch, so the first one finds out which devices there are."""
        cards = worker.call(on_device.choose, self._setting)
        download(self._encoder.encoder.recipe().weights, self._progress)
        with self._changed:
            self._unstarted = dict(cards)
            if not (first := self._lock_one()):
                raise DevicesBusy(filter(None, cards.values()))
            self._start_more()
        self._load(worker, first)

    def _start_more(self) -> None:
        """A card that another run had is taken up once that lets it go."""
        while len(self._workers) < self._arrived and (name := self._lock_one()):
            self._in_background(partial(self._load, self._new_worker(), name))

    def _lock_one(self) -> str | None:
        if self._fault:
            return None
        for name, card in self._unstarted.items():
            if card:
                if (held := device_locks.lock(card)) is None:
                    continue
                self._locks.append(held)
            del self._unstarted[name]
            return name
        return None

    def _new_worker(self) -> Worker:
        allowance = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(cores())}
        self._workers.append(Worker("device", self._patience, _LANES, allowance if cores() != os.cpu_count() else {}))
        return self._workers[-1]

    def _load(self, worker: Worker, name: str) -> None:
        self._progress.say(f"Loading {self._encoder.name} on {name}")
        device = _Device(name, worker, *worker.call(on_device.load, self._encoder.encoder, name))
        if changes := self._encoder.contract().differences(self._contract):
            raise MachineFault(f"the weights changed while the run started ({'; '.join(changes)}); run again")
        with self._changed:
            self._loaded.append(device)
        for _ in range(_LANES):
            self._in_background(partial(self._feed, device))

    def _feed(self, device: _Device) -> None:
        while batch := self._take(device):
            try:
                results, seconds = device.worker.call(on_device.encode, [job.parcel for job in batch])
                encoded = [Encoded(parts, seconds / len(batch), device.environment) for parts in results]
                answers = list(zip(batch, encoded, strict=True))
            except (Crash, RowError) as error:
                self._recover(device, batch, error if isinstance(error, Crash) else Crash(f"the model said: {error}"))
                continue
            except BaseException as error:
                with self._changed:
                    self._queue.extend(batch)
                    self._fail(error)
                return
            with self._changed:
                self.busy_seconds += seconds
                self._calm += 1
                self._most_rows *= 1 if self._calm % _CALM else 2
                device.batches -= 1
                self._changed.notify_all()
            for job, answer in answers:
                job.future.set_result(answer)

    def _recover(self, device: _Device, batch: list[_Job], crash: Crash) -> None:
        """A batch that did not fit is split. After any other crash the worker is replaced, and each row is told."""
        with self._changed:
            device.batches -= 1
            self._changed.notify_all()
            first = device in self._loaded and not self._fault  # its other lane may have met the crash already
            if first and crash.out_of_memory and len(batch) > 1:
                self._most_rows, self._calm = min(self._most_rows, len(batch) // 2), 0
                self._progress.say(f"{device.name} ran out of memory; batches now have {self._most_rows} rows")
                self._queue.extendleft(reversed(batch))
                batch = []
            if first and not (crash.out_of_memory and device.worker.is_running()):
                self._progress.say(f"On {device.name}, {crash}")
                self._loaded.remove(device)
                self._workers.remove(device.worker)
                self._in_background(partial(self._replace, device, self._new_worker()))
            for job in batch:
                told = Crash(str(crash), crash.out_of_memory, device.name)
                told.__cause__ = crash
                job.future.set_exception(self._fault or told)

    def _replace(self, device: _Device, worker: Worker) -> None:
        device.worker.close()
        self._load(worker, device.name)

    def _take(self, device: _Device) -> list[_Job]:
        """An idle device takes what there is. A busy one takes only a full batch that no idle one wants."""

        def rows() -> int:
            return int(min(device.max_batch, self._most_rows))

        def my_turn() -> bool:
            if not self._queue or self._queue[0].device not in (None, device.name):
                return False
            others_busy = len(self._loaded) == len(self._workers) and all(other.batches for other in self._loaded)
            return not device.batches or (others_busy and len(self._queue) >= rows())

        with self._changed:
            self._changed.wait_for(lambda: self._fault or device not in self._loaded or my_turn())
            if device not in self._loaded:
                return []
            device.batches += 1
            self._changed.notify_all()
            return [self._queue.popleft() for _ in range(min(rows(), len(self._queue)))]

    def _in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._fail(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _fail(self, error: BaseException) -> None:
        """Every row gets this error from now on, so it must not be one that blames the row."""
        if isinstance(error, Crash | RowError):
            error, cause = MachineFault(f"the model did not load: {error}"), error
            error.__cause__ = cause
        with self._changed:
            self._fault = self._fault or error
            while self._queue:
                self._queue.popleft().future.set_exception(self._fault)
            self._changed.notify_all()
