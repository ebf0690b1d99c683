"""The assets of a set: its list, and the list through each encoder."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import dagster as dg
from pydantic import Field

from assets.checks import Checks, check_specs
from assets.events import kept_connections
from assets.materializations import materialization
from assets.partitions import backfill_policy, shard_partitions, shards_of_run
from assets.steps import RETRIES, plain, retrying_faults
from latentmill.config import Asset
from latentmill.errors import blaming_the_settings
from latentmill.manifest import shard_name
from latentmill.mill import Mill, RunOptions
from resources import PROGRESS, encoder_key, store_key

POOL = "latentmill_devices"


class RunConfig(dg.Config):
    limit: int | None = Field(None, description="Stop after encoding this many rows.")
    max_seconds: float | None = Field(None, description="Take no new row after this long.")
    retry_failed: bool = Field(False, description="Try failed rows now, whether or not they are due.")
    allow_shrink: bool = Field(False, description="Accept a list that lost more than half its rows.")
    changes_only: bool = Field(False, description="Look only at new, changed and due rows, as the sensor's runs do.")
    unattended: bool = Field(False, description="Stop if the encoder's contract has changed since the last run.")
    helps: bool = Field(True, description="Help with shards that other runs hold, once none is free.")


def samples_asset(asset: Asset) -> dg.AssetSpec:
    return dg.AssetSpec(
        [*asset.prefix, asset.set, "samples"],
        deps=[dg.AssetKey.from_user_string(key) for key in asset.settings.deps],
        description="The list of videos.",
        group_name=plain(asset.set),
        metadata={"path": dg.MetadataValue.path(asset.settings.samples.address)},
    )


def encoded_key(asset: Asset) -> dg.AssetKey:
    return dg.AssetKey([*asset.prefix, asset.set, asset.encoder.name])


def op_name(asset: Asset) -> str:
    return plain("__".join(encoded_key(asset).path))


def encoded_asset(asset: Asset) -> dg.AssetsDefinition:
    key, shards, crew_key = encoded_key(asset), asset.settings.shards, encoder_key(asset)
    # Skippable, because it yields an event for each partition in place of one output for them all.
    spec = dg.AssetSpec(
        key,
        deps=[samples_asset(asset)],
        description=f"The list's rows through the {asset.encoder.type} encoder.",
        group_name=plain(asset.set),
        partitions_def=shard_partitions(shards),
        skippable=True,
    )

    @dg.multi_asset(
        name=op_name(asset),
        specs=[spec],
        check_specs=check_specs(key, shards),
        can_subset=True,
        backfill_policy=backfill_policy(asset.settings.shards_per_run),
        retry_policy=RETRIES,
        pool=POOL,
        required_resource_keys={store_key(asset.prefix), PROGRESS, crew_key},
    )
    def encode(context: dg.AssetExecutionContext, config: RunConfig) -> Iterator[Any]:
        store, progress, crew = (
            getattr(context.resources, name) for name in (store_key(asset.prefix), PROGRESS, crew_key)
        )
        unjudged = list(shards_of_run(context.run.tags, shards))
        with kept_connections(context.instance), retrying_faults(context, str(asset)):
            checks = Checks(context, key, asset, store.set(asset.set))
            if key in context.selected_asset_keys:
                options = RunOptions(**config.model_dump())
                with (
                    blaming_the_settings(),
                    closing(Mill(store, asset, crew, options, progress).run(list(unjudged))) as reports,
                ):
                    for report in reports:
                        yield materialization(key, shard_name(report.shard, shards), report)
                        if not report.manifest.summary.failed:
                            unjudged.remove(report.shard)
                            yield from checks.passed(report.shard)
            yield from checks.conclude(unjudged)

    return encode
