"""The operations that take nearly all of a transformer's time, done the fastest way for each device."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from encoders import strassen

Linear = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Kernels:
    """Torch's own choices, which are the right ones on a GPU and on most CPUs."""

    device: torch.device
    dtype: torch.dtype
    mlp_tokens = 1 << 30  # how many go through an MLP at a time

    def linear(self, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Linear:
        weight, bias = self.place(weight), None if bias is None else self.place(bias)

        def apply(x: Tensor) -> Tensor:
            return _activate(F.linear(x.to(self.dtype), weight, bias), gelu)

        return apply

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are `[batch, tokens, heads, width]`."""
        query, key, value = (x.to(self.dtype).transpose(1, 2) for x in (query, key, value))
        if self.device.type == "cpu":  # a head's rows lie 4 KiB apart, and would push each other out of the cache
            query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)

    def rms_norm(self, x: Tensor, scale: Tensor | None, eps: float) -> Tensor:
        """In float32."""
        if self.device.type != "cpu":
            return F.rms_norm(x.float(), x.shape[-1:], scale, eps)
        # On a CPU, torch's own makes a copy for each step.
        y: Tensor = x * torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        return y if scale is None else y.mul_(scale)

    def place(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return tensor.to(self.device, dtype or self.dtype)


class FewCoreKernels(Kernels):
    """With few and narrow cores, arithmetic is scarcer than memory traffic, so Strassen's trade between them pays."""

    def linear(self, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Linear:
        weight = self.place(weight).T

        def apply(x: Tensor) -> Tensor:
            y = x.new_empty(*x.shape[:-1], weight.shape[1])
            strassen.multiply(x.flatten(0, -2), weight, y.flatten(0, -2))
            return _activate(y if bias is None else y.add_(bias), gelu)

        return apply


class OneDnnKernels(Kernels):
    """oneDNN with packed weights. Torch's default, MKL, is faster with AVX2, but leaves AMD's AVX-512 unused."""

    mlp_tokens = 1024  # keeps the hidden activations in cache
    _queries = 256  # to one block of attention scores, for the same reason

    def linear(self, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Linear:
        packed, bias = _pack(weight.to(self.dtype), self.mlp_tokens), None if bias is None else self.place(bias)
        return lambda x: _multiply(x.to(self.dtype), packed, bias, gelu)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        out = torch.empty(query.shape, dtype=self.dtype)
        scale = query.shape[-1] ** -0.5
        for row in range(query.shape[0]):
            for head in range(query.shape[2]):
                keys = _pack((key[row, :, head] * scale).to(self.dtype), self._queries)
                values = _pack(value[row, :, head].T, self._queries)
                queries = query[row, :, head].to(self.dtype).contiguous()
                for block, into in zip(
                    queries.split(self._queries), out[row, :, head].split(self._queries), strict=True
                ):
                    scores = _multiply(block, keys)
                    into.copy_(_multiply(torch.softmax(scores, -1, out=scores), values))
        return out


def _activate(x: Tensor, gelu: bool) -> Tensor:
    return torch.ops.aten.gelu_(x) if gelu else x


def _pack(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
    return packed


def _multiply(x: Tensor, packed: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    activation = "gelu" if gelu else "none"
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed, bias, activation, [], "none")
    return product


def kernels_for(device: torch.device, precision: str) -> Kernels:
    # TF32 keeps 10 bits of each factor, and some containers turn it on for every program.
    torch.set_float32_matmul_precision("highest")
    dtype = getattr(torch, precision)
    if device.type == "cpu" and _onednn_is_faster():
        return OneDnnKernels(device, dtype)
    if device.type == "cpu" and dtype == torch.float32 and _strassen_is_faster():
        return FewCoreKernels(device, dtype)
    return Kernels(device, dtype)


def _strassen_is_faster() -> bool:
    return torch.get_num_threads() <= 4 and torch.backends.cpu.get_cpu_capability() != "AVX512"


def _onednn_is_faster() -> bool:
    usable = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
    return usable and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
