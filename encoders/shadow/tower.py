"""The vision tower and projection, equal to transformers' `get_image_features` but for float rounding.

It reads no other weights, and takes frames of one size together, so nothing is padded or masked.
The residual stream and the norms are float32 at every precision.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from encoders.kernels import Kernels, Linear
from encoders.shadow.checkpoint import Sizes
from encoders.shadow.int8 import int8_linear

Weights = Callable[[str], Tensor]


class Tower:
    def __init__(self, weights: Weights, sizes: Sizes, kernels: Kernels, int8: bool) -> None:
        """`int8` is for the layers after the first. The products before and after those would add much of the error."""
        self._sizes, self._device = sizes, kernels.device
        self._embed = kernels.linear(weights("vision_tower.patch_embedder.input_proj.weight"), None)
        self._places = weights("vision_tower.patch_embedder.position_embedding_table").to(kernels.device)
        self._layers = [
            Layer(weights, f"vision_tower.encoder.layers.{n}", sizes, kernels, int8 and n > 0)
            for n in range(sizes.layers)
        ]
        self._project = kernels.linear(weights("embed_vision.embedding_projection.weight"), None)

    def __call__(self, frames: Tensor) -> Tensor:
        """uint8 `[frames, H, W, 3]` to float32 `[frames, tokens, 512]`."""
        patch, pooling = self._sizes.patch, self._sizes.pooling
        patches = frames.unfold(1, patch, patch).unfold(2, patch, patch).movedim(3, -1).flatten(3)
        rows, columns = patches.shape[1:3]
        x = self._embed(2 * (patches * (1 / 255) - 0.5)) + (self._places[0, :columns] + self._places[1, :rows, None])
        x, rotary = x.flatten(1, 2), Rotary(rows, columns, self._sizes, self._device)
        for layer in self._layers:
            x = layer(x, rotary)
        pooled = x.unflatten(1, (rows // pooling, pooling, columns // pooling, pooling)).mean((2, 4)).flatten(1, 2)
        return self._project(F.rms_norm(pooled * x.shape[-1] ** 0.5, x.shape[-1:], eps=self._sizes.eps)).float()


class Rotary:
    """The first half of a head turns with the patch's column, and the second with its row."""

    def __init__(self, rows: int, columns: int, sizes: Sizes, device: torch.device) -> None:
        half, patch = sizes.head_width // 2, torch.arange(rows * columns, device=device)
        frequencies = 1 / sizes.theta ** (torch.arange(0, half, 2, device=device) / half)
        angles = torch.cat([place[:, None] * frequencies for place in (patch % columns, patch // columns)], 1)
        self._turns = torch.complex(angles.cos(), angles.sin())[:, None]

    @staticmethod
    def pair(parameter: Tensor, sizes: Sizes) -> Tensor:
        """A query's or key's parameter, with the channels that turn together side by side. Attention cannot tell."""
        return torch.unflatten(parameter, 0, (-1, 2, sizes.head_width // 4)).transpose(1, 2).flatten(0, 2)

    def __call__(self, x: Tensor) -> Tensor:
        """Overwrites `x`."""
        torch.view_as_complex(x.unflatten(-1, (-1, 2))).mul_(self._turns)
        return x


class Layer:
    def __init__(self, weights: Weights, prefix: str, sizes: Sizes, kernels: Kernels, int8: bool) -> None:
        product = int8_linear if int8 else kernels.linear

        def weight(name: str) -> Tensor:
            return weights(f"{prefix}.{name}.weight")

        def paired(name: str) -> Tensor:
            return Rotary.pair(weight(f"self_attn.{name}"), sizes)

        def linear(*names: str) -> Linear:
            """Products of one input are made as one."""
            return product(torch.cat([weight(f"{name}_proj.linear") for name in names]), None)

        def norm(scale: Tensor | None) -> Linear:
            scale = None if scale is None else scale.to(kernels.device)
            return lambda x: kernels.rms_norm(x, scale, sizes.eps)

        self._kernels, self._heads = kernels, (3, sizes.heads, -1)
        qkv = [paired("q_proj.linear"), paired("k_proj.linear"), weight("self_attn.v_proj.linear")]
        self._qkv, self._project = product(torch.cat(qkv), None), linear("self_attn.o")
        # This model does not divide its attention scores by the root of the width, and the kernels do.
        self._query_norm = norm(paired("q_norm") * sizes.head_width**0.5)
        self._key_norm, self._value_norm = norm(paired("k_norm")), norm(None)
        self._gate_and_up, self._down = linear("mlp.gate", "mlp.up"), linear("mlp.down")
        self._before_attention, self._after_attention, self._before_mlp, self._after_mlp = (
            norm(weight(f"{name}_layernorm"))
            for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")
        )

    def __call__(self, x: Tensor, rotary: Rotary) -> Tensor:
        """Overwrites `x`."""
        query, key, value = self._qkv(self._before_attention(x)).unflatten(-1, self._heads).unbind(2)
        query, key, value = rotary(self._query_norm(query)), rotary(self._key_norm(key)), self._value_norm(value)
        x += self._after_attention(self._project(self._kernels.attend(query, key, value).flatten(2)))
        for patches in x.view(-1, x.shape[-1]).split(self._kernels.mlp_tokens):
            gate, up = self._gate_and_up(self._before_mlp(patches)).chunk(2, -1)
            patches += self._after_mlp(self._down(_gelu(gate).mul_(up)))
        return x


def _gelu(x: Tensor) -> Tensor:
    """The form with tanh. Overwrites `x`."""
    if x.device.type != "cpu":
        return torch.ops.aten.gelu_(x, approximate="tanh")  # type: ignore[no-any-return]
    scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh z) / 2 is sigmoid 2z, in under half the time
    for rows in x.split(64):  # they stay in the cache
        rows.mul_(torch.addcmul(x.new_tensor(scale), rows, rows, value=0.044715 * scale).mul_(rows).sigmoid_())
    return x
