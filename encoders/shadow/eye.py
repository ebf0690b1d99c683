"""The release's eye: a safetensors file whose tensors replace the model's, most of them packed into int8."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.shadow.options import Options
from encoders.shadow.table import hadamard
from latentmill.errors import UsageError
from latentmill.weights import tensor_headers

if TYPE_CHECKING:
    from torch import Tensor

_RUN = 256  # columns that share a scale and a transform
_FLOATS = ("F16", "BF16", "F32", "F64")


def check_eye(path: Path, model: Mapping[str, list[int]]) -> None:
    """From its header alone, against the shapes of the whole model's tensors."""

    def refusal(problem: str) -> UsageError:
        return UsageError(f"the eye {path} {problem}; {Options.choices('eye')}")

    try:
        eye = tensor_headers(path)
    except UsageError as error:
        raise UsageError(f"{error}, or {Options.choices('eye')}") from None
    for name, (dtype, shape) in eye.items():
        module, _, last = name.rpartition(".")
        packed = last in ("qweight", "qscale")
        replaced = f"{module}.weight" if packed else name
        if replaced not in model:
            nearest = "".join(f" (the nearest is {near!r})" for near in difflib.get_close_matches(replaced, model, 1))
            raise refusal(f"has {name!r}, but the model has no {replaced!r}{nearest}")
        wanted = model[replaced]
        if packed:
            if len(wanted) != 2 or wanted[1] % _RUN:
                raise refusal(f"has {name!r}, but a weight of shape {wanted} has no runs of {_RUN} columns")
            if replaced in eye or not eye.keys() >= {f"{module}.qweight", f"{module}.qscale"}:
                raise refusal(f"must have either {replaced!r}, or both its qweight and its qscale")
            wanted = [wanted[0], wanted[1] // _RUN] if last == "qscale" else wanted
        if shape != wanted:
            raise refusal(f"has {name!r} of shape {shape}, not {wanted} as `model` has it")
        if dtype not in (("I8",) if last == "qweight" else _FLOATS):
            raise refusal(f"has {name!r} of type {dtype}, not {'int8' if last == 'qweight' else 'a float'}")
    if not any(name.startswith(("vision_tower.", "embed_vision.")) for name in eye):
        raise refusal("has no tensor of the vision tower or its projection")


def through_eye(eye: Mapping[str, "Tensor"], model: Mapping[str, "Tensor"], name: str) -> "Tensor":
    """The eye's tensor of this name, or else the model's, as float32."""
    module = name.removesuffix(".weight")
    if f"{module}.qweight" in eye:
        tensor = unpack(eye[f"{module}.qweight"], eye[f"{module}.qscale"])
    else:
        tensor = (eye if name in eye else model)[name].float()
    if not tensor.sum().isfinite():
        raise UsageError(f"the weights have NaN or infinity in {name!r}; copy or download `eye` and `model` again")
    return tensor


def unpack(qweight: "Tensor", qscale: "Tensor") -> "Tensor":
    import torch

    columns = qweight.shape[1]
    # Whole numbers sum exactly in any order, so scaling last gives every machine the same weight.
    runs = qweight.float().unflatten(1, (-1, _RUN)) @ torch.from_numpy(hadamard(_RUN)).float()
    signs = 2 * torch.randint(0, 2, (columns,), generator=torch.Generator().manual_seed(columns)) - 1
    weight: Tensor = (runs * (qscale.float()[..., None] / 16)).flatten(1) * signs
    return weight
