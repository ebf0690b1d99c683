"""The shard loop called from Python, without Dagster. It also runs from a checkout that is not installed."""

import json
import threading
import time
from collections import deque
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


def note_first_batch():
    """The time and the busy seconds as it ends, when the model is warm. Any later, and a batch would be under way."""
    while not (busy := crew.devices.busy_seconds):
        time.sleep(0.005)
    warm.extend([time.perf_counter(), busy])


config, warm = load_config(config_path(), ENCODERS), []
[asset] = config.assets
with closing(Crew(config, asset.encoder, Progress())) as crew:
    crew.start(asset.encoder.contract())
    threading.Thread(target=note_first_batch, daemon=True).start()
    deque(Mill(Store.at(config.store), asset, crew, RunOptions(), Progress()).run(range(asset.settings.shards)), 0)
    if warm:
        print(json.dumps({"busy": (crew.devices.busy_seconds - warm[1]) / (time.perf_counter() - warm[0])}))
