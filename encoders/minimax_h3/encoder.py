"""The MiniMax-H3 encoder."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pydantic import BaseModel

from encoders.minimax_h3 import options
from encoders.minimax_h3.checkpoint import INDEX, needed_files, read_canvases
from encoders.minimax_h3.framing import Canvases
from encoders.minimax_h3.local import local_copy
from encoders.minimax_h3.omni import Omni
from encoders.minimax_h3.parts import parts_of
from latentmill.encoder import Formats, Inputs, Model, Observed, Prepared, Recipe
from latentmill.rows import Row
from latentmill.weights import Checkpoint

if TYPE_CHECKING:
    import torch


class MiniMaxH3:
    Options: ClassVar[type[BaseModel]] = options.Options
    meta_entry: ClassVar[str] = "omni"
    exports: ClassVar[Formats] = {"omni": Omni}
    observed = Observed("target_latents", 0, ["latents"], covariance=False)

    def __init__(self, options: options.Options) -> None:
        self.options = options
        self.checkpoint = Checkpoint(options.model)

    @cached_property
    def canvases(self) -> Canvases:
        return read_canvases(self.checkpoint)

    @property
    def trial_frames(self) -> int:
        return self.options.num_frames

    def recipe(self) -> Recipe:
        self.canvases = read_canvases(self.checkpoint)  # from the files that are hashed below, not an earlier state
        weights = [self.checkpoint.describe(name) for name in needed_files(self.checkpoint)]
        return Recipe(1, weights, self.options.model_dump(include={"num_frames", "precision"}))

    def parts(self, row: Row) -> Mapping[str, Inputs]:
        return parts_of(row)

    def prepare(self, row: Row, files: Mapping[str, Path], parts: Collection[str]) -> Prepared:
        from encoders.minimax_h3.scene import Scene

        return Scene(row, files, self.canvases, self.options.num_frames).prepare(parts)

    def load(self, device: "torch.device") -> Model:
        from encoders.minimax_h3.model import Conditioner

        folder, weights = self.checkpoint.path(INDEX).parent, self.recipe().weights
        if self.options.local_weights:
            folder = local_copy(folder, weights, self.options.local_weights)
        return Conditioner(folder, weights, self.options, device)
