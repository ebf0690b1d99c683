"""The shard loop called from Python, without Dagster. It also runs from a checkout that is not installed."""

import json
import time
from contextlib import closing

from encoders.minimax_h3 import MiniMaxH3
from encoders.shadow import Shadow
from encoders.vjepa2 import VJepa2
from latentmill.config import config_path, load_config
from latentmill.crew import Crew
from latentmill.mill import Mill, RunOptions
from latentmill.progress import Progress
from latentmill.store import Store

ENCODERS = {"vjepa2": lambda: VJepa2, "shadow": lambda: Shadow, "minimax_h3": lambda: MiniMaxH3}


class Clock(Progress):
    """Notes the time and the device's busy seconds once the first batch is done, and so the model is warm."""

    warm = None

    def show(self, label, done, total):
        if not self.warm and crew.devices.busy_seconds:
            self.warm = time.perf_counter(), crew.devices.busy_seconds


config, clock = load_config(config_path(), ENCODERS), Clock()
[asset] = config.assets
with closing(Crew(config, asset.encoder, clock)) as crew:
    list(Mill(Store.at(config.store), asset, crew, RunOptions(), clock).run(range(asset.settings.shards)))
    if clock.warm:
        print(json.dumps({"busy": (crew.devices.busy_seconds - clock.warm[1]) / (time.perf_counter() - clock.warm[0])}))
