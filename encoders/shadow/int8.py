"""Linear layers whose products are in 8 bits, on a CPU. It needs no sample data.

Rounding hurts most where a few channels are far bigger than the rest. So weights and inputs share out each channel's
size, and are then turned by the same rotation, which mixes channels and leaves their product as it was.
"""

import math

import torch
from torch import Tensor

from encoders.kernels import Linear
from encoders.shadow.table import hadamard

_MIXED = 64  # channels to one rotation
# Without VNNI a CPU adds two products in 16 bits. Inputs are shifted to 0..180, and 2 * 180 * 90 just fits.
_LEVELS = 90


def int8_linear(weight: Tensor, bias: None) -> Linear:
    mixed = math.gcd(_MIXED, weight.shape[1])
    rotation = torch.from_numpy(hadamard(mixed)).float() / mixed**0.5
    share = weight.norm(dim=0).sqrt().clamp_min(1e-6)

    def turned(x: Tensor) -> tuple[Tensor, Tensor]:
        """In levels, with the size of each row's level."""
        x = (x.reshape(-1, mixed) @ rotation).view(x.shape)
        step = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp_min_(1e-30) / _LEVELS
        return x.div_(step), step

    levels, steps = turned(weight / share)
    packed = torch.ops.onednn.qlinear_prepack(levels.round_().to(torch.int8), None)
    steps, zeros = steps.flatten(), torch.zeros(len(weight), dtype=torch.int64)

    def apply(x: Tensor) -> Tensor:
        x, step = turned(x * share)
        x = x.add_(_LEVELS + 0.5).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            x, 1.0, _LEVELS, packed, steps, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(step)

    return apply
