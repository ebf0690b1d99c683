"""The CPU workers that decode and resize."""

import os
import queue
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from latentmill.encoder import Encoder
from latentmill.errors import MachineFault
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

    def __init__(self, encoder: Encoder, scratch: Scratch) -> None:
        self._encoder, self._scratch = encoder, scratch
        self._idle: queue.LifoQueue[Worker | None] = queue.LifoQueue()
        for _ in range(cores()):
            self._idle.put(None)
        self._workers: list[Worker] = []
        self._lock, self._closed = threading.Lock(), False

    @contextmanager
    def prepare(self, row: Row, files: Mapping[str, Path], parts: Collection[str]) -> Iterator[Ready]:
        worker = self._idle.get()
        try:
            self._scratch.wait_for_room()
            worker = worker or self._start()
            ready = worker.call(_prepare, self._encoder, row, files, parts, self._scratch.folder)
            self._scratch.hold(ready.parcel)
        except MachineFault as fault:
            fault.args = (f"{fault} (while preparing row {row.id!r})",)
            raise
        finally:
            self._idle.put(worker)
        try:
            yield ready
        finally:
            self._scratch.release(ready.parcel)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()

    def _start(self) -> Worker:
        with self._lock:
            if self._closed:
                raise MachineFault("the run was stopped")
            self._workers.append(Worker("prepare", environment=ONE_THREAD))
            return self._workers[-1]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _prepare(encoder: Encoder, row: Row, files: Mapping[str, Path], parts: Collection[str], folder: Path) -> Ready:
    prepared = encoder.prepare(row, files, parts)
    for_model = [name for name in parts if name not in prepared.finished]
    arrays = {name: np.require(array, requirements=["C", "W"]) for name, array in prepared.arrays.items()}
    parcel = Parcel.wrap((for_model, arrays, prepared.notes), folder)
    return Ready(parcel, prepared.finished, thumbnails(list(prepared.pictures.values())))
