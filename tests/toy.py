"""An encoder shaped like one with a VAE, a text tower and a header, for tests of the loop.

It writes a line to its diary for each thing that it does, and a row's `trouble` makes it misbehave.
"""

import errno
import json
import os
import signal
import time
from pathlib import Path
from typing import ClassVar

import numpy as np

from latentmill.encoder import Inputs, Prepared, Recipe
from latentmill.errors import BadRow
from latentmill.member import Part
from latentmill.progress import still_working
from latentmill.settings import LocalPath, Settings


class Toy:
    meta_entry: ClassVar[str] = "omni"
    exports: ClassVar[dict] = {}
    trial_frames = 1

    class Options(Settings):
        diary: LocalPath = Path("diary.jsonl")
        max_batch: int = 1
        seconds: float = 0
        fits: int = 99  # a bigger batch runs out of memory
        version: int = 1
        broken_device: str = ""
        ballast: int = 0
        dtype: str = "float32"
        devices: int = 1  # a load returns only when this many have begun

    def __init__(self, options):
        self.options, self.max_batch = options, options.max_batch

    def recipe(self):
        return Recipe(1, [], {"version": self.options.version})

    def parts(self, row):
        masks = [row.fields["mask"]] if "mask" in row.fields else []
        return {
            "latents": Inputs(row.stretch, [row.target, *masks]),
            "text": Inputs({"text": row.fields.get("text", "")}),
            "header": Inputs({"target": row.target}, [row.target], needs_model=False),
        }

    def prepare(self, row, files, parts):
        self._note("prepare", id=row.id, parts=sorted(parts))
        trouble, arrays = row.fields.get("trouble"), {"ballast": np.zeros(self.options.ballast, np.uint8)}
        if "latents" in parts:
            arrays["bytes"] = np.frombuffer(files[row.target].read_bytes()[-8:], np.uint8)
        if trouble in ("rewrite", "rewrite and refuse"):
            files[row.target].write_bytes(b"other bytes")
        if trouble == "rewrite and refuse":
            raise BadRow("half a file")
        self._misbehave("prepare", trouble)
        header = {"header": Part(meta={"target": row.target})} if "header" in parts else {}
        return Prepared(arrays, (row.id, row.fields.get("text", ""), trouble, row.fields.get("cost", 1)), header)

    def load(self, device):
        self._note("load")
        self.broken = str(device) == self.options.broken_device
        while self.options.diary.read_text().count('"load"') < self.options.devices:
            time.sleep(0.02)
        return self

    def encode(self, batch):
        self._note("encode", ids=[row.notes[0] for row in batch], parts=[sorted(row.parts) for row in batch])
        if self.broken:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        if len(batch) > self.options.fits:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        for _ in range(10):
            time.sleep(self.options.seconds * max(row.notes[3] for row in batch) / 10)
            still_working()
        results = [{name: self._part(name, row) for name in row.parts} for row in batch]
        self._note("encoded", ids=[row.notes[0] for row in batch])
        return results

    def _part(self, name, row):
        _, text, trouble, _ = row.notes
        self._misbehave("encode", trouble)
        if name == "text":
            return Part({"prompt": np.array(list(text.encode()), np.int64)}, {"text": text})
        latents = row.tensors["bytes"].cpu().numpy() * (np.nan if trouble == "nan" else 1)
        if self.options.dtype == "bfloat16":
            import ml_dtypes  # noqa: F401 - teaches NumPy that name
        return Part({"features": latents.astype(self.options.dtype)}, {"device": row.tensors["bytes"].device.type})

    def _misbehave(self, stage, trouble):
        """A row's trouble is such as "hang in encode". While `diary.broken` holds one, every row has it."""
        if (broken := self.options.diary.with_suffix(".broken")).exists():
            trouble = broken.read_text()
        what, _, where = (trouble or "").partition(" in ")
        if where != stage or self.options.diary.with_suffix(".go").exists():
            return
        if what == "wait":
            while not self.options.diary.with_suffix(".go").exists():
                time.sleep(0.1)
            return
        if what == "die once":
            self.options.diary.with_suffix(".go").touch()
        if what.startswith("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        if what == "hang":
            time.sleep(600)
        errors = {"raise": IndexError("a bug"), "refuse": BadRow("too late to say so"), "exhaust": MemoryError()}
        raise errors.get(what, OSError(errno.ENOSPC, "No space left on device"))

    def _note(self, what, **details):
        with self.options.diary.open("a") as diary:
            diary.write(json.dumps({"what": what, "pid": os.getpid(), "at": time.time(), **details}) + "\n")


def use_toy(project, monkeypatch, **options):
    """Install the toy as a third party's package would be, through an entry point."""
    info = project.folder / "site" / "toy-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[latentmill.encoders]\ntoy = tests.toy:Toy\n")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)
    project.options.clear()
    project.options.update(type="toy", **options)


def diary(project, what=None):
    path = project.folder / "diary.jsonl"
    lines = map(json.loads, path.read_text().split("\n")[:-1]) if path.exists() else []
    return [line for line in lines if what in (None, line["what"])]


def toy_rows(project, count, **fields):
    for number in range(count):
        (project.folder / f"{number}.bin").write_bytes(f"{number:08}".encode())
    return [{"id": str(number), "target": f"{number}.bin", **fields} for number in range(count)]
