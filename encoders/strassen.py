"""Winograd's form of Strassen's product: seven half-size products in place of eight, for a few more sums."""

import torch
from torch import Tensor

SMALLEST = 1 << 32  # multiplications; below this, the sums cost more than they save


def multiply(x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    """`x @ y` into `out`."""
    if not _worth_splitting(x, y):
        return torch.mm(x, y, out=out)
    (a, b, c, d), (e, f, g, h), (top_left, top_right, low_left, low_right) = map(_quarters, (x, y, out))
    left, right = c + d, f - e
    multiply(left, right, low_right)
    left, right = left.sub_(a), torch.sub(h, right, out=right)
    _add(low_left.copy_(multiply(a, e, top_left)), left, right)
    torch.add(low_left, low_right, out=top_right)
    _add(top_left, b, g)
    _add(top_right, torch.sub(b, left, out=left), h)
    low_right.add_(_add(low_left, torch.sub(a, c, out=left), h - f))
    _add(low_left, d, torch.sub(g, right, out=right))
    return out


def _add(out: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return out.add_(multiply(x, y, out.new_empty(out.shape))) if _worth_splitting(x, y) else out.addmm_(x, y)


def _worth_splitting(x: Tensor, y: Tensor) -> bool:
    return x.numel() * y.shape[1] >= SMALLEST and not any(side % 2 for side in (*x.shape, *y.shape))


def _quarters(matrix: Tensor) -> list[Tensor]:
    return [quarter for half in matrix.chunk(2, 0) for quarter in half.chunk(2, 1)]
