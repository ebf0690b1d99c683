"""A row with its tensors."""

import json
import warnings
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from latentmill.member import Member
from latentmill.store import ContractFolder

if TYPE_CHECKING:
    import torch

LINE = ["folder", "id", "row", "member", "bytes"]
Line = tuple[ContractFolder, str, str, str, int]  # of those columns, with the folder in place of its number


@dataclass
class Sample:
    id: str
    tensors: dict[str, "torch.Tensor"]
    path: str
    _head: bytes = field(repr=False)  # which costs as much to parse as a small member does to read
    _row: str = field(repr=False)

    @classmethod
    def read(cls, line: Line) -> "Sample":
        folder, id, row, key, size = line
        member, torch, tensors = folder.member(key, size, id), _torch(), {}
        for name, shape, dtype, offset, bfloat16 in member.layout():
            # It lies in the bytes that were read, which nothing else keeps. A copy would cost as much as the read.
            tensor = torch.from_numpy(np.ndarray(shape, dtype, member.data, member.start + offset))
            tensors[name] = tensor.view(torch.bfloat16) if bfloat16 else tensor
        return cls(id, tensors, folder.storage.locate(folder.member_name(key)), member.head, row)

    @cached_property
    def meta(self) -> dict[str, Any]:
        return Member(memoryview(self._head)).meta

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict(json.loads(self._row))

    def pin_memory(self) -> "Sample":
        """For a loader with `pin_memory`."""
        return replace(self, tensors={name: tensor.pin_memory() for name, tensor in self.tensors.items()})


@cache
def _torch() -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # it warns once a process that bytes are read-only
        torch.from_numpy(np.frombuffer(b"0", np.uint8))
    return torch
