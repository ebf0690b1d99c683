"""The shard loop called from Python, without Dagster. It also runs from a checkout that is not installed."""

import json
import time
from contextlib import closing

from encoders.vjepa2 import VJepa2
from latentmill.config import config_path, load_config
from latentmill.crew import Crew
from latentmill.mill import Mill, RunOptions
from latentmill.progress import Progress
from latentmill.store import Store

config = load_config(config_path(), {"vjepa2": lambda: VJepa2})
[asset] = config.assets
with closing(Crew(config, asset.encoder, Progress())) as crew:
    start = time.perf_counter()
    list(Mill(Store.at(config.store), asset, crew, RunOptions(), Progress()).run(range(asset.settings.shards)))
    print(json.dumps({"busy": crew.devices.busy_seconds / (time.perf_counter() - start)}))
