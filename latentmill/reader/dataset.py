"""The rows that a reader has pinned."""

import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from latentmill.contract import Contract
from latentmill.manifest import lines
from latentmill.reader.sample import LINE, Sample
from latentmill.store import ContractFolder

if TYPE_CHECKING:
    import pandas as pd

    from latentmill.reader.stream import Stream

COLUMNS = ["id", "row", "member", "shapes", "bytes"]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Encoded rows of one contract, in their lists' order, as they were when opened.

    `failed` and `pending` count the listed rows that it does not hold. The rows stay in Arrow's buffers, which a
    loader's forked workers share: Python objects would be copied as soon as they were looked at.
    """

    contract: Contract
    table: pa.Table  # COLUMNS, and the number of each row's `folder`
    folders: Sequence[ContractFolder]
    failed: int = 0
    pending: int = 0
    joined: bool = False  # then each id begins with its set

    def __repr__(self) -> str:
        names = ", ".join(folder.path for folder in self.folders)
        return f"<Dataset {names}: {len(self)} rows ({self.failed} failed, {self.pending} pending)>"

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Sample]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, id: object) -> bool:
        return id in self._positions

    def __getitem__(self, id: str | int) -> Sample:
        """A sample by its id, or by its position if given a number."""
        if isinstance(id, str) and id not in self:
            raise self._unknown([id])
        position = self._positions[id] if isinstance(id, str) else operator.index(id)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no position {position} among {len(self)} rows")
        folder, *values = (self.table[name][position].as_py() for name in LINE)
        return Sample.read((self.folders[folder], *values))

    @property
    def ids(self) -> list[str]:
        return list(self.table["id"].to_pylist())

    def select(self, ids: Iterable[str]) -> "Dataset":
        """Those rows, in the order that they have here."""
        if isinstance(ids, str):
            raise TypeError(f"select takes several ids, not the one text {ids!r}; write [{ids!r}]")
        ids = list(ids)
        if odd := [id for id in ids if not isinstance(id, str)]:
            raise TypeError(f"select takes ids, which are text, and {odd[0]!r} is not; try table[mask]['id']")
        wanted = pa.array(ids, pa.string())
        if unknown := wanted.filter(pc.invert(pc.is_in(wanted, self.table["id"].combine_chunks()))).to_pylist():
            raise self._unknown(unknown)
        return replace(self, table=self.table.filter(pc.is_in(self.table["id"], wanted)).combine_chunks())

    def to_pandas(self) -> "pd.DataFrame":
        """A line for each row: its fields, `member`, `member_bytes`, and `<tensor>_shape` for each tensor."""
        import pandas as pd

        return pd.DataFrame(
            {"member": line["member"], "member_bytes": line["bytes"]}
            | {f"{name}_shape": tuple(shape) for name, shape in line["shapes"]}
            | json.loads(line["row"])
            | {"id": line["id"]}
            for line in lines(self.table)
        )

    def stream(
        self,
        seed: int = 0,
        shuffle: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        batch_size: int | None = None,
    ) -> "Stream":
        """A torch `IterableDataset` of this rank's samples. Under torch.distributed, all ranks must call this."""
        from latentmill.reader.ranks import agreed
        from latentmill.reader.stream import Stream

        return Stream(
            *agreed(self, rank, world_size, {"seed": seed, "shuffle": shuffle, "batch_size": batch_size}),
            seed,
            shuffle,
            batch_size,
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {id: position for position, id in enumerate(self.ids)}

    def _unknown(self, ids: Sequence[str]) -> KeyError:
        which = f"{ids[0]!r} and {len(ids) - 1} more are" if ids[1:] else f"{ids[0]!r} is"
        rows = "the encoded rows, whose ids are <set>/<id>" if self.joined else "the encoded rows"
        return KeyError(f"{which} not among {rows}; {self.failed} failed and {self.pending} are pending")
