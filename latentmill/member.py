"""A member: one row's tensors, as a safetensors file that can check itself and be taken apart."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash

from latentmill.contract import member_key
from latentmill.errors import BadRow, DamagedMember

# The checksum covers the whole file, header included, with its own 32 digits read as zeros.
_CHECKSUM = "latentmill_xxh128"
_MARK = f'"{_CHECKSUM}":"'.encode()
_BLANK = b"0" * 32
_BEFORE_TENSORS = b'"},"'  # safetensors puts the text entries first, and escapes the quotes in them

Place = tuple[str, str, tuple[int, ...], int]  # a tensor's name, type (as F32), shape, and start after the head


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
        """Its `head` alone gives all but the tensors."""
        self.data, self.head = data, bytes(data[: 8 + int.from_bytes(data[:8], "little")])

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
        blank = cls(data := safetensors.numpy.save(tensors, header))
        assert blank.shapes.keys() == tensors.keys(), "this safetensors orders its header in another way"
        return cls(data.replace(_MARK + _BLANK, _MARK + blank._checksums()[1], 1))

    @classmethod
    def check(cls, data: bytes | memoryview, key: str) -> "Member":
        """The member in these bytes, if they are whole and belong under this key."""
        written, actual = (member := cls(data))._checksums()
        if written != actual:
            raise DamagedMember("does not match its checksum")
        if f'"latentmill_key":"{key}"'.encode() not in member.head:
            raise DamagedMember("holds another row's tensors")
        return member

    @property
    def digests(self) -> dict[str, str]:
        return {name: part["digest"] for name, part in self._contents.items()}

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, _, shape, _ in self.layout()}

    @property
    def meta(self) -> dict[str, Any]:
        return dict(json.loads(self._entries[self._entries["latentmill_meta"]]))

    def part(self, name: str) -> Part:
        contents, meta = self._contents[name], self.meta
        return Part(
            {key: self.tensor(key) for key in contents["tensors"]}, {key: meta[key] for key in contents["meta"]}
        )

    def tensor(self, name: str) -> np.ndarray:
        [(kind, shape, start)] = [found[1:] for found in self.layout() if found[0] == name]
        return np.ndarray(shape, dtype_of(kind), self.data, len(self.head) + start)

    def layout(self) -> tuple[Place, ...]:
        return _layout(self.head.partition(_BEFORE_TENSORS)[2])

    @cached_property
    def _entries(self) -> Any:
        return json.loads(self.head[8:])["__metadata__"]

    @cached_property
    def _contents(self) -> Any:
        return json.loads(self._entries["latentmill_parts"])

    def _checksums(self) -> tuple[bytes, bytes]:
        """The checksum that the file states, and the one that it has."""
        start = self.head.find(_MARK) + len(_MARK)
        hasher = xxhash.xxh3_128(self.head[:start] + _BLANK)
        hasher.update(memoryview(self.data)[(end := start + len(_BLANK)) :])
        return self.head[start:end], hasher.hexdigest().encode()


@lru_cache(1024)
def _layout(rest: bytes) -> tuple[Place, ...]:
    """Members share few layouts, and parsing one costs a tenth of a small read."""
    tensors = json.loads(b'{"' + rest) if rest else {}
    return tuple((name, each["dtype"], tuple(each["shape"]), each["data_offsets"][0]) for name, each in tensors.items())


@cache
def dtype_of(name: str) -> np.dtype:
    """From safetensors' name for it, such as F32."""
    if name == "BF16":
        import ml_dtypes  # takes over half a second, which only those who use it should pay

        return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
    return np.dtype("?" if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}")
