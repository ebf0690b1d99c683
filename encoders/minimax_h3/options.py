"""What people type under `type: minimax_h3`. docs/minimax-h3.md explains each."""

from typing import Literal

from pydantic import field_validator

from encoders.minimax_h3.clock import CHUNK
from latentmill.settings import LocalPath, Settings
from latentmill.weights import ModelName


class Options(Settings):
    model: ModelName = "MiniMaxAI/MiniMax-H3"
    num_frames: int = 158
    precision: Literal["reference", "float16"] = "reference"
    cpu_offload: bool = False
    local_weights: LocalPath | None = None

    @field_validator("num_frames")
    @classmethod
    def _whole_chunks(cls, frames: int) -> int:
        if frames not in (allowed := range(124, 346, CHUNK)):
            raise ValueError(f"it must be 17n + 5, from 124 to 345: {', '.join(map(str, allowed))}")
        return frames
