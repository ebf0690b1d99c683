"""What a checkpoint says of its vision tower."""

from dataclasses import dataclass

from encoders.shadow.table import BITS
from latentmill.errors import UsageError
from latentmill.weights import Checkpoint

CONFIG, PROCESSOR, TOKENIZER = "config.json", "processor_config.json", "tokenizer.json"
_REMEDY = "set `model` to google/embeddinggemma-2, or to a checkpoint of its architecture"


@dataclass(frozen=True)
class Sizes:
    layers: int
    heads: int
    head_width: int
    eps: float
    theta: float
    patch: int
    pooling: int  # patches to the side of a token

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Sizes":
        config = checkpoint.read_json(CONFIG)
        if (kind := config.get("model_type")) != "embedding_gemma2":
            raise UsageError(f"model {checkpoint.model!r} is a {kind}; {_REMEDY}")
        try:
            vision, images = config["vision_config"], checkpoint.read_json(PROCESSOR)["image_processor"]
            sizes = cls(
                layers=vision["num_hidden_layers"],
                heads=vision["num_attention_heads"],
                head_width=vision["head_dim"],
                eps=vision["rms_norm_eps"],
                theta=vision["rope_parameters"]["rope_theta"],
                patch=vision["patch_size"],
                pooling=vision["pooling_kernel_size"],
            )
            # The forward pass and the resizing are our own, and know only these.
            tower = {"hidden_activation": "gelu_pytorch_tanh", "standardize": False, "use_clipped_linears": False}
            pixels = {"do_resize": True, "resample": 3, "do_rescale": True, "rescale_factor": 1 / 255}
            for found, needed in (
                (config["text_config"], {"hidden_size": BITS}),
                (vision, tower | {"num_key_value_heads": sizes.heads}),
                (images, pixels | {"do_normalize": False, "patch_size": sizes.patch}),
            ):
                for name in (name for name in needed if found[name] != needed[name]):
                    raise UsageError(
                        f"model {checkpoint.model!r} has {name} {found[name]}, not {needed[name]}; {_REMEDY}"
                    )
        except (KeyError, TypeError) as error:
            raise UsageError(
                f"{CONFIG} or {PROCESSOR} of model {checkpoint.model!r} lacks {error}; {_REMEDY}"
            ) from None
        return sizes

    @property
    def token_side(self) -> int:
        """In pixels."""
        return self.patch * self.pooling
