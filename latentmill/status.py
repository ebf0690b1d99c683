"""Where an asset stands, from its manifests alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from latentmill.lists.versions import newest_version
from latentmill.manifest import Failure, Summary
from latentmill.store import Latest, SetFolder


@dataclass(frozen=True)
class Status:
    """Of the contract and shard count that were last begun."""

    latest: Latest | None
    served: str | None  # the contract that readers get
    checked: Mapping[int, Summary]  # the shards that were checked since then
    listed: int  # rows in the newest version of the list that any run has seen
    behind: int  # checked shards whose rows have changed in that version since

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
    def blocked(self) -> bool:
        return self.latest is not None and is_blocked(self.failed, self.rows, self.latest.max_failed_fraction)

    @property
    def state(self) -> str:
        if not self.latest:
            return "not started"
        if self.blocked:
            return "blocked"
        return "complete" if self.finished and not self.pending and not self.behind else "unfinished"


def is_blocked(failed: int, rows: int, max_failed_fraction: float) -> bool:
    """A single failure does not hold back a small set, unless it is the whole set or none is allowed."""
    if failed == 1 and rows > 1 and max_failed_fraction > 0:
        return False
    return failed > 0 and failed / rows > max_failed_fraction


def read_status(folder: SetFolder, encoder: str) -> Status:
    asset, version = folder.asset(encoder), newest_version(folder)
    latest, current, checked = asset.latest(), asset.current(), {}
    for shard in range(latest.shards if latest else 0):
        summary = latest and asset.under(latest.contract).summary(shard, latest.shards)
        if latest and summary and summary.begun == latest.begun:
            checked[shard] = summary
    rows, digests = (version.rows, dict(enumerate(version.digests))) if version else (0, {})
    behind = sum(summary.list_digest != digests.get(shard) for shard, summary in checked.items())
    return Status(latest, current.contract if current else None, checked, rows, behind)


def read_failures(folder: SetFolder, encoder: str, status: Status, shard: int) -> Iterator[Failure]:
    if status.latest and shard in status.checked and status.checked[shard].failed:
        contract = folder.asset(encoder).under(status.latest.contract)
        if manifest := contract.manifest(shard, status.latest.shards, list(Failure.__annotations__)):
            yield from manifest.failures()
