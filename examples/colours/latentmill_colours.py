"""An encoder that gives a clip's colours on a coarse grid. docs/encoders.md goes through it."""

import numpy as np
from pydantic import PositiveInt

from latentmill.encoder import Inputs, Prepared, Recipe
from latentmill.errors import BadRow
from latentmill.member import Part
from latentmill.settings import Settings


class Colours:
    meta_entry = "meta"
    exports = {}  # noqa: RUF012

    class Options(Settings):
        frames: PositiveInt = 8
        grid: PositiveInt = 4

    def __init__(self, options):
        self.options, self.trial_frames = options, options.frames

    def recipe(self):
        return Recipe(version=1, weights=[], settings=self.options.model_dump())

    def parts(self, row):
        return {"colours": Inputs(row.stretch, [row.target])}

    def prepare(self, row, files, parts):
        from latentmill.media import open_clip

        clip, wanted = open_clip(row, files[row.target]), self.options.frames
        if len(clip.frames) < wanted:
            raise BadRow(f"the clip has {len(clip.frames)} of the {wanted} frames needed; use a longer one")
        indices = [clip.frames[n * len(clip.frames) // wanted] for n in range(wanted)]
        frames = np.stack([frame for _, frame in clip.each(indices)])
        return Prepared({"frames": frames}, notes={"frame_indices": indices}, pictures={"first": frames[0]})

    def load(self, device):
        return Pooling(self.options.grid)


class Pooling:
    max_batch = 16

    def __init__(self, grid):
        import torch

        self.pool = torch.nn.AdaptiveAvgPool2d(grid)

    def encode(self, batch):
        pooled = (self.pool(row.tensors["frames"].permute(0, 3, 1, 2) / 255).cpu().numpy() for row in batch)
        return [{"colours": Part({"colours": grid}, row.notes)} for row, grid in zip(batch, pooled, strict=True)]
