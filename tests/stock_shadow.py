"""The plain way to SHADOW codes, on sentence-transformers, and small files in the real formats."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file

# 256 wide, as the int8 format needs.
TINY = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 16}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 512}
RELEASED = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "head_dim": 64}
RELEASED |= {"num_attention_heads": 12, "num_key_value_heads": 12}
_TOKENS = ["image_token", "boi_token", "eoi_token", "audio_token", "boa_token", "eoa_token"]


def write_model(folder, vision=TINY):
    """Random weights. The text and audio towers are there to be left alone, so they are always tiny."""
    import transformers as hf
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

    torch.manual_seed(0)
    text = {"vocab_size": 300, "num_hidden_layers": 1, "intermediate_size": 8, "num_attention_heads": 2}
    audio = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "subsampling_conv_channels": [4, 4]}
    config = hf.EmbeddingGemma2Config(
        text_config=text, vision_config=hf.Gemma4VisionConfig(**vision), audio_config=hf.Gemma4AudioConfig(**audio)
    )
    model = hf.EmbeddingGemma2Model(config)
    for name, parameter in model.vision_tower.named_parameters():
        # Freshly made norms and positions are all ones, which would hide a mix-up of any two.
        if "norm" in name or "position" in name:
            parameter.data = 0.5 * (torch.rand_like(parameter) + ("norm" in name) * 0.5)
    model.to(torch.bfloat16).save_pretrained(folder)

    words = Tokenizer(models.BPE())
    words.pre_tokenizer, special = pre_tokenizers.ByteLevel(), {name: f"<{name}>" for name in _TOKENS}
    alphabet, marks = pre_tokenizers.ByteLevel.alphabet(), ["<pad>", "<eos>", "<bos>", *special.values()]
    trainer = trainers.BpeTrainer(vocab_size=290, initial_alphabet=alphabet, special_tokens=marks, show_progress=False)
    words.train_from_iterator(["a dog crosses a stream", "what does the dog do"], trainer)
    words.post_processor = processors.TemplateProcessing("<bos> $A <eos>", special_tokens=[("<bos>", 2), ("<eos>", 1)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", extra_special_tokens=special)
    parts = hf.Gemma4AudioFeatureExtractor(), hf.Gemma4ImageProcessor(), tokenizer, hf.EmbeddingGemma2VideoProcessor()
    hf.EmbeddingGemma2Processor(*parts).save_pretrained(folder)
    SentenceTransformer(str(folder), device="cpu").save(str(folder), create_model_card=False)
    return folder


def write_eye(path, model):
    """An eye for a model: its linear layers as random int8, one norm changed, and some of the other towers.

    Returns the weights that it stands for, by the format's own words.
    """
    random, eye, meant = torch.Generator().manual_seed(1), {}, {}
    sylvester = torch.ones(1, 1, dtype=torch.float64)
    while len(sylvester) < 256:
        sylvester = torch.kron(torch.tensor([[1, 1], [1, -1]]), sylvester)
    for name, weight in load_file(model / "model.safetensors").items():
        if name.endswith(("q_norm.weight", "layers.1.input_layernorm.weight")):
            eye[name] = meant[name] = (weight + 0.25).half()
        elif "proj" in name and weight.ndim == 2 and not weight.shape[1] % 256 and "up_proj" not in name:
            (n, k), module = weight.shape, name.removesuffix(".weight")
            q = eye[f"{module}.qweight"] = torch.randint(-127, 128, (n, k), dtype=torch.int8, generator=random)
            scale = eye[f"{module}.qscale"] = ((1 + torch.rand(n, k // 256, generator=random)) / 5000).half()
            signs = 2 * torch.randint(0, 2, (k,), generator=torch.Generator().manual_seed(k)) - 1
            meant[name] = ((q.view(n, -1, 256) * scale[..., None].double()) @ sylvester / 16).view(n, k) * signs
    save_file(eye, path)
    return meant


def write_table(path):
    random = np.random.default_rng(2)
    table = {"W": random.normal(size=(512, 512)).astype(np.float32), "pic_mu": random.normal(size=512) / 50}
    np.savez(path, **table, other=np.arange(3))
    return table


def load(model, device="cpu"):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(model), device=device, model_kwargs={"dtype": torch.float32})[0]


cached = cache(load)


@torch.inference_mode()
def stock_tokens(module, frames, budget):
    """Unit tokens, `[tokens, 512]` for each frame."""
    pictures = [Image.fromarray(frame) for frame in frames]
    inputs = module.processor.image_processor(pictures, max_soft_tokens=budget, return_tensors="pt")
    pixels, places = (inputs[name].to(module.auto_model.device) for name in ("pixel_values", "image_position_ids"))
    return [F.normalize(x.float(), dim=-1) for x in module.auto_model.get_image_features(pixels, places).pooler_output]


def stock_codes(tokens, W, pic_mu):
    mean, table = (torch.as_tensor(x, dtype=torch.float32, device=tokens[0].device) for x in (pic_mu, W))
    return np.packbits(((torch.cat(tokens) - mean) @ table >= 0).cpu().numpy(), axis=1)


def differing(ours, theirs):
    """The share of bits."""
    assert tuple(ours.shape) == tuple(theirs.shape)
    return float(np.unpackbits(np.asarray(ours) ^ np.asarray(theirs)).mean())
