"""What a V-JEPA 2 checkpoint says of itself."""

from dataclasses import dataclass

from latentmill.errors import UsageError
from latentmill.weights import Checkpoint

CONFIG, PROCESSOR = "config.json", "video_preprocessor_config.json"


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    eps: float
    patch: int
    tubelet: int
    grid: int  # patches to a side, as the rotary positions count them
    short_side: int
    crop: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Sizes":
        config = checkpoint.read_json(CONFIG)
        kind = (config.get("model_type"), config.get("hidden_act"))
        if kind != ("vjepa2", "gelu"):
            raise UsageError(
                f"model {checkpoint.model!r} is a {kind[0]} with {kind[1]} activations; "
                "set `model` to a V-JEPA 2 checkpoint, which has gelu"
            )
        processor = checkpoint.read_json(PROCESSOR)
        try:
            crop = processor["crop_size"]
            return cls(
                layers=config["num_hidden_layers"],
                width=config["hidden_size"],
                heads=config["num_attention_heads"],
                eps=config["layer_norm_eps"],
                patch=config["patch_size"],
                tubelet=config["tubelet_size"],
                grid=config["crop_size"] // config["patch_size"],
                short_side=processor["size"]["shortest_edge"],
                crop=crop if isinstance(crop, int) else crop["height"],
                mean=tuple(processor["image_mean"]),
                std=tuple(processor["image_std"]),
            )
        except KeyError as name:
            raise UsageError(
                f"{CONFIG} or {PROCESSOR} of model {checkpoint.model!r} lacks {name}; "
                "save the checkpoint again with transformers' save_pretrained"
            ) from None

    def tokens(self, frames: int) -> int:
        return max(1, frames // self.tubelet) * (self.crop // self.patch) ** 2
