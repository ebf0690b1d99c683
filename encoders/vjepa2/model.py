"""V-JEPA 2's encoder as far as one block, equal to transformers' `VJEPA2Model` but for float rounding.

It reads no weights past that block, builds the rotary tables once, and in the last block computes
only the tokens that are kept. The residual stream and the norms are float32 at every precision.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from encoders.kernels import Kernels, Linear
from encoders.tensors import Tensors
from encoders.vjepa2.checkpoint import Sizes
from encoders.vjepa2.geometry import spread
from encoders.vjepa2.options import Options
from latentmill.encoder import Staged
from latentmill.member import Part
from latentmill.progress import still_working

_GPU_BATCH_TOKENS = 32_768  # four default clips: about 2 GB of activations, and enough to fill any card


class Features:
    def __init__(self, weights: Tensors, sizes: Sizes, options: Options, kernels: Kernels) -> None:
        tokens = sizes.tokens(options.frames)
        self._clips_a_pass = 1 if kernels.device.type == "cpu" else max(1, min(64, _GPU_BATCH_TOKENS // tokens))
        self.max_batch = max(1, self._clips_a_pass // options.clips)
        self._frames, self._rows = options.frames, (-1, options.clips) if options.sampling == "stride" else (-1,)
        self._sizes, self._mean = sizes, options.tokens == "mean"
        self._kept: Tensor | slice = slice(None)
        if isinstance(options.tokens, int):
            self._kept = torch.from_numpy(spread(tokens, options.tokens)).to(kernels.device)
        # The patches do not overlap, so their convolution is a matrix product.
        name = "encoder.embeddings.patch_embeddings.proj"
        self._embed = kernels.linear(weights[f"{name}.weight"].flatten(1), weights[f"{name}.bias"])
        rotary = Rotary(tokens, sizes, kernels.device)
        self._blocks = [
            Block(weights, f"encoder.layer.{layer}", sizes, rotary, kernels) for layer in range(options.layer + 1)
        ]

    @torch.inference_mode()
    def encode(self, batch: Sequence[Staged]) -> list[Mapping[str, Part]]:
        clips = [clip for row in batch for clip in row.tensors["pixels"].split(self._frames)]
        passes = (clips[start : start + self._clips_a_pass] for start in range(0, len(clips), self._clips_a_pass))
        features = torch.cat([self._pass(some) for some in passes]).unflatten(0, self._rows).numpy()
        return [{"features": Part({"features": f}, row.notes)} for row, f in zip(batch, features, strict=True)]

    def _pass(self, clips: Sequence[Tensor]) -> Tensor:
        still_working()
        x = self._embed(torch.stack([self._patches(clip) for clip in clips])).float()
        for block in self._blocks[:-1]:
            x = block(x, slice(None))
        x = self._blocks[-1](x, self._kept)
        return (x.mean(1, keepdim=True) if self._mean else x).cpu()

    def _patches(self, pixels: Tensor) -> Tensor:
        """`[frames, 3, side, side]` to `[tokens, 3 * tubelet * patch * patch]`."""
        tubelet, patch = self._sizes.tubelet, self._sizes.patch
        if len(pixels) == 1:
            pixels = pixels.expand(tubelet, -1, -1, -1)
        cubes = pixels.unfold(0, tubelet, tubelet).unfold(2, patch, patch).unfold(3, patch, patch)
        return cubes.permute(0, 2, 3, 1, 4, 5, 6).flatten(3).flatten(0, 2)


class Rotary:
    """The checkpoint's position code for time, row and column.

    It is not the textbook rotation: channels are paired with their neighbours, but the frequencies
    run through each third of a head twice, so the two of a pair turn by different angles. The
    weights were trained with that.
    """

    def __init__(self, tokens: int, sizes: Sizes, device: torch.device) -> None:
        width = sizes.width // sizes.heads
        half, token = width // 3 // 2, torch.arange(tokens)
        frequencies = (1 / 10000 ** (torch.arange(half) / half)).repeat(2)
        places = (token // sizes.grid**2, token // sizes.grid % sizes.grid, token % sizes.grid)
        angles = F.pad(torch.cat([place[:, None] * frequencies for place in places], 1), (0, width - 6 * half))
        # With a head's even channels first, swapping each pair is one roll. Attention cannot tell.
        self._order = torch.cat([torch.arange(0, width, 2), torch.arange(1, width, 2)])
        angles = angles[:, None, self._order]
        self._cos = angles.cos().to(device)
        self._sin = (angles.sin() * torch.where(self._order % 2 == 0, -1, 1)).to(device)

    def reorder(self, parameter: Tensor) -> Tensor:
        """A query's or key's weight or bias, with its outputs in the order that the tables have."""
        return torch.unflatten(parameter, 0, (-1, len(self._order)))[:, self._order].flatten(0, 1)

    def __call__(self, x: Tensor, tokens: Tensor | slice) -> Tensor:
        return (x * self._cos[tokens]).addcmul_(x.roll(x.shape[-1] // 2, -1), self._sin[tokens])


class Block:
    def __init__(self, weights: Tensors, prefix: str, sizes: Sizes, rotary: Rotary, kernels: Kernels) -> None:
        def linear(name: str, arrange: Callable[[Tensor], Tensor] = lambda x: x, gelu: bool = False) -> Linear:
            weight, bias = f"{prefix}.{name}.weight", f"{prefix}.{name}.bias"
            return kernels.linear(arrange(weights[weight]), arrange(weights[bias]) if bias in weights else None, gelu)

        def norm(name: str) -> Linear:
            weight, bias = (kernels.place(weights[f"{prefix}.{name}.{x}"], torch.float32) for x in ("weight", "bias"))
            return lambda x: F.layer_norm(x, (sizes.width,), weight, bias, sizes.eps).to(kernels.dtype)

        self._rotary, self._kernels, self._heads = rotary, kernels, (sizes.heads, -1)
        self._norm1, self._norm2 = norm("norm1"), norm("norm2")
        self._query, self._key = linear("attention.query", rotary.reorder), linear("attention.key", rotary.reorder)
        self._value, self._project = linear("attention.value"), linear("attention.proj")
        self._expand, self._contract = linear("mlp.fc1", gelu=True), linear("mlp.fc2")

    def __call__(self, x: Tensor, kept: Tensor | slice) -> Tensor:
        """The block's output for the kept tokens, which attend to all. Overwrites `x`."""
        normed = self._norm1(x)
        query = self._rotary(self._query(normed[:, kept]).unflatten(-1, self._heads), kept)
        key = self._rotary(self._key(normed).unflatten(-1, self._heads), slice(None))
        value = self._value(normed).unflatten(-1, self._heads)
        x = x[:, kept].add_(self._project(self._kernels.attend(query, key, value).flatten(2)))
        for tokens in x.split(self._kernels.mlp_tokens, 1):
            tokens.add_(self._contract(self._expand(self._norm2(tokens))))
        return x
