"""A row with its tensors."""

import json
import warnings
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from latentmill.member import Member, dtype_of
from latentmill.store import ContractFolder

if TYPE_CHECKING:
    import torch


@dataclass
class Sample:
    id: str
    tensors: dict[str, "torch.Tensor"]
    path: str
    _head: bytes = field(repr=False)  # which costs as much to parse as a small member does to read
    _row: str = field(repr=False)

    @classmethod
    def read(cls, line: tuple[ContractFolder, str, str, str]) -> "Sample":
        folder, id, row, key = line
        member = folder.member_of(id, key)
        tensors = {}
        for name, kind, shape, start in member.layout():
            tensors[name] = _tensor(kind, shape, member.data, len(member.head) + start)
        return cls(id, tensors, folder.storage.locate(folder.member_name(key)), member.head, row)

    @cached_property
    def meta(self) -> dict[str, Any]:
        return Member(self._head).meta

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict(json.loads(self._row))

    def pin_memory(self) -> "Sample":
        """For a loader with `pin_memory`."""
        return replace(self, tensors={name: tensor.pin_memory() for name, tensor in self.tensors.items()})


def _tensor(kind: str, shape: tuple[int, ...], data: bytes | memoryview, start: int) -> "torch.Tensor":
    """It lies in the bytes that were read, which nothing else keeps. A copy would cost as much as the read."""
    if kind == "BF16":
        return _tensor("I16", shape, data, start).view(_torch().bfloat16)
    tensor: torch.Tensor = _torch().from_numpy(np.ndarray(shape, dtype_of(kind), data, start))
    return tensor


@cache
def _torch() -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # it warns once a process that bytes, as from S3, are read-only
        torch.from_numpy(np.frombuffer(b"0", np.uint8))
    return torch
