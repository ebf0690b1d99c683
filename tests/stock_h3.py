"""The plain way to H3's tensors: diffusers' blocks as they come, on frames that Pillow has resized."""

import numpy as np
import torch
from PIL import Image


def load(folder, device="cpu"):
    import diffusers

    pipeline = diffusers.ModularPipeline.from_pretrained(str(folder))
    pipeline.load_components(dtype=torch.bfloat16)
    pipeline.processor.video_processor.cap_pixels_per_frame = False
    pipeline.tokenizer.split_special_tokens = True
    return pipeline.to(device)


def on_canvas(frames, canvas):
    return np.stack([Image.fromarray(frame).resize(canvas[::-1], Image.Resampling.LANCZOS) for frame in frames])


def video(frames, fps=24):
    from diffusers.modular_pipelines.minimax_h3 import MiniMaxH3VideoReference

    return MiniMaxH3VideoReference(frames=np.asarray(frames), fps=fps)


def image(frame):
    from diffusers.modular_pipelines.minimax_h3 import MiniMaxH3ImageReference

    return MiniMaxH3ImageReference(image=Image.fromarray(frame))


def stock_tensors(pipeline, text, target, observations=(), num_frames=158):
    from diffusers.modular_pipelines import PipelineState
    from diffusers.modular_pipelines.minimax_h3 import before_encoder, encoders

    def run(references, *blocks):
        state = PipelineState({"prompt": text, "references": list(references), "num_frames": num_frames})
        for block in blocks:
            _, state = block(pipeline, state)
        return state

    setup, vae = before_encoder.MiniMaxH3Ref2VASetupStep(max_videos=12), encoders.MiniMaxH3Ref2VAReferenceEncoderStep()
    tensors = {"target_latents": run([target], setup, vae).get("condition_latents")[0]}
    if observations:
        state = run(observations, setup, encoders.MiniMaxH3Ref2VATextEncoderStep(), vae)
        tensors |= {f"observation_{n}_latents": latents for n, latents in enumerate(state.get("condition_latents"))}
    else:
        state = run([], encoders.MiniMaxH3TextEncoderStep())
    tensors["prompt_embeds"] = state.get("prompt_embeds")
    return {name: x[0].to("cpu", torch.bfloat16) for name, x in tensors.items()} | {
        "text_token_tags": state.get("text_token_tags")
    }
