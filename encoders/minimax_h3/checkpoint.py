"""What is needed of an H3 pipeline's folder. The transformers, the audio VAE and the schedulers never are."""

import re
from dataclasses import fields
from math import prod

from encoders.minimax_h3.clock import CHUNK
from encoders.minimax_h3.framing import LATENT, Canvases
from latentmill.errors import UsageError
from latentmill.weights import Checkpoint

INDEX, VAE, TEXT = "modular_model_index.json", "vae/config.json", "text_encoder/config.json"
TEXT_LAYERS = 50  # the prompt is the hidden state after these
_REMEDY = "set `model` to MiniMaxAI/MiniMax-H3, or to a folder in its diffusers layout"
# Which of these a folder has depends on the version of transformers that saved it.
_TOKENIZER = ["tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"]
_PROCESSOR = ["processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"]


def read_canvases(checkpoint: Checkpoint) -> Canvases:
    index = checkpoint.read_json(INDEX)
    if "MiniMaxH3" not in (kind := str(index.get("_class_name"))):
        raise UsageError(f"model {checkpoint.model!r} is a {kind}; {_REMEDY}")
    return Canvases(**{field.name: index[field.name] for field in fields(Canvases) if field.name in index})


def needed_files(checkpoint: Checkpoint) -> list[str]:
    vae, text = checkpoint.read_json(VAE), checkpoint.read_json(TEXT)
    found = [vae.get("clip_length"), vae.get("token_drop")]
    found += [prod(vae.get(f"{axis}_downsample_factors", ())) for axis in ("temporal", "spatial")]
    if found != [CHUNK, 3, 4, LATENT]:
        raise UsageError(f"{VAE} of model {checkpoint.model!r} does not compress as H3's does; {_REMEDY}")
    if (layers := text.get("text_config", {}).get("num_hidden_layers", 0)) <= TEXT_LAYERS:
        raise UsageError(
            f"{TEXT} of model {checkpoint.model!r} has {layers} layers, and H3's has over {TEXT_LAYERS}; {_REMEDY}"
        )
    small = [INDEX, VAE, TEXT, "tokenizer/tokenizer_config.json", "processor/tokenizer_config.json"]
    for folder, names in ("tokenizer", _TOKENIZER), ("processor", _TOKENIZER), ("processor", _PROCESSOR):
        # With none there, the first is named as missing.
        paths = [f"{folder}/{name}" for name in names]
        small += [*filter(checkpoint.has, paths)] or paths[:1]
    return [*small, *vae_files(checkpoint), *text_files(checkpoint)]


def vae_files(checkpoint: Checkpoint) -> list[str]:
    return checkpoint.tensor_files(
        "vae/diffusion_pytorch_model", lambda name: name.startswith(("encoder.", "quant_conv."))
    )


def text_files(checkpoint: Checkpoint) -> list[str]:
    def needed(name: str) -> bool:
        layer = re.search(r"language_model\.layers\.(\d+)\.", name)
        if layer:
            return int(layer[1]) < TEXT_LAYERS
        return not name.endswith(("lm_head.weight", "language_model.norm.weight"))

    return checkpoint.tensor_files("text_encoder/model", needed)
