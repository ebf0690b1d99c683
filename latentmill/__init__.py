"""latentmill turns lists of videos into training tensors, once, and keeps them current."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentmill.errors import DamagedMember, LatentmillError, NotReady

if TYPE_CHECKING:
    from latentmill.reader import Dataset, Sample, open

__all__ = ["DamagedMember", "Dataset", "LatentmillError", "NotReady", "Sample", "open"]


def __getattr__(name: str) -> Any:
    # The reader is imported on first use, so that `--help` and workers do not pay for Arrow.
    if name in __all__:
        return getattr(import_module("latentmill.reader"), name)
    raise AttributeError(f"module 'latentmill' has no attribute {name!r}")
