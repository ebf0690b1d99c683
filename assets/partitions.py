"""A partition is a shard."""

from functools import cache

import dagster as dg

from latentmill.manifest import shard_name


@cache
def shard_partitions(shards: int) -> dg.StaticPartitionsDefinition:
    return dg.StaticPartitionsDefinition([shard_name(shard, shards) for shard in range(shards)])


def shard_number(partition: str) -> int:
    return int(partition.partition("-")[0])


def backfill_policy(shards_per_run: int | None) -> dg.BackfillPolicy:
    return dg.BackfillPolicy.multi_run(shards_per_run) if shards_per_run else dg.BackfillPolicy.single_run()
