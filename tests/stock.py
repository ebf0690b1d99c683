"""The plain way to V-JEPA 2 features, on transformers' own class, and a tiny checkpoint of that class."""

import json

import torch
import torch.nn.functional as F

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# Heads of 16 channels, so that each has a share that the rotary code leaves alone, as the real ones do.
TINY = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 3, "crop_size": 32, "patch_size": 8}
TINY |= {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1, "num_pooler_layers": 1}


def write_checkpoint(folder, seed=0, model_class="VJEPA2Model", sizes=TINY, **saving):
    import transformers

    torch.manual_seed(seed)
    model = getattr(transformers, model_class)(transformers.VJEPA2Config(**sizes))
    if sizes["hidden_size"] < 100:
        # Freshly made weights give nearly even attention, which would hide a wrong position code.
        for parameter in model.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    crop = sizes["crop_size"]
    processor = {"crop_size": {"height": crop, "width": crop}, "size": {"shortest_edge": crop * 256 // 224}}
    (folder / "video_preprocessor_config.json").write_text(
        json.dumps(processor | {"image_mean": MEAN, "image_std": STD})
    )
    return folder


def stock_pixels(frames, short_side, crop):
    x = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255
    size = [int(side * short_side / min(x.shape[2:])) for side in x.shape[2:]]
    x = F.interpolate(x, size, mode="bilinear", antialias=True)
    top, left = (round((side - crop) / 2) for side in size)
    x = x[..., top : top + crop, left : left + crop]
    return (x - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


@torch.inference_mode()
def stock_tokens(folder, frames, layer):
    """All tokens after a block, before any final norm."""
    from transformers import VJEPA2Model

    model, seen = VJEPA2Model.from_pretrained(folder), []
    model.encoder.layer[layer].register_forward_hook(lambda block, inputs, outputs: seen.append(outputs[0]))
    crop = model.config.crop_size
    model(stock_pixels(frames, crop * 256 // 224, crop)[None], skip_predictor=True)
    return seen[0][0]


def error(ours, theirs):
    """Relative Frobenius norm."""
    assert ours.shape == theirs.shape
    return float((torch.as_tensor(ours) - theirs).norm() / theirs.norm())
