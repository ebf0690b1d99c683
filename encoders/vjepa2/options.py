"""What people type under `type: vjepa2`. docs/vjepa2.md explains each."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError, ValidationInfo, ValidatorFunctionWrapHandler, field_validator

from latentmill.settings import Settings
from latentmill.weights import ModelName


class Options(Settings):
    model: ModelName = "facebook/vjepa2-vitl-fpc64-256"
    layer: int = Field(15, ge=0)
    frames: PositiveInt = 64
    sampling: Literal["last", "center", "uniform", "stride"] = "last"
    stride: PositiveInt = 4
    clips: int = Field(1, ge=1, le=64)
    seed: int = 0
    tokens: PositiveInt | Literal["all", "mean"] = 1024
    source_frames: PositiveInt | None = None
    short_clips: Literal["fail", "repeat_last"] = "fail"
    color_matrix: Literal["tagged", "bt601"] = "tagged"
    precision: Literal["float32", "bfloat16"] = "float32"

    @field_validator("stride", "clips", "seed")
    @classmethod
    def _only_with_stride(cls, value: int, info: ValidationInfo) -> int:
        if info.data.get("sampling") != "stride" and value != cls.model_fields[str(info.field_name)].default:
            raise ValueError("it counts only with `sampling: stride`, so add that")
        return value

    @property
    def frames_needed(self) -> int:
        return self.frames * (self.stride if self.sampling == "stride" else 1)

    @field_validator("tokens", mode="wrap")
    @classmethod
    def _name_every_choice(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError("it should be a number above 0, 'all' or 'mean'") from None

    @field_validator("source_frames", mode="before")
    @classmethod
    def _none_is_absent(cls, value: Any) -> Any:
        return None if value == "none" else value
