"""MiniMax-H3 on clips of 158 frames with one aligned observation each, beside diffusers' blocks.

`random` has the released sizes of the VAE's encoder and the text encoder, and takes 52 GB on disk and on the card.
"""

import json
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks.footage import write_clips
from benchmarks.race import arguments, race
from tests import make_tiny_h3 as tiny
from tests.stock import error

# Qwen3-VL-32B, but for its vocabulary, and for 12 layers that only the stock blocks would load.
TEXT = {"hidden_size": 5120, "intermediate_size": 25600, "num_attention_heads": 64, "num_key_value_heads": 8}
TEXT |= {
    "head_dim": 128,
    "rope_parameters": {"rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True},
}
VISION = {"hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16, "out_hidden_size": 5120}
VISION |= {"num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]}


def enlarge(model, device):
    import diffusers
    import transformers

    config = json.loads((model / "text_encoder/config.json").read_text())
    config["text_config"] |= TEXT
    config["vision_config"] |= VISION
    (model / "text_encoder/model.safetensors").unlink()
    with torch.device(device):
        text = transformers.AutoModelForImageTextToText.from_config(
            transformers.Qwen3VLConfig(**config), dtype=torch.bfloat16
        )
    text.save_pretrained(model / "text_encoder", max_shard_size="5GB")
    diffusers.AutoencoderKLMiniMaxH3(decoder_num_layers=1).save_pretrained(model / "vae")


def judge(dataset, clips):
    pairs = [(dataset[clip.name].tensors, load_file(folder / f"{clip.stem}.safetensors")) for clip in clips]
    errors = {
        name: max(error(a[name].float(), b[name].float()) for a, b in pairs)
        for name in ("target_latents", "prompt_embeds")
    }
    return ", ".join(f"{name} {value:.0e}" for name, value in errors.items())


args = arguments(__doc__, 4, "1920x1080", ["reference", "float16"])
with tempfile.TemporaryDirectory() as name:
    folder, model = Path(name), "MiniMaxAI/MiniMax-H3"
    clips = write_clips(folder / "clips", args.clips, args.size, frames=158, rate=24)
    if args.weights != "released":
        tiny.write_pipeline(model := folder / "model", full_canvas=args.weights == "random")
    if args.weights == "random":
        enlarge(model, args.device)
        torch.cuda.empty_cache()
    (folder / "seen").mkdir()
    with (folder / "clips.jsonl").open("w") as rows:
        for clip, other in zip(clips, clips[1:] + clips[:1], strict=True):
            # Padded, or it would be known as the next row's target, and not encoded again.
            (folder / "seen" / clip.name).write_bytes(other.read_bytes() + b"\0\0\0\x08free")
            observations = [{"media": f"seen/{clip.name}", "frames": "all"}]
            row = {"id": clip.name, "target": f"clips/{clip.name}", "text": "a walk", "observations": observations}
            print(json.dumps(row), file=rows)
    options = {"type": "minimax_h3", "model": str(model), "precision": args.precision}
    race(
        args,
        folder,
        options,
        {"diffusers' blocks": ["benchmarks.stock_h3", "--model", model]},
        judge,
        ("row", len),
        "clips.jsonl",
    )
