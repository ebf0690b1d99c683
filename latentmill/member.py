"""A member: one row's tensors, as a safetensors file that can check itself and be taken apart."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from pydantic_core import from_json

from latentmill.contract import member_key
from latentmill.errors import BadRow, DamagedMember

# The checksum covers the whole file, header included, with its own 32 digits read as zeros.
_CHECKSUM = "latentmill_xxh128"
_MARK = f'"{_CHECKSUM}":"'.encode()
_BLANK = b"0" * 32


@dataclass(frozen=True)
class Part:
    """Some of a member's tensors and `meta`. For bfloat16, use `ml_dtypes.bfloat16`."""

    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    finite: bool = True  # False if the model gave NaN or infinity on the way, which integers cannot show

    def renamed(self, old: str, new: str) -> "Part":
        """For a part that stands in for another of its kind."""
        return replace(self, tensors={name.replace(old, new, 1): tensor for name, tensor in self.tensors.items()})


class Member:
    def __init__(self, data: bytes | memoryview) -> None:
        self.data, self._tensors = data, from_json(_head(data)[8:])
        self._entries = self._tensors.pop("__metadata__")

    @classmethod
    def pack(cls, parts: Mapping[str, Part], digests: Mapping[str, str], meta_entry: str) -> "Member":
        tensors = {name: np.asarray(t, order="C") for part in parts.values() for name, t in part.tensors.items()}
        spoiled = [name for name, tensor in tensors.items() if not np.isfinite(tensor).all()]
        for name in spoiled + [name for name, part in parts.items() if not part.finite]:
            raise BadRow(f"the model gave NaN or infinity in {name!r}; try a higher `precision`")
        contents = {
            name: {"digest": digests[name], "tensors": list(parts[name].tensors), "meta": list(parts[name].meta)}
            for name in digests
        }
        header = {
            meta_entry: json.dumps({k: v for name in digests for k, v in parts[name].meta.items()}, allow_nan=False),
            "latentmill_meta": meta_entry,
            "latentmill_parts": json.dumps(contents),
            "latentmill_key": member_key(digests),
            _CHECKSUM: _BLANK.decode(),
        }
        data = safetensors.numpy.save(tensors, header)
        return cls(data.replace(_MARK + _BLANK, _MARK + _checksums(data)[1], 1))

    @classmethod
    def check(cls, data: bytes | memoryview, key: str) -> "Member":
        """The member in these bytes, if they are whole and belong under this key."""
        written, actual = _checksums(data)
        if written != actual:
            raise DamagedMember("does not match its checksum")
        member = cls(data)
        if member._entries.get("latentmill_key") != key:
            raise DamagedMember("holds another row's tensors")
        return member

    @property
    def digests(self) -> dict[str, str]:
        return {name: part["digest"] for name, part in self._contents.items()}

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: tensor["shape"] for name, tensor in self._tensors.items()}

    @property
    def meta(self) -> dict[str, Any]:
        return dict(json.loads(self.meta_text))

    @property
    def meta_text(self) -> str:
        return str(self._entries[self._entries["latentmill_meta"]])

    def part(self, name: str) -> Part:
        contents, meta = self._contents[name], self.meta
        return Part(
            {key: self.tensor(key) for key in contents["tensors"]}, {key: meta[key] for key in contents["meta"]}
        )

    def tensor(self, name: str) -> np.ndarray:
        [(kind, shape, data)] = [found for its_name, *found in self.layout() if its_name == name]
        return np.frombuffer(data, dtype_of(kind)).reshape(shape)

    def layout(self) -> Iterator[tuple[str, Any, Any, Any]]:
        """Each tensor's name, safetensors' name for its type, its shape and a view of its bytes."""
        body = memoryview(self.data)[8 + int.from_bytes(self.data[:8], "little") :]
        for name, tensor in self._tensors.items():
            yield name, tensor["dtype"], tensor["shape"], body[slice(*tensor["data_offsets"])]

    @cached_property
    def _contents(self) -> Any:
        return json.loads(self._entries["latentmill_parts"])


@cache
def dtype_of(name: str) -> "np.typing.DTypeLike":
    """From safetensors' name for it, such as F32."""
    if name == "BF16":
        import ml_dtypes  # takes over half a second, which only those who use it should pay

        return ml_dtypes.bfloat16  # type: ignore[no-any-return]
    return "?" if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}"


def _head(data: bytes | memoryview) -> bytes:
    return bytes(data[: 8 + int.from_bytes(data[:8], "little")])


def _checksums(data: bytes | memoryview) -> tuple[bytes, bytes]:
    """The checksum that the file states, and the one that it has."""
    start = (head := _head(data)).find(_MARK) + len(_MARK)
    hasher = xxhash.xxh3_128(head[:start] + _BLANK)
    hasher.update(memoryview(data)[(end := start + len(_BLANK)) :])
    return head[start:end], hasher.hexdigest().encode()
