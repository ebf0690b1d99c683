"""The checks: `rows_encoded` for each shard, and `all_shards` for the set.

Dagster's overview shows only a check's newest record, which in a range is the last partition's.
`all_shards` is what keeps a failure in an earlier shard in view.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import dagster as dg

# Private, but no public call can evaluate one partition of a range. tests/test_dagster.py pins its effect.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from assets.partitions import shard_partitions
from latentmill.config import Asset
from latentmill.manifest import Failure, shard_name
from latentmill.status import Status, read_failures, read_status
from latentmill.store import SetFolder

PER_SHARD, WHOLE_SET = "rows_encoded", "all_shards"
_TABLE_ROWS = 100
_NAMES = ("id", "source", "line", "kind", "message")
_COLUMNS = dg.TableSchema([dg.TableColumn(name, "int" if name == "line" else "string") for name in _NAMES])


def check_specs(key: dg.AssetKey, shards: int) -> list[dg.AssetCheckSpec]:
    rule = "Any failed row is a warning. Past max_failed_fraction of the set, it is a blocking error."
    partitions = shard_partitions(shards)
    return [
        dg.AssetCheckSpec(PER_SHARD, asset=key, blocking=True, partitions_def=partitions, description=rule),
        dg.AssetCheckSpec(WHOLE_SET, asset=key, blocking=True, description=f"All shards together. {rule}"),
    ]


@dataclass(frozen=True)
class Checks:
    context: dg.AssetExecutionContext
    key: dg.AssetKey
    asset: Asset
    folder: SetFolder

    def passed(self, shard: int) -> Iterator[dg.AssetCheckEvaluation]:
        """A shard without failures can be told at once. How grave a failure is depends on all the others."""
        yield from self._evaluation(PER_SHARD, shard, "No row failed.", 0, [], blocked=False)

    def conclude(self, shards: Sequence[int]) -> Iterator[dg.AssetCheckEvaluation]:
        """Evaluate these shards and the whole set, from the manifests."""
        status = read_status(self.folder, self.asset.encoder.name)
        verdict = f"{status.failed} of the set's {status.rows} rows failed"
        if status.blocked:
            verdict += ", which blocks it. Mend or remove them, or raise max_failed_fraction"
        verdict += ". `latentmill failures` lists them." if status.failed else "."
        ours = status.latest and status.latest.shards == self.asset.settings.shards
        for shard in shards:
            if ours and (summary := status.checked.get(shard)):
                text = f"{summary.failed} of this shard's {summary.rows} rows failed. {verdict}"
                failures = self._failures(status, [shard])
                yield from self._evaluation(PER_SHARD, shard, text, summary.failed, failures, status.blocked)
        if status.latest:
            failures = self._failures(status, status.checked)
            yield from self._evaluation(WHOLE_SET, None, verdict, status.failed, failures, status.blocked)

    def _failures(self, status: Status, shards: Iterable[int]) -> list[Failure]:
        failures = (f for shard in shards for f in read_failures(self.folder, self.asset.encoder.name, status, shard))
        return sorted(islice(failures, _TABLE_ROWS), key=Failure.order)

    def _evaluation(
        self, name: str, shard: int | None, text: str, failed: int, failures: list[Failure], blocked: bool
    ) -> Iterator[dg.AssetCheckEvaluation]:
        if dg.AssetCheckKey(self.key, name) not in self.context.selected_asset_check_keys:
            return
        partition = None if shard is None else shard_name(shard, self.asset.settings.shards)
        records = [dg.TableRecord({name: getattr(failure, name) for name in _NAMES}) for failure in failures]
        table = {"failed_rows": dg.MetadataValue.table(records, _COLUMNS)} if records else {}
        blocking = blocked and failed > 0
        yield dg.AssetCheckEvaluation(
            self.key,
            name,
            passed=not failed,
            metadata={"failed": failed, **table},
            target_materialization_data=self._target(partition),
            severity=dg.AssetCheckSeverity.ERROR if blocking else dg.AssetCheckSeverity.WARN,
            description=text,
            blocking=blocking,
            partition=partition,
        )

    def _target(self, partition: str | None) -> Target | None:
        wanted = dg.AssetRecordsFilter(self.key, asset_partitions=[partition] if partition else None)
        for record in self.context.instance.fetch_materializations(wanted, limit=1).records:
            return Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
        return None
