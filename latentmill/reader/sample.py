"""A row with its tensors."""

import json
import warnings
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from numpy import ndarray  # a module with `__getattr__` is slow to look names up in

from latentmill.member import Member
from latentmill.store import ContractFolder, member_in

if TYPE_CHECKING:
    import torch

LINE = ["folder", "id", "row", "member", "bytes"]
Line = tuple[ContractFolder, str, str, str, int]  # of those columns, with the folder in place of its number


@dataclass
class Sample:
    id: str
    tensors: dict[str, "torch.Tensor"]
    _folder: str = field(repr=False)
    _key: str = field(repr=False)
    _head: bytes = field(repr=False)  # which costs as much to parse as a small member does to read
    _row: str = field(repr=False)

    @classmethod
    def read(cls, line: Line) -> "Sample":
        folder, id, row, key, size = line
        member, from_numpy, tensors = folder.member(key, size, id), _from_numpy(), {}
        for name, shape, dtype, offset, bfloat16 in member.layout():
            # It lies in the bytes that were read, which nothing else keeps. A copy would cost as much as the read.
            tensor = from_numpy(ndarray(shape, dtype, member.data, member.start + offset))
            tensors[name] = _as_bfloat16(tensor) if bfloat16 else tensor
        return cls(id, tensors, folder.address, key, member.head, row)

    @property
    def path(self) -> str:
        return member_in(self._folder, self._key)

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
def _from_numpy() -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # it warns once a process that bytes are read-only
        torch.from_numpy(ndarray(1, "u1", b"0"))
    return torch.from_numpy


def _as_bfloat16(tensor: "torch.Tensor") -> "torch.Tensor":
    import torch

    return tensor.view(torch.bfloat16)
