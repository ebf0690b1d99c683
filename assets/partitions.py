"""A partition is a shard."""

from collections.abc import Mapping
from functools import cache

import dagster as dg

from latentmill.manifest import shard_name

_FIRST, _LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


@cache
def shard_partitions(shards: int) -> dg.StaticPartitionsDefinition:
    return dg.StaticPartitionsDefinition([shard_name(shard, shards) for shard in range(shards)])


def range_tags(span: range, shards: int) -> dict[str, str]:
    return {_FIRST: shard_name(span[0], shards), _LAST: shard_name(span[-1], shards)}


def shards_of_run(tags: Mapping[str, str], shards: int) -> range:
    """A run that names none has all."""
    first, last = (tags.get(end) or tags.get("dagster/partition") for end in (_FIRST, _LAST))
    if not (first and last):
        return range(shards)
    return range(int(first.partition("-")[0]), int(last.partition("-")[0]) + 1)


def backfill_policy(shards_per_run: int | None) -> dg.BackfillPolicy:
    return dg.BackfillPolicy.multi_run(shards_per_run) if shards_per_run else dg.BackfillPolicy.single_run()
