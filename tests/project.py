"""A user's folder: a configuration, a list, clips and a store, and the ways to run it."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pandas as pd
import yaml

import latentmill
from latentmill.config import load_config
from latentmill.crew import Crew
from latentmill.lists.versions import read_list
from latentmill.mill import Mill, RunOptions
from latentmill.progress import Progress
from latentmill.store import Store
from tests.clips import write_clip

LATENTMILL = str(Path(sys.executable).with_name("latentmill"))


def registry():
    from encoders.minimax_h3 import MiniMaxH3
    from encoders.shadow import Shadow
    from encoders.vjepa2 import VJepa2
    from tests.toy import Toy

    return {"vjepa2": lambda: VJepa2, "minimax_h3": lambda: MiniMaxH3, "shadow": lambda: Shadow, "toy": lambda: Toy}


def counts(encoded=0, reused=0, failed=0, pending=0):
    return {"encoded": encoded, "reused": reused, "failed": failed, "pending": pending}


def wait_until(condition, seconds=60, every=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every)
    return result


class Project:
    def __init__(self, folder, checkpoint):
        self.folder = folder
        self.options = {"type": "vjepa2", "model": str(checkpoint), "layer": 1, "frames": 4, "tokens": 8}
        self.set = {"samples": "walks.jsonl", "encoders": ["enc"], "shards": 2, "max_failed_fraction": 1}
        self.config = {"store": "store", "devices": "cpu", "scratch": {"path": "scratch"}}
        self.config |= {"encoders": {"enc": self.options}, "sets": {"walks": self.set}}
        self._clips = 0

    @property
    def store(self):
        return self.config["store"] if "://" in self.config["store"] else self.folder / self.config["store"]

    @property
    def storage(self):
        return Store.at(self.store).storage

    def clip(self, name, frames=12, **options):
        """A clip that differs from all earlier ones."""
        self._clips += 1
        return write_clip(self.folder / name, frames, tint=23 * self._clips, **options)

    def list(self, *rows, name="walks.jsonl"):
        """A row is a record, a line of text, or a name for which a clip is made if there is none."""
        lines = []
        for row in rows:
            if isinstance(row, str) and row.isalnum():
                row = {"id": row, "target": f"{row}.mp4"}
                if not (self.folder / row["target"]).exists():
                    self.clip(row["target"])
            lines.append(row if isinstance(row, str) else json.dumps(row))
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def save(self):
        (path := self.folder / "latentmill.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return path

    def load(self):
        return load_config(self.save(), registry())

    def command(self, *words):
        """The installed command, in a process of its own."""
        self.save()
        return subprocess.run([LATENTMILL, *words], cwd=self.folder, capture_output=True, text=True, timeout=600)

    def cli(self, *words):
        """The same in this process, which saves importing Dagster again."""
        from click.testing import CliRunner

        from orchestration.cli import main

        return CliRunner().invoke(main, [*words, "--config", str(self.save())], catch_exceptions=False)

    def json(self, *words, status=0):
        result = self.cli(*words, "--json")
        assert result.exit_code == status, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def run(self, *words, status=0):
        """Run one asset through Dagster."""
        [result] = self.json("run", *words, status=status)
        assert sum(result[name] for name in counts()) == result["rows"]
        return {name: result[name] for name in counts()}

    def planned_run(self, *words):
        """Run, and see that `plan` foretold it."""
        [plan] = self.json("plan", *words)
        result = self.run(*words)
        assert result == counts(plan["to_encode"], plan["reused"], plan["failed"])
        return result

    def mill(self, target=None, shards=None, **options):
        """Run one asset without Dagster."""
        config, total = self.load(), Counter()
        [asset] = config.select(target)
        with closing(Crew(config, asset.encoder, Progress())) as crew:
            mill = Mill(Store.at(config.store), asset, crew, RunOptions(**options), Progress())
            for report in mill.run(shards or range(asset.settings.shards)):
                summary = report.manifest.summary
                total.update(counts(report.encoded, summary.done - report.encoded, summary.failed, summary.pending))
        return dict(total)

    def read_list(self, allow_shrink=False):
        config = self.load()
        folder = Store.at(config.store).set("walks")
        return read_list(folder, config.assets[0].settings, allow_shrink=allow_shrink, keep=True)

    def rows(self, data=None, name=None):
        """Each listed row's fields, or its problem; after saving the list, if one is given."""
        self.set["samples"] = name or self.set["samples"]
        if data is not None:
            (self.folder / self.set["samples"]).write_bytes(data.encode() if isinstance(data, str) else data)
        samples = self.read_list()
        found = [row for shard in range(self.set["shards"]) for row in samples.shard(shard).to_pylist()]
        found.sort(key=lambda row: (row["source"] or "", row["line"] or 0, row["id"] or ""))
        return [row["problem"] or json.loads(row["row"]) for row in found]

    def open(self, set="walks", **options):
        return latentmill.open(self.store, set, "enc", **options)

    def features(self, set="walks", **options):
        return {sample.id: sample.tensors["features"].tolist() for sample in self.open(set, **options)}

    def members(self):
        return {path: path.stat().st_mtime_ns for path in self.store.rglob("*.safetensors")}

    def blobs(self, ending=""):
        """The names in the store, wherever that is."""
        return sorted(name for name in self.storage.list("walks") if name.endswith(ending))

    def manifest(self):
        """All manifests as pandas reads them."""
        return pd.concat(map(pd.read_parquet, self.store.rglob("manifests/*.parquet"))).set_index("id")
