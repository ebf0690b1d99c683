"""A row with its tensors."""

import json
import warnings
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from latentmill.member import dtype_of
from latentmill.store import ContractFolder

if TYPE_CHECKING:
    import torch


@dataclass
class Sample:
    id: str
    tensors: dict[str, "torch.Tensor"]
    path: str
    _meta: str = field(repr=False)  # JSON, which costs as much to parse as a small member does to read
    _row: str = field(repr=False)

    @classmethod
    def read(cls, folder: ContractFolder, id: str, row: str, key: str) -> "Sample":
        member = folder.member_of(id, key)
        tensors = {name: _tensor(kind, shape, data) for name, kind, shape, data in member.layout()}
        return cls(id, tensors, folder.storage.locate(folder.member_name(key)), member.meta_text, row)

    @cached_property
    def meta(self) -> dict[str, Any]:
        return dict(json.loads(self._meta))

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict(json.loads(self._row))

    def pin_memory(self) -> "Sample":
        """For a loader with `pin_memory`."""
        return replace(self, tensors={name: tensor.pin_memory() for name, tensor in self.tensors.items()})


def _tensor(kind: str, shape: list[int], data: memoryview) -> "torch.Tensor":
    """It lies in the bytes that were read, which nothing else keeps. A copy would cost as much as the read."""
    if kind == "BF16":
        return _tensor("I16", shape, data).view(_torch().bfloat16)
    tensor: torch.Tensor = _torch().from_numpy(np.ndarray(shape, dtype_of(kind), data))
    return tensor


@cache
def _torch() -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # it warns once a process that bytes, as from S3, are read-only
        torch.from_numpy(np.frombuffer(b"0", np.uint8))
    return torch
