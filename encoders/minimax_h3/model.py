"""The two models on a device. Each is loaded when the first row needs it, so new captions never load the VAE."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import ml_dtypes
import numpy as np
import torch

from encoders.minimax_h3.options import Options
from encoders.minimax_h3.parts import PROMPT
from encoders.minimax_h3.prompt import Prompter
from encoders.minimax_h3.vae import Vae
from latentmill.encoder import Staged
from latentmill.member import Part
from latentmill.weights import WeightFile, refuse_changed


class Conditioner:
    max_batch = 1  # a row's tiles fill any card

    def __init__(self, folder: Path, weights: Sequence[WeightFile], options: Options, device: torch.device) -> None:
        self._folder, self._weights, self._options, self._device = folder, weights, options, device

    @torch.no_grad()
    def encode(self, batch: Sequence[Staged]) -> list[Mapping[str, Part]]:
        return [{name: self._part(name, row) for name in row.parts} for row in batch]

    def _part(self, name: str, row: Staged) -> Part:
        if name != PROMPT:
            return Part({f"{name}_latents": _bfloat16(self._vae(row.tensors[name], name in row.notes.held))})
        embeds, tags = self._prompter(row.notes)
        return Part({"prompt_embeds": _bfloat16(embeds), "text_token_tags": tags.numpy()})

    @cached_property
    def _vae(self) -> Vae:
        dtype = torch.float16 if self._options.precision == "float16" else torch.float32
        gpu = self._device.type == "cuda"
        tiles = 4 if gpu and not self._options.cpu_offload else 1  # about 3 GB each
        vae = Vae(self._folder, self._tensor_files("vae"), self._device, dtype, tiles, compiled=gpu)
        refuse_changed(self._weights)
        return vae

    @cached_property
    def _prompter(self) -> Prompter:
        prompter = Prompter(self._folder, self._tensor_files("text_encoder"), self._device, self._options.cpu_offload)
        refuse_changed(self._weights)
        return prompter

    def _tensor_files(self, component: str) -> list[str]:
        names = (file.name for file in self._weights)
        return [name for name in names if name.startswith(f"{component}/") and name.endswith(".safetensors")]


def _bfloat16(tensor: torch.Tensor) -> np.ndarray:
    return np.asarray(tensor.to("cpu", torch.bfloat16).view(torch.int16).numpy().view(ml_dtypes.bfloat16))
