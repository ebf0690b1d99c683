"""Where a stream begins, in memory that a loader's workers share, so that lasting workers see `set_epoch` too."""

from dataclasses import dataclass

import numpy as np
import torch

_MOST_WORKERS = 256


@dataclass(frozen=True)
class Position:
    epoch: int
    consumed: int  # items that this rank has used in the epoch
    places: np.ndarray
    next_worker: int = 0
    ended: bool = False


class Bookmark:
    """Its first line is the user's. `StatefulDataLoader` gives each worker its own last state, and each has a line."""

    def __init__(self, shapes: int) -> None:
        self._lines = torch.empty(1 + _MOST_WORKERS, 4 + shapes, dtype=torch.int64).share_memory_()
        self._epoch_is_chosen = False
        self.read_by_workers = torch.zeros((), dtype=torch.bool).share_memory_()
        self.put(Position(0, 0, np.zeros(shapes, np.int64)))

    def put(self, position: Position, worker: int | None = None) -> None:
        if worker is None:
            self._lines[1:, 0] = -1
        self._write(0 if worker is None else 1 + worker, position)

    def choose_epoch(self, epoch: int) -> None:
        if epoch != (now := self.get()).epoch:
            self._lines[1:, 0] = -1
        if epoch != now.epoch or epoch != self._lines[0, 0]:
            self._write(0, Position(epoch, 0, np.zeros_like(now.places)))
        self._epoch_is_chosen = True

    def get(self, in_step: bool = False) -> Position:
        """The workers take turns, so the one that was furthest speaks for all, unless it had ended an old epoch."""
        lines = self._lines.numpy()
        chosen, of_workers = lines[0].copy(), lines[1:][lines[1:, 0] >= 0]
        if len(of_workers):
            latest = of_workers[of_workers[:, 0] == of_workers[:, 0].max()]
            furthest = latest[latest[:, 1].argmax()]
            if in_step and np.ptp(latest[:, 1]) >= len(of_workers):
                raise ValueError(
                    "this state cannot be resumed, since its loader did not take one item from each worker in turn; "
                    "give the loader batch_size=None, and the stream the batch size"
                )
            another_is_chosen = self._epoch_is_chosen and furthest[0] != chosen[0]
            if in_step and another_is_chosen and not furthest[3]:
                raise ValueError(
                    f"the loader's state is in the middle of epoch {furthest[0]}, and set_epoch chose {chosen[0]}; "
                    f"choose {furthest[0]}, or do not load the state"
                )
            if another_is_chosen and furthest[3]:
                chosen[2] = furthest[2]
            else:
                chosen = furthest
        epoch, consumed, next_worker, ended = chosen[:4].tolist()
        return Position(epoch, consumed, chosen[4:], next_worker, bool(ended))

    def _write(self, line: int, position: Position) -> None:
        numbers = [position.epoch, position.consumed, position.next_worker, position.ended, *position.places.tolist()]
        self._lines[line] = torch.tensor(numbers)
