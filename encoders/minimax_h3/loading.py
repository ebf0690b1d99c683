"""Filling a model that was built without weights, so that what is cut from it is never read."""

from collections.abc import Sequence
from pathlib import Path

import torch

from encoders.tensors import Tensors
from latentmill.errors import UsageError


def fill(model: torch.nn.Module, paths: Sequence[Path], dtype: torch.dtype, device: torch.device) -> None:
    """Each tensor goes straight to the device. A missing one is an error, never a random one."""
    tensors, state = Tensors(paths), {}
    for name, empty in model.state_dict().items():
        state[name] = tensors[name].to(device, dtype)
        if state[name].shape != empty.shape:
            raise UsageError(
                f"the checkpoint's {name!r} is {list(state[name].shape)}, not {list(empty.shape)} "
                "as its config.json says; copy it again"
            )
    model.load_state_dict(state, assign=True)
    model.to(device).eval().requires_grad_(False)
