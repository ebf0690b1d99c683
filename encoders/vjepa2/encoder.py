"""The V-JEPA 2 encoder: its recipe, and a row's way from a file to normalised pixels."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel

from encoders.vjepa2 import options
from encoders.vjepa2.checkpoint import CONFIG, PROCESSOR, Sizes
from encoders.vjepa2.geometry import choose_frames, spread
from encoders.vjepa2.matched import MatchedCache
from encoders.vjepa2.resize import CentralSquare
from latentmill.encoder import Formats, Inputs, Model, Observed, Prepared, Recipe
from latentmill.errors import UsageError
from latentmill.rows import Row
from latentmill.weights import Checkpoint

if TYPE_CHECKING:
    import torch


_OF_STRIDE = {"stride", "clips", "seed"}


def _sampler(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in ("sampling", "frames", *_OF_STRIDE)}


class VJepa2:
    Options: ClassVar[type[BaseModel]] = options.Options
    meta_entry: ClassVar[str] = "meta"
    exports: ClassVar[Formats] = {"matched-cache": MatchedCache}
    observed = Observed("features", -1, ["clips", "tokens"], covariance=True, sampler=_sampler)

    def __init__(self, options: options.Options) -> None:
        self.options = options
        self.checkpoint = Checkpoint(options.model)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.checkpoint)

    @property
    def trial_frames(self) -> int:
        return self.options.source_frames or self.options.frames_needed

    def recipe(self) -> Recipe:
        self.sizes = Sizes.of(self.checkpoint)  # from the files that are hashed below, not an earlier state
        chosen, sizes = self.options, self.sizes
        if chosen.layer >= sizes.layers:
            raise UsageError(f"layer is {chosen.layer}, but this model's layers are 0 to {sizes.layers - 1}")
        if chosen.frames > 1 and chosen.frames % sizes.tubelet:
            raise UsageError(f"frames is {chosen.frames}; this model needs a multiple of {sizes.tubelet}, or 1")
        if chosen.short_clips == "fail" and chosen.frames_needed > (chosen.source_frames or chosen.frames_needed):
            raise UsageError(
                f"{chosen.frames_needed} frames are needed, but source_frames allows only {chosen.source_frames}"
            )
        if isinstance(chosen.tokens, int) and chosen.tokens > (most := sizes.tokens(chosen.frames)):
            raise UsageError(f"tokens is {chosen.tokens}, but {chosen.frames} frames give {most}; keep fewer, or `all`")
        names = [CONFIG, PROCESSOR, *self.checkpoint.tensor_files()]
        settings = chosen.model_dump(exclude={"model", *(() if chosen.sampling == "stride" else _OF_STRIDE)})
        return Recipe(2, [self.checkpoint.describe(name) for name in names], settings)

    def parts(self, row: Row) -> Mapping[str, Inputs]:
        seeded_by = {"id": row.id} if self.options.sampling == "stride" else {}
        return {"features": Inputs(row.stretch | seeded_by, [row.target])}

    def prepare(self, row: Row, files: Mapping[str, Path], parts: Collection[str]) -> Prepared:
        from latentmill.media import open_clip

        sizes = self.sizes
        clip = open_clip(row, files[row.target], self.options.color_matrix)
        indices = clip.frames.start + np.array(choose_frames(len(clip.frames), self.options, row.fields.get("id", "")))
        square = CentralSquare(clip.height, clip.width, sizes.short_side, sizes.crop)
        pixels = np.empty((len(indices), 3, sizes.crop, sizes.crop), np.float32)
        for index, frame in clip.each(indices.tolist()):
            pixels[indices == index] = square(frame).transpose(2, 0, 1)
        shown = {
            f"frame {indices[n]}": pixels[n].transpose(1, 2, 0).round().astype(np.uint8) for n in spread(len(pixels), 6)
        }
        pixels -= 255 * np.array(sizes.mean, np.float32)[:, None, None]
        pixels /= 255 * np.array(sizes.std, np.float32)[:, None, None]
        by_window = indices.reshape(self.options.clips, -1) if self.options.sampling == "stride" else indices
        meta = {"frame_indices": by_window.tolist(), "source": clip.source()}
        return Prepared({"pixels": pixels}, notes=meta, pictures=shown)

    def load(self, device: "torch.device") -> Model:
        from encoders.kernels import kernels_for
        from encoders.tensors import Tensors
        from encoders.vjepa2.model import Features

        # A classifier's checkpoint holds the same encoder under a prefix.
        weights = Tensors([self.checkpoint.path(name) for name in self.checkpoint.tensor_files()], "vjepa2.")
        return Features(weights, self.sizes, self.options, kernels_for(device, self.options.precision))
