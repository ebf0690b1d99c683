"""Latents as diffusers' reference encoder block gives them, less the work that it throws away.

The VAE is causal, so the frames with which the block pads a last chunk decide only latents that it drops.
"""

import json
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from diffusers import AutoencoderKLMiniMaxH3
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from torch import Tensor

from encoders.minimax_h3.checkpoint import VAE
from encoders.minimax_h3.clock import CHUNK
from encoders.minimax_h3.loading import fill
from latentmill.progress import still_working

_MEAN, _STD, _SEED = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 42


class Vae:
    def __init__(
        self, folder: Path, files: list[str], device: torch.device, dtype: torch.dtype, tiles: int, compiled: bool
    ) -> None:
        """It takes so many tiles at a time."""
        with init_empty_weights(include_buffers=False):
            self._vae: Any = AutoencoderKLMiniMaxH3.from_config(json.loads((folder / VAE).read_bytes()))
        del self._vae.decoder, self._vae.post_quant_conv
        fill(self._vae, [folder / name for name in files], dtype, device)
        if compiled:
            torch._dynamo.config.suppress_errors = True  # a machine without a C compiler runs it as it is
            self._vae.encoder.compile()
        self._dtype, self._tiles = dtype, tiles
        self._mean, self._std = (torch.tensor(x, device=device).view(-1, 1, 1, 1) for x in (_MEAN, _STD))

    def __call__(self, frames: Tensor, held: bool) -> Tensor:
        """uint8 `[17n + 5 or 1, H, W, 3]` to float32 `[24, latents, H/16, W/16]` on the host."""
        moments = torch.cat([self._chunk(chunk) for chunk in frames.split(CHUNK)], 1)[None]
        # The noise depends on the shape, and a held still's 13 frames would give 2 latents.
        posterior: Any = DiagonalGaussianDistribution(moments.repeat(1, 1, 1 + held, 1, 1))
        latents: Tensor = posterior.sample(torch.Generator().manual_seed(_SEED))[0, :, : moments.shape[2]]
        mean, std = (torch.tensor(self._vae.config[f"latents_{x}"]).view(-1, 1, 1, 1) for x in ("mean", "std"))
        return (latents.half().float().cpu() - mean) / std

    def _chunk(self, frames: Tensor) -> Tensor:
        """On the VAE's own tiles, since any others would give other latents."""
        still_working()
        vae, pixels = self._vae, (frames.permute(3, 0, 1, 2).float().div(255) - self._mean) / self._std
        tops, heights, below = vae._split_tiles(
            pixels.shape[2], vae.tile_sample_min_height, vae.tile_sample_min_overlap_height
        )
        lefts, widths, beside = vae._split_tiles(
            pixels.shape[3], vae.tile_sample_min_width, vae.tile_sample_min_overlap_width
        )
        tiles = torch.stack([pixels[..., y : y + heights[0], x : x + widths[0]] for y in tops for x in lefts])
        moments = torch.cat([vae.quant_conv(vae.encoder(some.to(self._dtype))) for some in tiles.split(self._tiles)])
        overlaps = ([pixels // vae.spatial_compression_ratio for pixels in axis] for axis in (below, beside))
        stitched: Tensor = vae._stitch_tiles([list(row) for row in moments.float().split(len(lefts))], *overlaps)
        return stitched
