"""Where an asset stands, from its manifests alone."""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from latentmill.lists.versions import newest_version
from latentmill.manifest import Failure, Summary
from latentmill.store import Current, Latest, SetFolder


@dataclass(frozen=True)
class Status:
    """Of the contract and shard count that were last begun."""

    latest: Latest | None
    current: Current | None
    checked: Mapping[int, Summary]  # the shards that were checked since then
    listed: int  # rows in the newest version of the list that any run has seen
    behind: Collection[int]  # checked shards whose rows have changed in that version since
    tags: Mapping[int, str]  # of the manifests

    @property
    def done(self) -> int:
        return sum(summary.done for summary in self.checked.values())

    @property
    def failed(self) -> int:
        return sum(summary.failed for summary in self.checked.values())

    @property
    def rows(self) -> int:
        return max(self.listed, sum(summary.rows for summary in self.checked.values()))

    @property
    def pending(self) -> int:
        return self.rows - self.done - self.failed

    @property
    def bytes(self) -> int:
        return sum(summary.bytes for summary in self.checked.values())

    @property
    def finished_shards(self) -> int:
        return sum(not summary.pending for summary in self.checked.values())

    @property
    def finished(self) -> bool:
        return self.latest is not None and self.finished_shards == self.latest.shards

    @property
    def settled(self) -> bool:
        """Every row of the newest list is done or failed."""
        return self.finished and not self.behind

    @property
    def blocked(self) -> bool:
        return self.latest is not None and is_blocked(self.failed, self.rows, self.latest.max_failed_fraction)

    def wanting(self, root: str) -> list[int]:
        """The shards known to have work: unchecked, behind or from another root, with rows pending or a failure due."""

        def is_idle(shard: int) -> bool:
            summary = self.checked.get(shard)
            if not summary or summary.pending or summary.root != root or shard in self.behind:
                return False
            return (summary.next_retry or math.inf) > time.time()

        return [shard for shard in range(self.latest.shards if self.latest else 0) if not is_idle(shard)]

    @property
    def awaits_readers(self) -> bool:
        """It is finished and not blocked, and `current.json` has yet to say so."""
        if not self.latest or not self.finished or self.blocked:
            return False
        return not self.current or (self.current.contract, self.current.shards) != (
            self.latest.contract,
            self.latest.shards,
        )

    @property
    def served(self) -> str | None:
        """The contract that readers get."""
        return self.current.contract if self.current else None

    @property
    def state(self) -> str:
        if not self.latest:
            return "not started"
        if self.blocked:
            return "blocked"
        return "complete" if self.settled and not self.pending else "unfinished"


def is_blocked(failed: int, rows: int, max_failed_fraction: float) -> bool:
    """A single failure does not hold back a small set, unless it is the whole set or none is allowed."""
    if failed == 1 and rows > 1 and max_failed_fraction > 0:
        return False
    return failed > 0 and failed / rows > max_failed_fraction


def read_status(folder: SetFolder, encoder: str) -> Status:
    asset, version = folder.asset(encoder), newest_version(folder)
    latest, current = asset.latest(), asset.current()
    found = asset.under(latest.contract).summaries(latest.shards) if latest else {}
    checked = {shard: summary for shard, (summary, _) in found.items() if latest and summary.begun == latest.begun}
    rows, digests = (version.rows, dict(enumerate(version.digests))) if version else (0, {})
    behind = {shard for shard, summary in checked.items() if summary.list_digest != digests.get(shard)}
    return Status(
        latest,
        current,
        checked,
        rows,
        behind,
        {shard: tag for shard, (_, tag) in found.items()},
    )


def read_failures(folder: SetFolder, encoder: str, status: Status, shard: int) -> Iterator[Failure]:
    if status.latest and shard in status.checked and status.checked[shard].failed:
        contract = folder.asset(encoder).under(status.latest.contract)
        if manifest := contract.manifest(shard, status.latest.shards, list(Failure.__annotations__)):
            yield from manifest.failures()
