"""The devices of a run: a worker each, all drawing batches from one queue."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from latentmill import on_device
from latentmill.config import NamedEncoder
from latentmill.contract import Contract
from latentmill.errors import MachineFault, RowError
from latentmill.member import Part
from latentmill.progress import Progress
from latentmill.scratch import Parcel
from latentmill.weights import download
from latentmill.worker import Worker

_LANES = 2  # batches at a device: one being encoded, and one on its way in


@dataclass(frozen=True)
class Encoded:
    parts: Mapping[str, Part]
    seconds: float
    environment: Mapping[str, str]


@dataclass(eq=False)
class _Device:
    worker: Worker
    max_batch: int
    environment: Mapping[str, str]
    batches: int = 0


class Devices:
    """Each row that arrives starts one more device, until all run. A model stays until `close`."""

    def __init__(self, encoder: NamedEncoder, contract: Contract, names: tuple[str, ...], progress: Progress) -> None:
        self._encoder, self._contract, self._setting, self._progress = encoder, contract, names, progress
        self._changed = threading.Condition()
        self._queue: deque[tuple[Parcel, Future[Encoded]]] = deque()
        self._workers: list[Worker] = []
        self._unstarted: deque[str] = deque()
        self._arrived = 0
        self._loaded: list[_Device] = []
        self._fault: BaseException | None = None
        self.busy_seconds = 0.0

    def __len__(self) -> int:
        return len(self._workers)

    @property
    def appetite(self) -> int:
        """How many rows keep every lane full, with a batch to spare."""
        return (_LANES + 1) * sum(device.max_batch for device in self._loaded) + len(self._unstarted)

    def encode(self, parcel: Parcel) -> Encoded:
        future: Future[Encoded] = Future()
        with self._changed:
            if self._fault:
                raise self._fault
            self._queue.append((parcel, future))
            self._arrived += 1
            if self._arrived == 1:
                self._in_background(partial(self._start_first, self._new_worker()))
            self._start_more()
            self._changed.notify_all()
        return future.result()

    def close(self) -> None:
        self._fail(MachineFault("the run was stopped"))
        for worker in self._workers:
            worker.close()

    def _start_first(self, worker: Worker) -> None:
        """Only a worker has torch, so the first one finds out which devices there are."""
        first, *others = worker.call(on_device.choose, self._setting)
        download(self._encoder.encoder.recipe().weights, self._progress)
        with self._changed:
            self._unstarted.extend(others)
            self._start_more()
        self._load(worker, first)

    def _start_more(self) -> None:
        while self._unstarted and len(self._workers) < self._arrived and not self._fault:
            self._in_background(partial(self._load, self._new_worker(), self._unstarted.popleft()))

    def _new_worker(self) -> Worker:
        self._workers.append(Worker("device", _LANES))
        return self._workers[-1]

    def _load(self, worker: Worker, name: str) -> None:
        self._progress.say(f"Loading {self._encoder.name} on {name}")
        device = _Device(worker, *worker.call(on_device.load, self._encoder.encoder, name))
        if changes := self._encoder.contract().differences(self._contract):
            raise MachineFault(f"the weights changed while the run started ({'; '.join(changes)}); run again")
        with self._changed:
            self._loaded.append(device)
        for _ in range(_LANES):
            self._in_background(partial(self._feed, device))

    def _feed(self, device: _Device) -> None:
        while batch := self._take(device):
            try:
                results, seconds = device.worker.call(on_device.encode, [parcel for parcel, _ in batch])
                encoded = [Encoded(parts, seconds / len(batch), device.environment) for parts in results]
                answers = list(zip(batch, encoded, strict=True))
            except BaseException as error:
                with self._changed:
                    self._queue.extend(batch)
                    self._fail(error)
                return
            with self._changed:
                self.busy_seconds += seconds
                device.batches -= 1
                self._changed.notify_all()
            for (_, future), answer in answers:
                future.set_result(answer)

    def _take(self, device: _Device) -> list[tuple[Parcel, Future[Encoded]]]:
        """An idle device takes what there is. A busy one takes only a full batch that no idle one wants."""

        def my_turn() -> bool:
            if not device.batches:
                return bool(self._queue)
            others_busy = len(self._loaded) == len(self._workers) and all(other.batches for other in self._loaded)
            return others_busy and len(self._queue) >= device.max_batch

        with self._changed:
            self._changed.wait_for(lambda: self._fault or my_turn())
            device.batches += 1
            self._changed.notify_all()
            return [self._queue.popleft() for _ in range(min(device.max_batch, len(self._queue)))]

    def _in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._fail(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _fail(self, error: BaseException) -> None:
        """Every row gets this error from now on, so it must not be one that blames the row."""
        if isinstance(error, RowError):
            error = MachineFault(f"the model refused a batch: {error}")
        with self._changed:
            self._fault = self._fault or error
            while self._queue:
                self._queue.popleft()[1].set_exception(self._fault)
            self._changed.notify_all()
