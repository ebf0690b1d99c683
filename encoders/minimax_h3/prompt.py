"""The prompt, by diffusers' own text blocks on the layers of Qwen3-VL that they read."""

import copy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from accelerate import cpu_offload, init_empty_weights
from diffusers.modular_pipelines import PipelineState
from diffusers.modular_pipelines.minimax_h3 import MiniMaxH3ImageReference, MiniMaxH3VideoReference, encoders
from diffusers.modular_pipelines.minimax_h3.modular_pipeline import MINIMAX_H3_TEXT_TAG, MINIMAX_H3_VIDEO_TAG
from PIL import Image
from transformers import AutoTokenizer, Qwen3VLConfig, Qwen3VLForConditionalGeneration, Qwen3VLProcessor

from encoders.minimax_h3 import clock
from encoders.minimax_h3.checkpoint import TEXT_LAYERS
from encoders.minimax_h3.loading import fill
from encoders.minimax_h3.parts import Notes

_FPS = clock.FPS / clock.TEXT_STRIDE


class _FirstLayers:
    """Qwen3-VL as far as the one hidden state that the blocks read. All of them would take 0.5 MB a token."""

    dtype = torch.bfloat16

    def __init__(self, folder: Path, paths: list[Path], device: torch.device, offload: bool) -> None:
        self.config: Any = Qwen3VLConfig.from_pretrained(folder)
        cut = copy.deepcopy(self.config)
        cut.text_config.num_hidden_layers = TEXT_LAYERS
        with init_empty_weights(include_buffers=False):
            whole: Any = Qwen3VLForConditionalGeneration(cut)
        whole.lm_head = whole.model.language_model.norm = torch.nn.Identity()
        fill(whole, paths, self.dtype, torch.device("cpu") if offload else device)
        # With `offload`, each layer's weights visit the device while it runs.
        self._model = cpu_offload(whole.model, device) if offload else whole.model

    def __call__(self, output_hidden_states: bool, logits_to_keep: int, **inputs: Any) -> Any:
        return SimpleNamespace(hidden_states={TEXT_LAYERS: self._model(**inputs).last_hidden_state})


class Prompter:
    def __init__(self, folder: Path, files: list[str], device: torch.device, offload: bool) -> None:
        processor: Any = Qwen3VLProcessor.from_pretrained(folder / "processor")
        processor.video_processor.cap_pixels_per_frame = False  # transformers is changing the default
        # What the blocks ask of a pipeline. Only the frames that they would sample were decoded, hence the rate.
        self._pipeline = SimpleNamespace(
            text_encoder=_FirstLayers(folder / "text_encoder", [folder / name for name in files], device, offload),
            tokenizer=AutoTokenizer.from_pretrained(folder / "tokenizer", split_special_tokens=True),
            processor=processor,
            text_encoder_layer=TEXT_LAYERS,
            text_tag=MINIMAX_H3_TEXT_TAG,
            video_tag=MINIMAX_H3_VIDEO_TAG,
            fps=_FPS,
            _execution_device=device,
        )

    def __call__(self, notes: Notes) -> tuple[torch.Tensor, torch.Tensor]:
        """The embeddings, `[L, width]`, and each token's tag."""
        references = [
            MiniMaxH3VideoReference(frames=frames, fps=_FPS)
            if len(frames) > 1
            else MiniMaxH3ImageReference(image=Image.fromarray(frames[0]))
            for frames in notes.references
        ]
        block: Any = encoders.MiniMaxH3Ref2VATextEncoderStep() if references else encoders.MiniMaxH3TextEncoderStep()
        _, state = block(self._pipeline, PipelineState({"prompt": notes.text, "normalized_references": references}))
        return state.get("prompt_embeds")[0], state.get("text_token_tags")
