"""One file of the matched cache: its name and its bytes. docs/vjepa2.md has the format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from latentmill.digest import canonical

_ENTRY = "sf_matched_video_teacher_feature"
_SAMPLE = ("sample_id", "video_name", "video_size_bytes", "video_mtime_ns")


def _sha256(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


@dataclass(frozen=True)
class CacheFile:
    model_sha256: str
    contracts: Mapping[str, Any]  # `feature` and `decoder`
    sample: Mapping[str, Any]

    def __post_init__(self) -> None:
        id, name, *numbers = (self.sample.get(field) for field in _SAMPLE)
        if not name or id != name:
            raise ValueError(f"its video_name {name!r} and sample_id {id!r} must be one text; correct them")
        for field, number in zip(_SAMPLE[2:], numbers, strict=True):
            if type(number) is not int or number < 1:
                raise ValueError(f"its {field} is {number!r}; give the row a whole number above 0 by that name")

    @cached_property
    def identity(self) -> dict[str, Any]:
        identity = {"format": "sf_matched_manifest_video_vjepa2_teacher_feature", "format_version": 1}
        identity |= {"model_sha256": self.model_sha256.lower(), "sample": {name: self.sample[name] for name in _SAMPLE}}
        for name in ("feature", "decoder"):
            contract = self.contracts[name]
            identity |= {f"{name}_contract": contract, f"{name}_contract_sha256": _sha256(canonical(contract))}
        return identity

    @cached_property
    def key(self) -> str:
        return _sha256(f"sf-matched-video-teacher-feature-cache\0{canonical(self.identity)}")

    @property
    def name(self) -> str:
        return f"{self.key[:2]}/{self.key[2:4]}/{self.key}.safetensors"

    def to_bytes(self, features: np.ndarray) -> bytes:
        tensor = {"dtype": "float32", "key": "features", "shape": features.shape, "sha256": _sha256(features.tobytes())}
        header = canonical(self.identity | {"cache_key": self.key, "tensor": tensor})
        return bytes(safetensors.numpy.save({"features": features}, {_ENTRY: header}))


def same_contents(data: bytes, other: bytes) -> bool:
    """Whether two files hold the same tensors and the same entry, however their headers are spelt."""

    def contents(data: bytes) -> object:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        return safetensors.deserialize(data), header["__metadata__"][_ENTRY]

    try:
        return data == other or contents(data) == contents(other)
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
        return False
