"""Where a stream begins, in memory that a loader's workers share, so that lasting workers see `set_epoch` too."""

from dataclasses import dataclass, replace

import numpy as np
import torch

_MOST_WORKERS = 256
_EPOCH, _UNUSED = 0, -1  # the first number of a line, and what it is in a line that holds no position


@dataclass(frozen=True)
class Position:
    epoch: int
    consumed: int  # items that this rank has used in the epoch
    places: np.ndarray
    next_worker: int = 0
    ended: bool = False

    @classmethod
    def of(cls, line: np.ndarray) -> "Position":
        epoch, consumed, next_worker, ended, *places = line.tolist()
        return cls(epoch, consumed, np.array(places, np.int64), next_worker, bool(ended))

    def line(self) -> torch.Tensor:
        return torch.tensor([self.epoch, self.consumed, self.next_worker, self.ended, *self.places.tolist()])


class Bookmark:
    """Its first line is the user's. `StatefulDataLoader` gives each worker its own last state, and each has a line."""

    def __init__(self, shapes: int) -> None:
        start = Position(0, 0, np.zeros(shapes, np.int64))
        self._lines = start.line().repeat(1 + _MOST_WORKERS, 1).share_memory_()
        self._epoch_is_chosen = False
        self.read_by_workers = torch.zeros((), dtype=torch.bool).share_memory_()
        self._forget_workers()

    def put(self, position: Position, worker: int | None = None) -> None:
        if worker is None:
            self._forget_workers()
        self._lines[0 if worker is None else 1 + worker] = position.line()

    def choose_epoch(self, epoch: int) -> None:
        if epoch != (now := self.get()).epoch:
            self._forget_workers()
        if epoch != now.epoch or epoch != self._chosen().epoch:
            self._lines[0] = Position(epoch, 0, np.zeros_like(now.places)).line()
        self._epoch_is_chosen = True

    def get(self, in_step: bool = False) -> Position:
        """The workers take turns, so the one that was furthest speaks for all, unless it had ended an old epoch."""
        chosen, workers = self._chosen(), self._of_workers()
        if not workers:
            return chosen
        furthest = max(workers, key=lambda worker: (worker.epoch, worker.consumed))
        least = min(worker.consumed for worker in workers if worker.epoch == furthest.epoch)
        if in_step and furthest.consumed - least >= len(workers):
            raise ValueError(
                "this state cannot be resumed, since its loader did not take one item from each worker in turn; "
                "give the loader batch_size=None, and the stream the batch size"
            )
        another_is_chosen = self._epoch_is_chosen and furthest.epoch != chosen.epoch
        if another_is_chosen and furthest.ended:
            return replace(chosen, next_worker=furthest.next_worker)
        if another_is_chosen and in_step:
            raise ValueError(
                f"the loader's state is in the middle of epoch {furthest.epoch}, and set_epoch chose {chosen.epoch}; "
                f"choose {furthest.epoch}, or do not load the state"
            )
        return furthest

    def _chosen(self) -> Position:
        return Position.of(self._lines.numpy()[0])

    def _of_workers(self) -> list[Position]:
        lines = self._lines.numpy()[1:]
        return list(map(Position.of, lines[lines[:, _EPOCH] > _UNUSED]))

    def _forget_workers(self) -> None:
        self._lines[1:, _EPOCH] = _UNUSED
