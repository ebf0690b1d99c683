"""The mean and spread of an asset's tensors, in one pass, and the Fréchet distance between two such."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from latentmill.ahead import ahead
from latentmill.contract import Contract
from latentmill.encoder import Observed
from latentmill.errors import UsageError
from latentmill.files import replace_whole
from latentmill.manifest import lines
from latentmill.progress import Progress, shown
from latentmill.reader import Dataset

_BLOCK = 2048  # observations to one matrix product
_RIDGE = 1e-4


@dataclass(frozen=True)
class Statistics:
    contract: Contract
    over: str
    count: int
    mean: np.ndarray
    spread: np.ndarray  # unbiased: the covariance, or each channel's variance

    def frechet(self, other: "Statistics") -> float:
        ours, theirs = (each.spread + _RIDGE * np.eye(len(each.mean)) for each in (self, other))
        # The product's eigenvalues are those of this symmetric matrix, which has no imaginary rounding errors.
        values, vectors = np.linalg.eigh(ours)
        root = vectors * np.sqrt(values.clip(0))
        shared = np.sqrt(np.linalg.eigvalsh(root.T @ theirs @ root).clip(0)).sum()
        return max(0.0, float(((self.mean - other.mean) ** 2).sum() + ours.trace() + theirs.trace() - 2 * shared))

    def save(self, path: Path, sampler: Mapping[str, Any]) -> None:
        spread = {"cov": self.spread} if self.spread.ndim == 2 else {"std": np.sqrt(self.spread)}
        texts = {"contract": self.contract.id, "over": self.over}
        texts |= {"terms": json.dumps(asdict(self.contract)), "sampler": json.dumps(sampler)}
        np.savez(sink := io.BytesIO(), mean=self.mean, count=self.count, **spread, **texts)  # type: ignore[arg-type]
        replace_whole(path, sink.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Statistics":
        try:
            with np.load(io.BytesIO(path.read_bytes())) as file:
                contract = Contract(**json.loads(str(file["terms"])))
                spread = file["cov"] if "cov" in file else file["std"] ** 2
                return cls(contract, str(file["over"]), int(file["count"]), file["mean"], spread)
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
            raise UsageError(f"{path} holds no statistics; write it again with `latentmill stats --to`") from None


def measure(dataset: Dataset, observed: Observed, over: str, label: str, progress: Progress) -> Statistics:
    def observations(line: Mapping[str, Any]) -> np.ndarray:
        member = dataset.folders[line["folder"]].member(line["member"], of_row=line["id"])
        values = np.moveaxis(member.tensor(observed.tensor), observed.channel_axis, -1)
        values = values.mean(-2, dtype=np.float64) if over == "clips" else values
        return np.asarray(values).reshape(-1, values.shape[-1])

    rows = lines(dataset.table.select(["folder", "id", "member"]))
    arrays = shown(ahead(observations, rows, 4), label, len(dataset), progress)
    count, mean, scatter = moments(arrays, observed.covariance)
    if count < 2:
        raise UsageError(f"{label} has {count} observation, and a spread takes two; encode more rows")
    return Statistics(dataset.contract, over, count, mean, scatter / (count - 1))


def moments(arrays: Iterable[np.ndarray], covariance: bool) -> tuple[int, Any, Any]:
    """The count, the mean and the summed squares about it. Blocks are centred, so a large mean costs no digits."""
    count, mean, scatter = 0, 0.0, 0.0
    for block in _blocks(arrays):
        block -= (centre := block.mean(0))
        shift, total = centre - mean, count + len(block)
        apart = np.concatenate([block, shift[None] * np.sqrt(count * len(block) / total)])
        scatter = scatter + (apart.T @ apart if covariance else (apart**2).sum(0))
        count, mean = total, mean + shift * len(block) / total
    return count, mean, scatter


def _blocks(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    waiting, size = list[np.ndarray](), 0
    for array in chain(arrays, [None]):
        if array is not None:
            waiting.append(array)
            size += len(array)
        if size >= (1 if array is None else _BLOCK):
            yield np.concatenate(waiting, dtype=np.float64)
            waiting, size = [], 0
