"""An export, as an asset downstream of its encoder's."""

import os
from typing import Any

import dagster as dg

from assets.encoded import POOL, encoded_key
from assets.steps import RETRIES, plain, retrying_faults
from latentmill.config import Asset, NamedExport
from latentmill.export import export
from resources import PROGRESS, store_key


def export_key(asset: Asset, named: NamedExport) -> dg.AssetKey:
    return dg.AssetKey([*encoded_key(asset).path, named.format])


def export_asset(asset: Asset, named: NamedExport) -> dg.AssetsDefinition:
    """It needs a run of its own: Dagster skips whatever follows a step that yields its partitions one by one."""
    spec = dg.AssetSpec(
        export_key(asset, named),
        deps=[encoded_key(asset)],
        description=f"{asset} as {named.format}. It refuses while that is unfinished or blocked.",
        group_name=plain(asset.set),
    )

    @dg.multi_asset(
        name=plain("__".join(spec.key.path)),
        specs=[spec],
        backfill_policy=dg.BackfillPolicy.single_run(),  # or Dagster refuses a range that also selects it
        retry_policy=RETRIES,
        pool=POOL if os.environ.get("CELERY_BROKER_URL") else None,  # there it takes a worker, as an encoder's run does
        required_resource_keys={store_key(asset.prefix), PROGRESS},
    )
    def write(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        with retrying_faults(context, str(asset)):
            done = export(
                getattr(context.resources, store_key(asset.prefix)), asset, named, getattr(context.resources, PROGRESS)
            )
        shown = {"folder": dg.MetadataValue.path(done.folder), "left_out": dg.MetadataValue.json(done.left_out)}
        return dg.MaterializeResult(metadata=vars(done) | shown)

    return write
