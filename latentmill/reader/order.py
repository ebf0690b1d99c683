"""An epoch's order and its steps: rules on numbers alone.

Each occurrence of a row has a key, which a hash of the seed, the epoch and its id decides. How far an epoch has come is
then one key for each shape, whatever the number of ranks, and whatever rows have been added since.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash


@dataclass(frozen=True)
class Occurrences:
    """In the list's order, with a row's repeats together."""

    rows: np.ndarray
    names: np.ndarray  # hashes of the id and the repeat
    shapes: np.ndarray  # numbers

    @classmethod
    def of(cls, ids: Sequence[str], repeats: np.ndarray, shapes: np.ndarray) -> "Occurrences":
        hashes = np.fromiter((xxhash.xxh3_64_intdigest(id.encode()) for id in ids), np.uint64, len(repeats))
        rows = np.repeat(np.arange(len(repeats), dtype=np.int32), repeats)
        repeat = np.arange(len(rows)) - (np.cumsum(repeats) - repeats)[rows]
        return cls(rows, _mix(hashes[rows] + repeat.astype(np.uint64)), shapes[rows])

    def keys(self, seed: int | None, epoch: int) -> np.ndarray:
        """Without a seed, the list's order."""
        if seed is None:
            return np.arange(len(self.rows))
        salt = np.uint64(xxhash.xxh3_64_intdigest(f"{seed} {epoch}".encode()))
        return np.asarray(_mix(self.names ^ salt) >> np.uint64(2), np.int64)


@dataclass(frozen=True)
class Steps:
    """What is left of an epoch. What cannot fill a step sits it out."""

    rows: np.ndarray  # [steps, the samples of all ranks]
    ends: np.ndarray  # the key just past each step's last
    shapes: np.ndarray | None  # each step's, unless they mix shapes

    @classmethod
    def of(cls, all: Occurrences, keys: np.ndarray, places: np.ndarray, width: int, by_shape: bool) -> "Steps":
        """`places` has, for each shape, the lowest key that has not been used."""
        left = np.flatnonzero(keys >= places[all.shapes])
        left = left[np.argsort(keys[left])]
        groups = [left]
        if by_shape:
            shapes = all.shapes[left]
            groups = np.split(left[np.argsort(shapes, kind="stable")], np.bincount(shapes).cumsum()[:-1])
        steps = np.concatenate([group[: len(group) // width * width].reshape(-1, width) for group in groups])
        steps = steps[np.argsort(keys[steps[:, -1]], kind="stable")]
        return cls(all.rows[steps], keys[steps[:, -1]] + 1, all.shapes[steps[:, -1]] if by_shape else None)

    def __len__(self) -> int:
        return len(self.rows)

    def passed(self, places: np.ndarray, first: int, stop: int) -> np.ndarray:
        """The places after these steps too."""
        if self.shapes is None:
            return np.maximum(places, self.ends[stop - 1]) if stop > first else places
        np.maximum.at(places := places.copy(), self.shapes[first:stop], self.ends[first:stop])
        return places


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, which makes every bit depend on every other."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))
