"""A member: one row's tensors, as a safetensors file that can check itself and be taken apart."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import xxhash

from latentmill.contract import member_key
from latentmill.errors import BadRow, DamagedMember

# After 8 bytes that give its length, the header opens with the checksum and the key, so that checking parses nothing.
_OPENING = '{"__metadata__":{"latentmill_xxh128":"'
_BLANK = "0" * 32
_COVERED = 8 + len(_OPENING + _BLANK)  # the checksum is of all from here on, seeded with where the tensors start


class Place(NamedTuple):
    """Of a tensor in a member."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int  # after the head
    bfloat16: bool  # then `dtype` is int16, since numpy has no such type


@dataclass(frozen=True)
class Part:
    """Some of a member's tensors and `meta`. For bfloat16, use `ml_dtypes.bfloat16`."""

    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    finite: bool = True  # False if the model gave NaN or infinity on the way, which integers cannot show

    def renamed(self, old: str, new: str) -> "Part":
        """For a part that stands in for another of its kind."""
        return replace(self, tensors={name.replace(old, new, 1): tensor for name, tensor in self.tensors.items()})


class RunningChecksum:
    """Of a buffer that is being filled. Taken only at the end, it would fetch a large one from memory again."""

    def __init__(self) -> None:
        self._buffer: object = None
        self._taken, self._state = 0, xxhash.xxh3_128()

    def __call__(self, data: memoryview) -> str:
        """Takes in what has been added since the last call, or starts again on another buffer."""
        if data.obj is not self._buffer:
            self._buffer, self._taken, self._state = data.obj, _COVERED, xxhash.xxh3_128(seed=Member(data).start)
        self._state.update(data[self._taken :])
        self._taken = len(data)
        return self._state.hexdigest()


class Member:
    def __init__(self, data: memoryview) -> None:
        """Its `head` alone gives all but the tensors."""
        self.start = 8 + int.from_bytes(data[:8], "little")  # of the tensors
        self.data, self.head = data, data[: self.start].tobytes()

    @classmethod
    def pack(cls, parts: Mapping[str, Part], digests: Mapping[str, str], meta_entry: str) -> "Member":
        tensors = {name: np.asarray(t, order="C") for part in parts.values() for name, t in part.tensors.items()}
        spoiled = [name for name, tensor in tensors.items() if not np.isfinite(tensor).all()]
        for name in spoiled + [name for name, part in parts.items() if not part.finite]:
            raise BadRow(f"the model gave NaN or infinity in {name!r}; try a higher `precision`")
        for name in (name for name, tensor in tensors.items() if tensor.dtype.name.startswith("float8")):
            raise BadRow(f"{name!r} is {tensors[name].dtype}, which a member cannot hold; give it as bfloat16")
        contents = {
            name: {"digest": digests[name], "tensors": list(parts[name].tensors), "meta": list(parts[name].meta)}
            for name in digests
        }
        entries = {
            "latentmill_xxh128": _BLANK,
            "latentmill_key": member_key(digests),
            meta_entry: json.dumps({k: v for name in digests for k, v in parts[name].meta.items()}, allow_nan=False),
            "latentmill_meta": meta_entry,
            "latentmill_parts": json.dumps(contents),
        }
        bare = cls(memoryview(safetensors.numpy.save(tensors)))  # given the entries, it would shuffle them
        header = _header(entries, json.loads(bare.head[8:]))
        data = bytearray().join([len(header).to_bytes(8, "little"), header, bare.data[bare.start :]])
        data[_COVERED - len(_BLANK) : _COVERED] = RunningChecksum()(memoryview(data)).encode()
        return cls(memoryview(data))

    @classmethod
    def check(cls, data: memoryview, key: str, checksum: RunningChecksum | None = None) -> "Member":
        """The member in these bytes, if they are whole and belong under this key."""
        member = cls(data)
        found = checksum(data) if checksum else xxhash.xxh3_128_hexdigest(data[_COVERED:], member.start)
        if member.head.startswith(f'{_OPENING}{found}","latentmill_key":"{key}"'.encode(), 8):
            return member
        whole = member.head.startswith(f"{_OPENING}{found}".encode(), 8)
        raise DamagedMember("holds another row's tensors" if whole else "does not match its checksum")

    @property
    def digests(self) -> dict[str, str]:
        return {name: part["digest"] for name, part in self._contents.items()}

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {place.name: list(place.shape) for place in self.layout()}

    @property
    def meta(self) -> dict[str, Any]:
        return dict(json.loads(self._entries[self._entries["latentmill_meta"]]))

    def part(self, name: str) -> Part:
        contents, meta = self._contents[name], self.meta
        return Part(
            {key: self.tensor(key) for key in contents["tensors"]}, {key: meta[key] for key in contents["meta"]}
        )

    def tensor(self, name: str) -> np.ndarray:
        [place] = [place for place in self.layout() if place.name == name]
        array: np.ndarray = np.ndarray(place.shape, place.dtype, self.data, self.start + place.offset)
        if place.bfloat16:
            import ml_dtypes  # takes over half a second, which only those who use it should pay

            array = array.view(ml_dtypes.bfloat16)
        return array

    def layout(self) -> tuple[Place, ...]:
        return _layout(self.head.rpartition(b"\n")[2])  # the length that opens it can hold a 10 too

    @cached_property
    def _entries(self) -> Any:
        return json.loads(self.head[8:])["__metadata__"]

    @cached_property
    def _contents(self) -> Any:
        return json.loads(self._entries["latentmill_parts"])


def _header(entries: Mapping[str, str], tensors: Mapping[str, Any]) -> bytes:
    """JSON with the text entries on its first line and the tensors on its second, padded so that they are aligned."""
    first, both = (json.dumps({"__metadata__": entries, **more}, separators=(",", ":")) for more in ({}, tensors))
    header = f"{first[:-1]}\n{both[len(first) - 1 :]}".encode()
    return header + b" " * (-(8 + len(header)) % 64)


@lru_cache(1024)
def _layout(line: bytes) -> tuple[Place, ...]:
    """Members share few layouts, and parsing one costs a tenth of a small read."""
    tensors = json.loads(b"{" + line.removeprefix(b","))
    return tuple(
        Place(name, tuple(each["shape"]), _dtype(each["dtype"]), each["data_offsets"][0], each["dtype"] == "BF16")
        for name, each in tensors.items()
    )


def _dtype(name: str) -> np.dtype:
    """From safetensors' name for it, such as F32."""
    return np.dtype({"BOOL": "?", "BF16": "<i2"}.get(name) or f"<{name[0].lower()}{int(name[1:]) // 8}")
