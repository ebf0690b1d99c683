"""A row with its tensors."""

import json
import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from latentmill.member import Member
from latentmill.store import ContractFolder

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Sample:
    id: str
    tensors: dict[str, "torch.Tensor"]
    meta: dict[str, Any]
    row: dict[str, Any]
    path: str

    @classmethod
    def read(cls, folder: ContractFolder, id: str, row: str, key: str) -> "Sample":
        member = folder.member_of(id, key)
        return cls(id, _tensors(member), member.meta, json.loads(row), folder.storage.locate(folder.member_name(key)))

    def pin_memory(self) -> "Sample":
        """For a loader with `pin_memory`."""
        return replace(self, tensors={name: tensor.pin_memory() for name, tensor in self.tensors.items()})


def _tensors(member: Member) -> dict[str, "torch.Tensor"]:
    """They lie in the bytes that were read, which nothing else keeps. A copy would cost as much as the read."""
    import torch

    types, tensors = _types(), {}
    for name, kind, shape, data in member.layout():
        dtype = types[kind]
        tensors[name] = torch.frombuffer(data, dtype=dtype).view(shape) if data else torch.empty(shape, dtype=dtype)
    return tensors


@cache
def _types() -> dict[str, "torch.dtype"]:
    """By safetensors' names for them."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch warns once a process that bytes are not writable
        torch.frombuffer(b"0", dtype=torch.uint8)
    kinds = {"F": ("float", 16), "I": ("int", 8), "U": ("uint", 8)}
    sized = {
        f"{k}{n}": getattr(torch, f"{name}{n}")
        for k, (name, least) in kinds.items()
        for n in (8, 16, 32, 64)
        if n >= least
    }
    return sized | {"BF16": torch.bfloat16, "BOOL": torch.bool}
