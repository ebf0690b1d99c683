"""Which rows of a shard need a look, and why.

It works on whole columns, and makes Python objects only of the rows that have work.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.config import Asset
from latentmill.contract import Contract, member_key
from latentmill.encoder import Inputs
from latentmill.errors import BadRow
from latentmill.files import File, MediaRoot, not_there
from latentmill.lists.versions import SampleList
from latentmill.manifest import LISTED, OUTCOME, SCHEMA, Manifest, Outcome, lines
from latentmill.rows import Row
from latentmill.store import ContractFolder


class Reason(StrEnum):
    NEW = "new"
    ROW_CHANGED = "row changed"
    MEDIA_CHANGED = "media changed"
    MEMBER_DELETED = "member deleted"
    UNFINISHED = "left unfinished"
    RETRY = "failure due for a retry"


@dataclass(frozen=True)
class Task:
    position: int
    row: Row
    reason: Reason
    before: Outcome


@dataclass(frozen=True)
class ShardPlan:
    """`manifest` is true as it stands: a row with a task is pending, or still failed if it is a retry."""

    manifest: Manifest
    positions: np.ndarray
    reasons: np.ndarray  # indices into Reason
    media_gone: int
    stored: bool  # the store already holds this very manifest

    def tasks(self) -> Iterator[Task]:
        reasons = list(Reason)
        todo = lines(self.manifest.table.take(self.positions))
        for position, reason, line in zip(self.positions, self.reasons, todo, strict=True):
            row = Row(json.loads(line["row"]), line["pixel_aspect"])
            yield Task(int(position), row, reasons[reason], Outcome.of(line))


@dataclass(frozen=True)
class Identity:
    """What a row's member is made of, and so what it is called."""

    inputs: Mapping[str, Inputs]
    files: Mapping[str, File]
    digests: Mapping[str, str]

    @property
    def key(self) -> str:
        return member_key(self.digests)


@dataclass(frozen=True)
class Planner:
    asset: Asset
    contract: Contract
    folder: ContractFolder
    samples: SampleList
    begun: str
    retry_failed: bool

    @cached_property
    def media(self) -> MediaRoot:
        return MediaRoot(self.asset.settings.root)

    def plan(self, shard: int) -> ShardPlan:
        listed = self.samples.shard(shard)
        stored = self.folder.manifest(shard, self.asset.settings.shards)
        past = stored.table if stored and stored.begun == self.begun else self._earlier_layouts
        found = pc.index_in(listed["id"], past["id"], skip_nulls=True)
        old = past.take(found)

        files, media_changed, media_gone = self._restamp(old["files"].combine_chunks())
        refused, done, failed = (_mask(c.is_valid()) for c in (listed["problem"], old["member"], old["kind"]))
        same_row = _mask(pc.equal(listed["row"], old["row"])) & _mask(
            pc.equal(listed["pixel_aspect"], old["pixel_aspect"])
        )
        deleted = np.array([bool(key) and key not in self._keys for key in old["member"].to_pylist()], bool)
        waiting = _mask(pc.greater(old["retry_at"], datetime.now(UTC))) & _mask(pc.equal(old["kind"], BadRow.kind))
        applies = {
            Reason.NEW: ~_mask(found.is_valid()),
            Reason.ROW_CHANGED: ~same_row | (failed & ~_mask(old["retry_at"].is_valid())),
            Reason.MEDIA_CHANGED: media_changed,
            Reason.MEMBER_DELETED: deleted,
            Reason.UNFINISHED: ~done & ~failed,
            Reason.RETRY: failed & (~waiting | self.retry_failed),
        }
        why = np.array([applies[reason] for reason in Reason]) & ~refused
        stands = ~why[:-1].any(0) & ~refused

        columns = {name: listed[name] for name in LISTED.names} | {name: old[name] for name in OUTCOME.names}
        columns |= {name: pc.if_else(stands, old[name], None) for name in ("member", "attempts", "retry_at")}
        columns["kind"] = pc.if_else(refused, BadRow.kind, pc.if_else(stands, old["kind"], None))
        columns["message"] = pc.if_else(stands, old["message"], listed["problem"])
        manifest = Manifest(
            pa.table(columns | {"files": files}, schema=SCHEMA), self.begun, self.samples.version.number
        )
        positions = np.flatnonzero(why.any(0))
        gone = int((media_gone & done & stands).sum())
        return ShardPlan(manifest, positions, why.argmax(0)[positions], gone, stored == manifest)

    def identify(self, task: Task, seen: dict[str, File]) -> Identity:
        """Hash the row's files, unless their stamps are known. `seen` is filled even if that fails."""
        inputs = self.asset.encoder.encoder.parts(task.row)
        known = {file.path: file for file in task.before.files}
        for path in dict.fromkeys(path for part in inputs.values() for path in part.files):
            seen[path] = self.media.look(path, known.get(path))
        for file in seen.values():
            if not file.sha256:
                raise not_there(file.path)
        hashes = {path: file.sha256 for path, file in seen.items()}
        pixel_aspect = task.row.pixel_aspect
        digests = {name: self.contract.part_digest(name, part, hashes, pixel_aspect) for name, part in inputs.items()}
        return Identity(inputs, seen, digests)

    def _restamp(self, files: pa.ListArray) -> tuple[pa.ListArray, np.ndarray, np.ndarray]:
        """Each row's files, less the hashes that no longer hold; which rows have a changed file; and a gone one."""
        paths, stamps, hashes = files.flatten().flatten()
        now = pa.array(map(self.media.stamp, paths.to_pylist()), pa.string(), size=len(paths))
        there = _mask(now.is_valid())
        changed = there & ~_mask(pc.equal(now, stamps))
        owners, rows = pc.list_parent_indices(files).to_numpy(), np.arange(len(files))
        if changed.any():
            kept = pa.StructArray.from_arrays(
                [paths, stamps, pc.if_else(changed, None, hashes)], type=files.type.value_type
            )
            files = pa.ListArray.from_arrays(files.offsets, kept)
        return files, np.isin(rows, owners[changed]), np.isin(rows, owners[~there])

    @cached_property
    def _keys(self) -> set[str]:
        return self.folder.keys()

    @cached_property
    def _earlier_layouts(self) -> pa.Table:
        """What this contract knew of its rows before it was last begun, the newest knowledge first."""
        earlier = []
        for shard in self.folder.shards():
            summary = self.folder.summary(*shard)
            if summary and summary.begun != self.begun and (manifest := self.folder.manifest(*shard)):
                earlier.append(manifest)
        earlier.sort(key=lambda manifest: manifest.begun, reverse=True)
        return pa.concat_tables([SCHEMA.empty_table(), *(manifest.table for manifest in earlier)])


def _mask(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.fill_null(False), bool)
