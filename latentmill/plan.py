"""Which rows of a shard need a look, and why.

It works on whole columns, and makes Python objects only of the rows that have work.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.archives.names import split
from latentmill.config import Asset
from latentmill.contract import Contract
from latentmill.dropped import Dropped
from latentmill.errors import BadRow, MissingMedia
from latentmill.files import size_of
from latentmill.identity import Identifier
from latentmill.lists.versions import SampleList, newest_version
from latentmill.manifest import LISTED, OUTCOME, SCHEMA, Manifest, Outcome, lines, listed_row
from latentmill.masks import among, equal, mask, same_rows
from latentmill.media_root import MediaRoot
from latentmill.rows import Row
from latentmill.store import ContractFolder, SetFolder


class Reason(StrEnum):
    NEW = "new"
    ROW_CHANGED = "row changed"
    MEDIA_CHANGED = "media changed"
    MEMBER_DELETED = "member deleted"
    PENDING = "left pending"  # by a run that stopped, or by a repair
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

    def tasks(self) -> Iterator[Task]:
        reasons = list(Reason)
        todo = lines(self.manifest.table.take(self.positions))
        for position, reason, line in zip(self.positions, self.reasons, todo, strict=True):
            before = Outcome.of(line | {"member": None, "recheck": False})
            yield Task(int(position), listed_row(line), reasons[reason], before)


@dataclass(frozen=True)
class Planner:
    asset: Asset
    contract: Contract
    set: SetFolder
    samples: SampleList
    begun: str
    retry_failed: bool
    changes_only: bool = False

    @cached_property
    def folder(self) -> ContractFolder:
        return self.set.asset(self.asset.encoder.name).under(self.contract.id)

    @property
    def media(self) -> MediaRoot:
        return self.samples.media

    @cached_property
    def identifier(self) -> Identifier:
        return Identifier(self.asset.encoder.encoder, self.contract, self.media, Dropped(self.folder))

    def stored(self, shard: int) -> Manifest | None:
        return self.folder.manifest(shard, self.asset.settings.shards)

    def plan(self, shard: int, stored: Manifest | None) -> ShardPlan:
        if not stored or stored.begun != self.begun:
            return self.plan_from(shard, stored, self._earlier_layouts, confirm_all=True)
        confirm_all = not self.changes_only or stored.root != self.media.id
        return self.plan_from(shard, stored, stored.table, confirm_all)

    def has_later_list(self, stored: Manifest | None) -> bool:
        """Numbers start again if `samples/` is deleted, so one past the newest is an old one."""
        if not stored or stored.list_number <= self.samples.version.number:
            return False
        newest = newest_version(self.set)
        return newest is not None and stored.list_number <= newest.number

    def plan_from(
        self, shard: int, stored: Manifest | None, past: pa.Table, confirm_all: bool, in_doubt: Sequence[str] = ()
    ) -> ShardPlan:
        """Of several lines of `past` with one id, the first counts.

        It confirms all media and members, or else the media of each row that was edited or whose id is in doubt.
        """
        version = self.samples.version
        if stored and self.has_later_list(stored):
            listed, number, digest = stored.listed(), stored.list_number, stored.list_digest
        else:
            listed, number, digest = self.samples.shard(shard), version.number, version.digests[shard]
        found = pc.index_in(listed["id"], past["id"], skip_nulls=True)
        old = past.take(found)

        unchanged = same_rows(listed, old)
        confirm = ~unchanged | among(old["id"], in_doubt) | confirm_all
        files, touched, resized, gone = self._restamp(old["files"].combine_chunks(), confirm, confirm_all)
        refused, done, failed = (mask(c.is_valid()) for c in (listed["problem"], old["member"], old["kind"]))
        edited = np.flatnonzero(done & ~unchanged & ~refused)
        unchanged[edited] = list(map(self._same_member, lines(listed.take(edited)), lines(old.take(edited))))
        deleted = among(old["member"], self._deleted(old["member"]) if confirm_all else [])
        waiting = mask(pc.greater(old["retry_at"], datetime.now(UTC)))
        waiting &= ~(confirm & equal(old["kind"], MissingMedia.kind))
        applies = {
            Reason.NEW: ~mask(found.is_valid()),
            Reason.ROW_CHANGED: ~unchanged | (failed & ~mask(old["retry_at"].is_valid())),
            Reason.MEDIA_CHANGED: touched | mask(old["recheck"]),
            Reason.MEMBER_DELETED: deleted,
            Reason.PENDING: ~done & ~failed,
            Reason.RETRY: failed & (~waiting | self.retry_failed),
        }
        why = np.array([applies[reason] for reason in Reason]) & ~refused
        stands = ~why[:-1].any(0) & ~refused
        # A copy or a chmod touches every file. A run that stops early must not take those rows from readers.
        served = done & unchanged & ~resized & ~deleted & ~refused

        columns = {name: listed[name] for name in LISTED.names} | {name: old[name] for name in OUTCOME.names}
        columns |= {"files": files, "member": pc.if_else(served, old["member"], None), "recheck": served & ~stands}
        columns |= {name: pc.if_else(stands, old[name], None) for name in ("attempts", "retry_at")}
        columns["kind"] = pc.if_else(refused, BadRow.kind, pc.if_else(stands, old["kind"], None))
        columns["message"] = pc.if_else(stands, old["message"], listed["problem"])
        manifest = Manifest(pa.table(columns, schema=SCHEMA), self.begun, number, digest, self.media.id)
        positions = np.flatnonzero(why.any(0))
        return ShardPlan(manifest, positions, why.argmax(0)[positions], int((gone & done & stands).sum()))

    def _same_member(self, listed: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
        """Whether an edit, such as a new caption, leaves alone all that the encoder reads. Opens no file."""
        try:
            return bool(self.identifier.key(listed_row(listed), Outcome.of(old).files) == old["member"])
        except BadRow:
            return False

    def _restamp(
        self, files: pa.ListArray, confirm: np.ndarray, whole_set: bool
    ) -> tuple[pa.ListArray, np.ndarray, np.ndarray, np.ndarray]:
        """Each row's files, less the hashes that no longer hold; and which rows have one touched, resized or gone."""
        paths, stamps, hashes = files.flatten().flatten()
        owners, rows = pc.list_parent_indices(files).to_numpy(), np.arange(len(files))
        fresh = self.media.stamps(paths.filter(confirm[owners]).to_pylist(), whole_set)
        now = pc.replace_with_mask(stamps, pa.array(confirm[owners]), pa.array(fresh, pa.string()))
        gone = mask(now.is_null())
        touched = ~gone & ~equal(now, stamps)
        resized = touched.copy()
        if touched.any():
            # An archive's size says nothing of any one member.
            each = zip(*(column.filter(touched).to_pylist() for column in (paths, now, stamps)), strict=True)
            resized[touched] = [
                not (split(path)[1] or (old and size_of(new) == size_of(old))) for path, new, old in each
            ]
            kept = [paths, stamps, pc.if_else(touched, None, hashes)]
            files = pa.ListArray.from_arrays(
                files.offsets, pa.StructArray.from_arrays(kept, type=files.type.value_type)
            )
        return files, np.isin(rows, owners[touched]), np.isin(rows, owners[resized]), np.isin(rows, owners[gone])

    def _deleted(self, keys: pa.ChunkedArray) -> list[str]:
        """One listing answers for nearly all. A member that it lacks may have been written since."""
        return [key for key in {*keys.drop_null().to_pylist()} - self._keys if not self.folder.has_member(key)]

    @cached_property
    def _keys(self) -> Set[str]:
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
