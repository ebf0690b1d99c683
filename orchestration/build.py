"""From a configuration to Dagster definitions."""

import warnings
from collections.abc import Mapping

import dagster as dg

from assets import encoded_asset, export_asset, samples_asset
from latentmill.config import Config
from orchestration.liveness import with_heartbeat
from orchestration.requests import define_jobs
from orchestration.schedules import schedule
from orchestration.sensors import sensors
from resources import EncoderResource, ProgressResource, StoreResource, encoder_key


def build_definitions(config: Config, lent: Mapping[str, object] | None = None) -> dg.Definitions:
    """`lent` replaces resources by objects of the caller's, which then outlive a run."""
    progress = ProgressResource()
    encoders = {
        encoder_key(name): EncoderResource(config_path=str(config.path), name=name, progress=progress)
        for name in config.encoders
    }
    lists = {asset.set: samples_asset(asset) for asset in config.assets}
    exports = [export_asset(asset, named) for asset in config.assets for named in asset.exports]
    warnings.filterwarnings("ignore", ".*partitions_def.*", dg.PreviewWarning)
    jobs = define_jobs(config)
    return dg.Definitions(
        assets=[*lists.values(), *map(encoded_asset, config.assets), *exports],
        jobs=list(jobs.values()),
        sensors=list(sensors(config, jobs)),
        schedules=[schedule(config, asset, jobs) for asset in config.assets if asset.settings.schedule],
        resources={
            "store": StoreResource(location=str(config.store)),
            "progress": progress,
            **encoders,
            **(lent or {}),
        },
        # A run's encoders take turns at the devices. Each step has its own process, so that one
        # that is killed is retried.
        executor=with_heartbeat(dg.multiprocess_executor.configured({"max_concurrent": 1})),
    )
