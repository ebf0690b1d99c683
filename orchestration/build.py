"""From a configuration to Dagster definitions."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import dagster as dg

from assets import encoded_asset, export_asset, samples_asset
from encoders import registry
from latentmill.config import Config, config_path, load_config
from orchestration.liveness import with_heartbeat
from orchestration.requests import define_jobs
from orchestration.schedules import schedule
from orchestration.sensors import sensors
from resources import PROGRESS, EncoderResource, ProgressResource, StoreResource, encoder_key, store_key

# A run's encoders take turns at the devices. Each step has its own process, so that one that is killed is retried.
ON_THIS_MACHINE = dg.multiprocess_executor.configured({"max_concurrent": 1})
_PROGRESS = ProgressResource()  # definitions merge only if a key has one and the same resource in each


def build_definitions(
    config: Config | str | Path | None = None,
    key_prefix: str | Sequence[str] = (),
    executor: dg.ExecutorDefinition | None = None,
) -> dg.Definitions:
    """For `Definitions.merge` in a team's own code location. `config` is the path of a latentmill.yaml.

    The executor is that of latentmill's jobs, and leaves the code location's own alone.
    """
    config = config if isinstance(config, Config) else load_config(config_path(config), registry())
    prefix = tuple(filter(None, key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix))
    return define(replace(config, assets=tuple(replace(asset, prefix=prefix) for asset in config.assets)), executor)


def define(
    config: Config, executor: dg.ExecutorDefinition | None = None, lent: Mapping[str, object] | None = None
) -> dg.Definitions:
    """`lent` replaces resources by objects of the caller's, which then outlive a run."""
    resources: dict[str, object] = {PROGRESS: _PROGRESS}
    for asset in config.assets:
        crew = EncoderResource(config_path=str(config.path), name=asset.encoder.name, progress=_PROGRESS)
        resources |= {encoder_key(asset): crew, store_key(asset.prefix): StoreResource(location=str(config.store))}
    lists = {asset.set: samples_asset(asset) for asset in config.assets}
    exports = [export_asset(asset, named) for asset in config.assets for named in asset.exports]
    warnings.filterwarnings("ignore", ".*partitions_def.*", dg.PreviewWarning)
    jobs = define_jobs(config, with_heartbeat(executor or ON_THIS_MACHINE))
    return dg.Definitions(
        assets=[*lists.values(), *map(encoded_asset, config.assets), *exports],
        jobs=list(jobs.values()),
        sensors=list(sensors(config, jobs)),
        schedules=[schedule(config, asset, jobs) for asset in config.assets if asset.settings.schedule],
        resources=resources | dict(lent or {}),
    )
