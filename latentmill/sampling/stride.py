"""Clips of every few frames of a video, with a random phase and start."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

from latentmill.sampling.numbers import flag, positive, whole

if TYPE_CHECKING:
    import torch


@dataclass
class ClipSpec:
    phase: int
    start: int  # among the phase's candidates
    frame_indices: list[int]
    stride: int
    clip_frames: int
    crop_id: int | None = None
    encoder_name: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def index_tensor(self, device: "torch.device | str | None" = None) -> "torch.Tensor":
        import torch

        return torch.tensor(self.frame_indices, dtype=torch.long, device=device)


@dataclass
class StrideClipSampler:
    """Phase p has the candidate frames p, p + stride, …, and a clip is `clip_frames` consecutive ones."""

    num_pixel_frames: int = 81
    source_fps: float = 16
    stride: int = 4
    clip_frames: int = 16
    random_phase: bool = True
    random_start: bool = True
    deterministic: bool = False
    phase: int = 0
    start: int = 0

    def __post_init__(self) -> None:
        for name, least in {"num_pixel_frames": 1, "stride": 1, "clip_frames": 1, "phase": 0, "start": None}.items():
            setattr(self, name, whole(name, getattr(self, name), least))
        for name in ("random_phase", "random_start", "deterministic"):
            setattr(self, name, flag(name, getattr(self, name)))
        self.source_fps = positive("source_fps", self.source_fps)
        worst = self.stride - 1 if self._draws_phase else max(self.stride - 1, self.phase)
        if (found := len(self._candidates(worst))) < self.clip_frames:
            raise ValueError(
                f"phase {worst} has {found} of {self.num_pixel_frames} frames at stride {self.stride}, "
                f"and clip_frames is {self.clip_frames}; lower one of those, or raise num_pixel_frames"
            )

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "StrideClipSampler":
        given = {"deterministic": config.get("deterministic_debug"), **config}
        return cls(**{each.name: given[each.name] for each in fields(cls) if given.get(each.name) is not None})

    @property
    def effective_fps(self) -> float:
        return self.source_fps / self.stride

    def config_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "effective_fps": self.effective_fps,
            "phase_distribution": "uniform_0_1_2_3" if self.stride == 4 else f"uniform_0_{self.stride - 1}",
            "start_distribution": "uniform_valid_contiguous_start",
        }

    def sample(self, *, num_clips: int = 1, generator: "torch.Generator | None" = None) -> list[ClipSpec]:
        import torch

        def draw(choices: int) -> int:
            return int(
                torch.randint(0, choices, (), generator=generator, device=generator.device if generator else "cpu")
            )

        clips = []
        for _ in range(whole("num_clips", num_clips, 1)):
            candidates = self._candidates(phase := draw(self.stride) if self._draws_phase else self.phase)
            highest = len(candidates) - self.clip_frames
            draws_start = self.random_start and not self.deterministic and highest > 0
            start = draw(highest + 1) if draws_start else min(max(self.start, 0), highest)
            frames = list(candidates[start : start + self.clip_frames])
            clips.append(ClipSpec(phase, start, frames, self.stride, self.clip_frames))
        return clips

    @property
    def _draws_phase(self) -> bool:
        return self.random_phase and not self.deterministic

    def _candidates(self, phase: int) -> range:
        return range(phase, self.num_pixel_frames, self.stride)


def gather_frames(video: "torch.Tensor", indices: "Sequence[int] | torch.Tensor", time_dim: int = 1) -> "torch.Tensor":
    return video.index_select(time_dim, _beside(video, indices))


def scatter_add_frames(
    target: "torch.Tensor", indices: "Sequence[int] | torch.Tensor", values: "torch.Tensor", time_dim: int = 1
) -> "torch.Tensor":
    """In place. A frame that is chosen twice gets both."""
    return target.index_add_(time_dim, _beside(target, indices), values.to(target))


def _beside(tensor: "torch.Tensor", indices: "Sequence[int] | torch.Tensor") -> "torch.Tensor":
    import torch

    return torch.as_tensor(indices, dtype=torch.long, device=tensor.device)
