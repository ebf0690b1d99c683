"""What an encoder is. It turns rows into parts, and knows nothing of the store or of Dagster."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from latentmill.member import Member, Part
from latentmill.rows import Row
from latentmill.settings import Settings
from latentmill.weights import WeightFile

if TYPE_CHECKING:
    import torch

    from latentmill.additions import Additions


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the numbers. Raise `version` when a change to the code moves results."""

    version: int
    weights: Sequence[WeightFile]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Inputs:
    """What one part of a member reads. A part is made again only when these change.

    Files count by their content. A part that records a path must also have it among its fields.
    Parts of one `kind` stand in for each other, if their tensors' names differ only as the parts' own do.
    """

    fields: Mapping[str, Any]
    files: Sequence[str] = ()
    needs_model: bool = True
    kind: str | None = None


@dataclass(frozen=True)
class Prepared:
    """A row after the CPU's share of the work."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # become tensors on the device
    notes: Any = None  # anything else that the model needs; it stays on the host
    finished: Mapping[str, Part] = field(default_factory=dict)  # the parts that need no model
    pictures: Mapping[str, np.ndarray] = field(
        default_factory=dict
    )  # a few, by label, as the model sees them; uint8 RGB


@dataclass(frozen=True)
class Staged:
    """A prepared row whose arrays have reached the device, and the parts that the model is to make."""

    parts: Collection[str]
    tensors: Mapping[str, "torch.Tensor"]
    notes: Any


class Model(Protocol):
    max_batch: int

    def encode(self, batch: Sequence[Staged]) -> Sequence[Mapping[str, Part]]:
        """The parts of each row, which must not depend on its batch mates beyond float rounding.

        Only `prepare` can refuse a row. After an error here, each row of the batch is tried alone.
        """


@dataclass(frozen=True)
class Entry:
    """An encoded row, as an export gets it."""

    row: Row
    shapes: Mapping[str, list[int]]
    member: str  # its file, from its contract's folder in the store
    read: Callable[[], Member]  # from any thread, as is the next
    bring: Callable[[Path], None]  # puts that file below a folder under the same name, by a link where that can be
    size_and_mtime: tuple[int, int] | None  # of its target when it was last run, if that is a file on a disk
    shares_name: bool  # only in a `Cache`


class Export(Protocol):
    """A format in which some trainer reads an encoder's tensors.

    Each field of its `Options` is a setting under `exports:`, and an option of `latentmill export`.
    """

    Options: ClassVar[type[Settings]]
    clash: ClassVar[str]  # the remedy for two rows with one name

    @property
    def folder(self) -> Path | None:
        """The export's own, which is replaced whole. With None, its files go into the contract's folder."""

    def __init__(self, encoder: Any, set: str, options: Any) -> None: ...

    def recipe(self) -> Recipe:
        """What decides the files, besides the rows and their members."""

    def name(self, row: Row) -> str:
        """What the format calls a row. Two rows with one name are an error."""

    def write(self, entries: Iterable[Entry], folder: Path) -> None:
        """Fill an empty folder from the entries, which come in the order of their ids."""


@runtime_checkable
class Cache(Protocol):
    """A format with a file for each row, in a folder that is only added to. Otherwise as `Export`."""

    Options: ClassVar[type[Settings]]
    folder: Path

    def __init__(self, encoder: Any, set: str, options: Any) -> None: ...

    def recipe(self) -> Recipe: ...

    def name(self, row: Row) -> str: ...

    def add(self, entries: Iterable[Entry], cache: "Additions") -> Iterable[tuple[str, str]]:
        """Gives the id of each row that it leaves out, and why."""


Formats = Mapping[str, type[Export] | type[Cache]]  # by name


@dataclass(frozen=True)
class Observed:
    """What `latentmill stats` measures, if an encoder has this as its `observed`."""

    tensor: str
    channel_axis: int
    over: Sequence[str]  # the first is the default; `clips` averages the axis before the channels
    covariance: bool  # or just each channel's deviation
    sampler: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda _: {}  # from a contract's settings


class Encoder(Protocol):
    """Instances are pickled to the workers. Only `prepare` and `load` may import heavy libraries."""

    Options: ClassVar[type[Settings]]
    meta_entry: ClassVar[str]  # the entry of a member's safetensors header that holds its `meta`
    exports: ClassVar[Formats]

    def __init__(self, options: Any) -> None: ...

    @property
    def trial_frames(self) -> int:
        """The length of a clip at 24 fps that these options accept. One is made up when a worker crashes."""

    def recipe(self) -> Recipe:
        """Raises `UsageError` if the options do not fit the checkpoint."""

    def parts(self, row: Row) -> Mapping[str, Inputs]:
        """The parts of the row's member, by name. Opens no file; may raise `BadRow`."""

    def prepare(self, row: Row, files: Mapping[str, Path], parts: Collection[str]) -> Prepared:
        """Decode and check what the named parts need, or raise `BadRow`. Runs on a CPU worker.

        `files` has a local file for each path that those parts read. Its name and suffix mean nothing.
        """

    def load(self, device: "torch.device") -> Model:
        """Runs once a run in each device's worker, with the recipe's weights already on disk."""


def lacks(encoder: Encoder) -> list[str]:
    """What it would need to be an `Encoder`. Other options than `Settings` would let a misspelt one pass."""
    names = [*Encoder.__annotations__, *(name for name in vars(Encoder) if not name.startswith("_"))]
    missing = [f"`{name}`" for name in names if name not in dir(encoder)]
    strict = issubclass(encoder.Options, Settings)
    return missing if strict else [*missing, "`Options` that derive from latentmill.settings.Settings"]


# Each encoder type, and a function that imports its class.
Registry = Mapping[str, Callable[[], type[Encoder]]]
