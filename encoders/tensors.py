"""A checkpoint's tensors, by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from safetensors import safe_open
from torch import Tensor

from latentmill.errors import UsageError
from latentmill.weights import reading_tensors


class Tensors(Mapping[str, Tensor]):
    """Reads a tensor when it is asked for. Mapped files would stay in memory beside the model made from them."""

    def __init__(self, paths: Sequence[Path], prefix: str = "") -> None:
        """A name is known without `prefix`, whether or not the file has it."""
        self._readers: dict[str, Callable[[], Tensor]] = {}
        for path in paths:
            with reading_tensors(path):
                file = safe_open(path, "pt", backend="pread")
            self._readers |= {name.removeprefix(prefix): partial(file.get_tensor, name) for name in file.offset_keys()}

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise UsageError(f"the checkpoint has no tensor {name!r}; set `model` to a whole checkpoint")
        return self._readers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)
