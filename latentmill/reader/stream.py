"""A dataset as a stream for training: in an order that can be resumed, and read ahead."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.utils.data import IterableDataset, get_worker_info

from latentmill.ahead import ahead_if_slow
from latentmill.reader.bookmark import Bookmark, Position
from latentmill.reader.columns import epoch_repeats, main_shapes
from latentmill.reader.dataset import Dataset
from latentmill.reader.order import Occurrences, Steps
from latentmill.reader.sample import LINE, Line, Sample
from latentmill.sampling.numbers import whole

_BYTES_AHEAD = 128 << 20  # in each worker
_ROWS_AT_ONCE = 2048


class Stream(IterableDataset[Sample | list[Sample]]):
    def __init__(
        self, dataset: Dataset, rank: int, world_size: int, seed: int, shuffle: bool, batch_size: int | None
    ) -> None:
        self.rank, self.world_size, self.contract = rank, world_size, dataset.contract
        self.batch_size = None if batch_size is None else whole("batch_size", batch_size, 1)
        self._seed, self._folders = whole("seed", seed) if shuffle else None, dataset.folders
        self._table, self._shared = dataset.table.select(LINE), None
        self._size = pc.mean(dataset.table["bytes"]).as_py() or 0
        self._ahead = max(2, _BYTES_AHEAD // (pc.max(dataset.table["bytes"]).as_py() or 1))
        shapes = main_shapes(dataset.table)
        self._shapes: list[str] = shapes.dictionary.to_pylist()
        self._all = Occurrences.of(dataset.ids, epoch_repeats(dataset.table), shapes.indices.to_numpy())
        self._bookmark = Bookmark(len(self._shapes))
        self._reached: Callable[[], Position] | None = None
        self._joined, self._last_steps = dataset.joined, dict[bytes, Steps]()
        self._loaded = self._resumed = False  # by a `StatefulDataLoader`, which then does not begin at worker 0
        if not len(self):
            raise ValueError(
                f"no step can be filled (samples: {len(self._all.rows)}, shapes: {len(self._shapes)}, ranks: "
                f"{self.world_size}, samples for each: {self.batch_size or 1}); it takes a batch for each rank, "
                "all of one shape, so use fewer ranks or a smaller batch_size"
            )

    @property
    def epoch(self) -> int:
        return self._bookmark.get().epoch

    def set_epoch(self, epoch: int) -> None:
        """A place that was loaded holds until another epoch is chosen."""
        self._bookmark.choose_epoch(whole("epoch", epoch, 0))
        self._reached = None

    def __len__(self) -> int:
        """The items that this rank has left in the epoch."""
        return len(self._steps(self._bookmark.get()))

    def __iter__(self) -> Iterator[Sample | list[Sample]]:
        self._reached, self._resumed, self._loaded = None, self._loaded, False
        return self._items()

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """After this rank's loop has used that many items in the epoch, counting those before any resumption.

        Without a number it is after what this copy has yielded, which is what `StatefulDataLoader` asks its workers.
        """
        if consumed is None:
            if self._bookmark.read_by_workers and not get_worker_info():
                raise ValueError("a loader's workers read ahead of the loop, so state_dict needs the number `consumed`")
            position = self._reached() if self._reached else self._start()
        else:
            steps = self._steps(position := self._start())
            if not 0 <= (taken := whole("consumed", consumed) - position.consumed) <= len(steps):
                raise ValueError(
                    f"consumed is {consumed}, and in epoch {position.epoch} it can be {position.consumed} to "
                    f"{position.consumed + len(steps)}; count from the epoch's start, or on from state['consumed']"
                )
            position = Position(position.epoch, position.consumed + taken, steps.passed(position.places, 0, taken))
        places = {shape: self._name(int(place)) for shape, place in zip(self._shapes, position.places, strict=True)}
        state = {**self._terms, "epoch": position.epoch, "consumed": position.consumed, "places": places}
        return state if consumed is not None else state | {"next_worker": position.next_worker, "ended": position.ended}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in {*self._terms, "epoch", "consumed", "places"}.difference(state):
            raise ValueError(f"the state has no {name!r}; give one that a stream's state_dict made")
        for name, ours in self._terms.items():
            if state[name] != ours:
                raise ValueError(f"the state has {name} {state[name]}, and this stream has {ours}; make them the same")
        places = np.array([self._place(state["places"].get(shape)) for shape in self._shapes], np.int64)
        position, self._reached = Position(state["epoch"], state["consumed"], places), None
        if "next_worker" in state:
            self._loaded = True
            worker = info.id if (info := get_worker_info()) else 0
            self._bookmark.put(replace(position, next_worker=state["next_worker"], ended=state["ended"]), worker)
        else:
            self._bookmark.put(position)

    def __getstate__(self) -> dict[str, Any]:
        """Workers that are spawned, and not forked, get the rows as a tensor, which torch shares and does not copy."""
        if self._shared is None:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self._table.schema) as writer:
                writer.write_table(self._table)
            self._shared = torch.from_numpy(np.frombuffer(sink.getvalue(), np.uint8).copy())  # type: ignore[assignment]
        return vars(self) | {"_table": None, "_reached": None, "_last_steps": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _table=pa.ipc.open_stream(pa.py_buffer(state["_shared"].numpy())).read_all())

    @property
    def _terms(self) -> dict[str, Any]:
        return {
            "contract": self.contract.id,
            "shuffle": self._seed is not None,
            "seed": self._seed,
            "joined": self._joined,
        }

    def _steps(self, position: Position) -> Steps:
        if (start := np.append(position.places, position.epoch).tobytes()) not in self._last_steps:
            keys, width = self._all.keys(self._seed, position.epoch), self.world_size * (self.batch_size or 1)
            self._last_steps = {start: Steps.of(self._all, keys, position.places, width, self.batch_size is not None)}
        return self._last_steps[start]

    def _start(self, in_step: bool = False) -> Position:
        position = self._bookmark.get(in_step)
        return position if self._resumed else replace(position, next_worker=0)

    def _items(self) -> Iterator[Sample | list[Sample]]:
        """A loader takes from its workers in turn, so each has every few steps."""
        worker, workers = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
        start, size = self._start(in_step=True), self.batch_size or 1
        self._bookmark.read_by_workers.fill_(bool(info))
        steps = self._steps(start)
        mine = range((worker - start.next_worker) % workers, len(steps), workers)
        samples = self._samples(steps.rows[mine.start :: workers, self.rank * size : (self.rank + 1) * size].ravel())
        places, passed, stop = start.places, 0, 0

        def reached() -> Position:
            nonlocal places, passed
            places, passed = steps.passed(places, passed, stop), stop
            return Position(start.epoch, start.consumed + stop, places, worker + 1, stop == len(steps))

        def take(step: int) -> Sample | list[Sample]:
            nonlocal stop
            item = list(islice(samples, size)) if self.batch_size else next(samples)
            stop, self._reached = step + 1, reached
            return item

        for step in mine:
            yield take(step)  # a variable here would keep each item until the next was read

    def _samples(self, rows: np.ndarray) -> Iterator[Sample]:
        def lines(start: int) -> Iterator[Line]:
            folders, *others = self._table.take(rows[start : start + _ROWS_AT_ONCE]).to_pydict().values()
            return zip(map(self._folders.__getitem__, folders), *others, strict=True)

        _keep_freed_memory()
        starts = range(0, len(rows), _ROWS_AT_ONCE)
        return ahead_if_slow(Sample.read, chain.from_iterable(map(lines, starts)), self._size, self._ahead)

    def _name(self, place: int) -> int | list[str | int] | None:
        """Without shuffling, keys move as the list grows. So the state names the last row used, and which repeat."""
        if self._seed is not None or not place:
            return place or None
        row = self._all.rows[place - 1]
        return [self._table["id"][row].as_py(), place - int(self._all.rows.searchsorted(row))]

    def _place(self, name: Any) -> int:
        if self._seed is not None or not name:
            return int(name or 0)
        if (row := pc.index(self._table["id"], name[0]).as_py()) < 0:
            raise ValueError(f"the state stopped at row {name[0]!r}, which is gone; resume from a snapshot that has it")
        return min(int(self._all.rows.searchsorted(row)) + int(name[1]), int(self._all.rows.searchsorted(row + 1)))


@cache
def _keep_freed_memory() -> None:
    """Until glibc has freed a large block, it hands back each batch of small members, and faults the next in anew."""
    np.empty(30 << 20, np.uint8)
