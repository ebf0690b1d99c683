"""The CPU workers that decode and resize."""

import queue
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from latentmill.cores import cores
from latentmill.encoder import Encoder
from latentmill.errors import Crash, MachineFault
from latentmill.member import Part
from latentmill.rows import Row
from latentmill.scratch import Parcel, Scratch
from latentmill.sheet import thumbnails
from latentmill.worker import Worker

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Ready:
    """A prepared row as the run's own process sees it: the big arrays stay in the parcel."""

    parcel: Parcel
    finished: Mapping[str, Part]
    thumbnails: list[np.ndarray]


class Preparers:
    """At most one worker to a core, each started only when all the others are busy."""

    def __init__(self, encoder: Encoder, scratch: Scratch, patience: float) -> None:
        self._encoder, self._scratch, self._patience = encoder, scratch, patience
        self._idle: queue.LifoQueue[Worker | None] = queue.LifoQueue()
        for _ in range(cores()):
            self._idle.put(None)
        self._workers: list[Worker] = []
        self._lock, self._closed = threading.Lock(), False

    def prepare(self, row: Row, files: Mapping[str, Path], parts: Collection[str]) -> AbstractContextManager[Ready]:
        return self._ready(partial(_prepare, self._encoder, row, files, parts))

    def trial(self) -> AbstractContextManager[Ready]:
        """The same for a built-in clip."""
        return self._ready(partial(_prepare_trial, self._encoder))

    @contextmanager
    def _ready(self, make: Callable[[Path], Ready]) -> Iterator[Ready]:
        worker = self._idle.get()
        try:
            self._scratch.wait_for_room()
            worker = worker or self._start()
            ready = worker.call(make, self._scratch.folder)
            self._scratch.hold(ready.parcel)
        except Crash:
            if worker:
                self._retire(worker)
            worker = None
            raise
        finally:
            self._idle.put(worker)
        try:
            yield ready
        finally:
            self._scratch.release(ready.parcel)

    def close(self) -> None:
        with self._lock:
            self._closed, workers = True, list(self._workers)
        for worker in workers:
            worker.close()

    def _start(self) -> Worker:
        with self._lock:
            if self._closed:
                raise MachineFault("the run was stopped")
            self._workers.append(Worker("prepare", self._patience, environment=ONE_THREAD))
            return self._workers[-1]

    def _retire(self, worker: Worker) -> None:
        worker.close()
        with self._lock:
            self._workers.remove(worker)


def _prepare(encoder: Encoder, row: Row, files: Mapping[str, Path], parts: Collection[str], folder: Path) -> Ready:
    prepared = encoder.prepare(row, files, parts)
    for_model = [name for name in parts if name not in prepared.finished]
    arrays = {name: np.require(array, requirements=["C", "W"]) for name, array in prepared.arrays.items()}
    parcel = Parcel.wrap((for_model, arrays, prepared.notes), folder)
    return Ready(parcel, prepared.finished, thumbnails(list(prepared.pictures.values())))


def _prepare_trial(encoder: Encoder, folder: Path) -> Ready:
    from latentmill.media.trial import write_trial_clip

    row = Row({"id": "trial", "target": "trial.mp4", "text": "Stripes move to the right."})
    write_trial_clip(clip := folder / row.target, encoder.trial_frames)
    return _prepare(encoder, row, {row.target: clip}, list(encoder.parts(row)), folder)
