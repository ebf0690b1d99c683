"""The SHADOW encoder: its recipe, and a row's way from a file to a few resized frames."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import BaseModel

from encoders.shadow import options
from encoders.shadow.checkpoint import CONFIG, PROCESSOR, Sizes
from encoders.shadow.eye import check_eye, through_eye
from encoders.shadow.geometry import allowed_budgets, choose_budget, choose_frames, recorded, token_grid
from encoders.shadow.resize import resize
from encoders.shadow.shards import Shards
from encoders.shadow.table import Table
from latentmill.encoder import Formats, Inputs, Model, Prepared, Recipe
from latentmill.errors import UsageError
from latentmill.rows import Row
from latentmill.weights import Checkpoint, WeightFile

if TYPE_CHECKING:
    import torch

    from encoders.shadow.tower import Tower


class Shadow:
    Options: ClassVar[type[BaseModel]] = options.Options
    meta_entry: ClassVar[str] = "meta"
    trial_frames = 48
    exports: ClassVar[Formats] = {"shadow-shards": Shards}

    def __init__(self, options: options.Options) -> None:
        self.options = options
        self.checkpoint = Checkpoint(options.model)
        self._max_budget = max(allowed_budgets(options.max_budget))

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.checkpoint)

    def recipe(self) -> Recipe:
        files = self.options.files()
        for name, path in files.items():
            if not path.is_file():
                raise UsageError(f"there is no file {path} for `{name}`; {self.options.choices(name)}")
        self.sizes = Sizes.of(self.checkpoint)  # from the files that are hashed below, not an earlier state
        if "eye" in files:
            check_eye(files["eye"], self.checkpoint.shapes())
        if "table" in files:
            Table.of(files["table"])
        weights = [self.checkpoint.describe(name) for name in (CONFIG, PROCESSOR, *self.checkpoint.tensor_files())]
        weights += [WeightFile.local(name, path) for name, path in files.items()]
        settings = {name: value for name, value in self.options if name not in ("model", *files)}
        version = 2 if self.options.precision == "int8" else 1
        return Recipe(version, weights, settings | {"max_budget": self._max_budget})

    def parts(self, row: Row) -> Mapping[str, Inputs]:
        return {"codes": Inputs(row.stretch, [row.target])}

    def prepare(self, row: Row, files: Mapping[str, Path], parts: Collection[str]) -> Prepared:
        from encoders.shadow.repeats import Repeats
        from latentmill.media import open_clip

        clip, repeats = open_clip(row, files[row.target]), Repeats(self.options.repeat_threshold)
        times, chosen = clip.times, choose_frames(clip.times, clip.duration, self.options.max_frames)
        # A frame that is held for seconds can be the one for several times.
        wanted = Counter(clip.frames[position] for position in chosen)
        budget, side = choose_budget(clip.width, clip.height, self._max_budget), self.sizes.token_side
        height, width = (tokens * side for tokens in token_grid(clip.width, clip.height, budget, side))
        frames, kept = np.empty((len(chosen), height, width, 3), np.uint8), list[float]()
        for index, frame in clip.each(wanted):
            for _ in range(wanted[index]):
                if repeats.keeps(frame):
                    frames[len(kept)] = resize(frame, height, width)
                    kept.append(recorded(times[index - clip.frames.start]))
        shown = {f"{kept[n]:g} s": frames[n] for n in range(0, len(kept), -(-len(kept) // 6))}
        notes = [budget, clip.width, clip.height], {"times": kept, "duration": recorded(clip.duration)}
        return Prepared({"frames": frames[: len(kept)]}, notes, pictures=shown)

    def load(self, device: "torch.device") -> Model:
        from encoders.shadow.model import Codes

        return Codes(self.tower(device), Table.of(self.options.table), device, self._max_budget)

    def tower(self, device: "torch.device") -> "Tower":
        from encoders.kernels import kernels_for
        from encoders.shadow.tower import Tower
        from encoders.tensors import Tensors

        if (int8 := self.options.precision == "int8") and device.type != "cpu":
            raise UsageError(f"precision int8 is for a CPU, not {device}; choose `auto`, or set `devices: cpu`")
        model = Tensors([self.checkpoint.path(name) for name in self.checkpoint.tensor_files()])
        eye = Tensors([self.options.eye] if isinstance(self.options.eye, Path) else [])
        precision = "float16" if device.type == "cuda" and self.options.precision == "auto" else "float32"
        return Tower(partial(through_eye, eye, model), self.sizes, kernels_for(device, precision), int8)
