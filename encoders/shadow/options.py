"""What people type under `type: shadow`. docs/shadow.md explains each."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError, ValidationInfo, field_validator

from encoders.shadow.geometry import BUDGETS
from latentmill.settings import LocalPath, Settings
from latentmill.weights import ModelName

_WORDS = {"eye": "base", "table": "random"}
_USELESS = "(whose codes mean nothing to a SHADOW model)"


class Options(Settings):
    model: ModelName = "google/embeddinggemma-2"
    eye: Path | Literal["base"] = Field(
        description=f"give the path of SHADOW's eye_int8.safetensors, or `base` for the model's own weights {_USELESS}"
    )
    table: Path | Literal["random"] = Field(
        description=f"give the path of SHADOW's .npz file with W and pic_mu, or `random` for a fixed table {_USELESS}"
    )
    max_frames: PositiveInt = 64
    max_budget: int = Field(140, ge=BUDGETS[0])
    repeat_threshold: float = Field(4.0, ge=0)
    precision: Literal["auto", "float32", "int8"] = "auto"

    @field_validator(*_WORDS, mode="plain")
    @classmethod
    def _word_or_path(cls, value: Any, info: ValidationInfo) -> Any:
        if value == _WORDS[str(info.field_name)]:
            return value
        try:
            return TypeAdapter(LocalPath).validate_python(value, context=info.context)
        except ValidationError:
            raise ValueError(f"it is not a local path; {cls.choices(str(info.field_name))}") from None

    def files(self) -> dict[str, Path]:
        """Those of `eye` and `table` that are files."""
        return {name: path for name in _WORDS if isinstance(path := getattr(self, name), Path)}

    @classmethod
    def choices(cls, name: str) -> str:
        return str(cls.model_fields[name].description)
