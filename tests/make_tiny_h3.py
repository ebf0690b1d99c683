"""Write a MiniMax-H3 pipeline folder with tiny random weights, for tests.

The folder holds the encoding front end only (no transformer, no scheduler), built from the real
diffusers and transformers classes with the released compression. It can be moved or copied.
The canvas is 64x96; a loaded pipeline reports it as ``config.canvas_short_edge`` by
``config.canvas_max_pixels // config.canvas_short_edge``.
"""

from __future__ import annotations

import argparse
import json
import zlib
from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

GEOMETRY_KEYS = ("canvas_short_edge", "canvas_max_pixels", "reference_image_short_edge")
# 256 is the least short edge at which the Qwen3-VL processor never has to enlarge a free image.
SMALL_GEOMETRY = (64, 64 * 96, 256)
FULL_GEOMETRY = (768, 768 * 1344, 2048)
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
WIDTH = 16
LATENT_CHANNELS = 24


@torch.no_grad()
def randomize(model: torch.nn.Module, seed: int) -> None:
    """Draw each matrix from (seed, its name), so that no library's initialization order matters."""
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.fill_(0.0 if name.endswith("bias") else 1.0)
            continue
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        scale = 1.0 if "embed_tokens" in name else weight[0].numel() ** -0.5
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            scale *= 0.25  # every decoder layer counts, yet 50 of them do not blow up rounding errors
        weight.copy_(torch.from_numpy(rng.standard_normal(tuple(weight.shape)) * scale))


def build_tokenizer() -> transformers.Qwen2Tokenizer:
    """One token per UTF-8 byte, plus the vision markers."""
    symbols = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = transformers.Qwen2Tokenizer(vocab={s: i for i, s in enumerate(symbols)}, merges=[])
    tokenizer.add_tokens(list(VISION_TOKENS.values()), special_tokens=True)
    return tokenizer


def build_processor(tokenizer: transformers.Qwen2Tokenizer) -> transformers.Qwen3VLProcessor:
    """Qwen3-VL's published pixel budgets; the class defaults would resize the references."""
    common = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2}
    common |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    images = transformers.Qwen2VLImageProcessor(size={"shortest_edge": 65536, "longest_edge": 16777216}, **common)
    videos = transformers.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25165824}, **common)
    return transformers.Qwen3VLProcessor(image_processor=images, tokenizer=tokenizer, video_processor=videos)


def build_text_encoder(tokenizer: transformers.Qwen2Tokenizer, seed: int) -> torch.nn.Module:
    """52 layers: the blocks read hidden state 50, and a loader can still drop an unused layer."""
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    shared = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH}
    text = {"vocab_size": len(tokenizer), "num_hidden_layers": 52, "rope_parameters": rope}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    vision = {"depth": 2, "num_heads": 2, "out_hidden_size": WIDTH}
    vision |= {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
    ids = {key: tokenizer.convert_tokens_to_ids(token) for key, token in VISION_TOKENS.items()}
    config = transformers.Qwen3VLConfig(text_config=shared | text, vision_config=shared | vision, **ids)
    model = transformers.Qwen3VLForConditionalGeneration(config)
    randomize(model, seed)
    return model


def build_video_vae(seed: int, channels: tuple[int, ...]) -> torch.nn.Module:
    """16x in space and 17n+5 frames to 5n+2 latents, with statistics that are not the identity."""
    vae = diffusers.AutoencoderKLMiniMaxH3(
        latent_channels=LATENT_CHANNELS,
        block_out_channels=channels,
        layers_per_block=1,
        spatial_downsample_factors=(2, 2, 2, 2),
        temporal_downsample_factors=(1, 2, 2, 1),
        norm_num_groups=2,
        decoder_num_layers=1,
        decoder_num_attention_heads=2,
        decoder_attention_head_dim=8,
        latents_mean=[(channel - 12) / 64 for channel in range(LATENT_CHANNELS)],
        latents_std=[0.5 + channel / 64 for channel in range(LATENT_CHANNELS)],
    )
    randomize(vae, seed)
    with torch.no_grad():
        # The upper half of the channels is the log-variance. Near -8, the pixels outweigh the
        # posterior noise, and a wrong noise seed still shows after rounding to bfloat16.
        vae.quant_conv.weight[LATENT_CHANNELS:] *= 0.1
        vae.quant_conv.bias[LATENT_CHANNELS:] = -8.0
    return vae


def build_audio_vae(seed: int) -> torch.nn.Module:
    """The reference encoder reads this model's latent statistics even when there is no sound."""
    vae = diffusers.AutoencoderKLMiniMaxH3Audio(
        encoder_dim=2,
        latent_dim=32,
        num_attention_heads=1,
        decoder_dim=8,
        decoder_rates=(20, 40),
        decoder_kernel_sizes=(20, 40),
        resblock_kernel_sizes=(3,),
        resblock_dilation_sizes=((1,),),
        latents_mean=[0.0] * 32,
        latents_std=[1.0] * 32,
    )
    randomize(vae, seed)
    return vae


def write_pipeline(out_dir: Path, seed: int = 0, full_canvas: bool = False) -> None:
    """Write the folder, then load it back."""
    tokenizer = build_tokenizer()
    components = {
        "tokenizer": tokenizer,
        "processor": build_processor(tokenizer),
        "text_encoder": build_text_encoder(tokenizer, seed),
        # On whole tiles, torch takes a slow convolution for fewer channels than these.
        "vae": build_video_vae(seed, (6, 10, 8, 16) if full_canvas else (4, 8, 8, 16)),
        "audio_vae": build_audio_vae(seed),
    }
    index: dict[str, object] = {"_class_name": "MiniMaxH3ModularPipeline", "_blocks_class_name": "MiniMaxH3Blocks"}
    index.update(zip(GEOMETRY_KEYS, FULL_GEOMETRY if full_canvas else SMALL_GEOMETRY, strict=True))
    for name, component in components.items():
        component.save_pretrained(out_dir / name)
        kind = [type(component).__module__.partition(".")[0], type(component).__name__]
        # diffusers prefers the subfolder beside the index, so "." only has to be non-empty.
        index[name] = [*kind, {"type_hint": kind, "pretrained_model_name_or_path": ".", "subfolder": name}]
    (out_dir / "modular_model_index.json").write_text(json.dumps(index, indent=2) + "\n")

    pipeline = diffusers.ModularPipeline.from_pretrained(str(out_dir))
    pipeline.load_components()  # logs a failure instead of raising
    for name, component in components.items():
        assert isinstance(getattr(pipeline, name), type(component)), f"{name} did not load from {out_dir}"
    for key in GEOMETRY_KEYS:
        assert pipeline.config[key] == index[key], f"{key} did not load from {out_dir}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="folder to write; created if missing")
    parser.add_argument("--seed", type=int, default=0, help="non-negative seed of the weights (default 0)")
    parser.add_argument("--full-canvas", action="store_true", help="use the released 768x1344 and 2048 sizes")
    args = parser.parse_args()
    if args.seed < 0:
        parser.error("--seed must not be negative")
    transformers.logging.disable_progress_bar()
    write_pipeline(args.out_dir, args.seed, args.full_canvas)


if __name__ == "__main__":
    main()
