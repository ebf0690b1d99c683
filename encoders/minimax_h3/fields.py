"""The fields of a row that only H3 reads."""

import json
import reprlib
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from latentmill.errors import BadRow
from latentmill.lists.columns import plain
from latentmill.lists.fields import from_cell
from latentmill.rows import Row
from latentmill.settings import Settings, not_allowed

MOST_VIDEOS, MOST_IMAGES, MOST_REFERENCES = 3, 9, 12
_MOST_TEXT = 100_000  # characters; a prompt that no card can hold would stop every run


def _list_of_objects(value: Any) -> Any:
    if (value := from_cell(value)) is None:
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError('it should be JSON with double quotes, such as [{"media": "a.png"}]')
    return value


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _plain_json(value: Any) -> Any:
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError("it should be plain JSON, without NaN or infinity") from None
    return value


_NUMBER = BeforeValidator(_no_truth_value)
Path = Annotated[str, Field(pattern=r"^[^\x00]+$")]


class Observation(Settings):
    media: Path
    frames: Literal["all"] | tuple[Annotated[NonNegativeInt, _NUMBER], ...] | None = None
    degree: Annotated[float, _NUMBER] = Field(0.999, gt=0, le=1)
    boxes: Annotated[Any, BeforeValidator(_plain_json)] = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, values: Any) -> Any:
        return {name: v for name, v in values.items() if v is not None} if isinstance(values, dict) else values

    @field_validator("frames", mode="wrap")
    @classmethod
    def _name_every_choice(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(from_cell(value))  # Parquet cannot mix "all" and lists in a column, so both are text
        except ValidationError:
            raise ValueError('it should be "all", a list of the target\'s latent numbers, or null') from None

    @property
    def aligned(self) -> bool:
        return self.frames is not None


class Fields(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    text: str = ""
    source: str = ""
    observations: Annotated[list[Observation], BeforeValidator(_list_of_objects)] = []
    camera: Path | None = None
    known_mask: Path | None = None
    known_mask_label: Annotated[int | None, BeforeValidator(from_cell)] = Field(None, ge=-(1 << 63), lt=1 << 63)
    known_mask_marks_the_region: Annotated[bool, BeforeValidator(from_cell)] = False
    known_mask_clock: Literal["clip", "window"] | None = None

    @classmethod
    def of(cls, row: Row) -> "Fields":
        try:
            fields = cls.model_validate(own_fields(row))
        except ValidationError as errors:
            error = errors.errors()[0]
            steps = [*error["loc"], *([error["ctx"]["name"]] if error["type"] == "unknown" else [])]
            problem = {"missing": "it is required; add it", "unknown": error["msg"].replace("setting", "field")}.get(
                error["type"]
            )
            raise BadRow(f"{'.'.join(map(str, steps))}: {problem or not_allowed(error, reprlib.repr)}") from None
        if not fields.text.strip():
            raise BadRow("the row has no text, and H3 is conditioned on one; add a caption")
        if len(fields.text) > _MOST_TEXT:
            raise BadRow(f"the text has {len(fields.text):,} characters, over the {_MOST_TEXT:,} allowed; shorten it")
        if (count := len(fields.observations)) > MOST_REFERENCES:
            raise BadRow(
                f"the row has {count} observations, and the checkpoint takes at most {MOST_REFERENCES}; remove some"
            )
        if fields.camera and "crop" in row.fields:
            raise BadRow(
                f"crop {row.fields['crop']} would make the camera's intrinsics wrong; remove `crop` or `camera`"
            )
        if fields.known_mask and fields.has_label_map != (fields.known_mask_label is not None):
            remedy = (
                "is a label map; add"
                if fields.has_label_map
                else "is no label map; save it with numpy.savez, or remove"
            )
            raise BadRow(f"known_mask {fields.known_mask!r} {remedy} `known_mask_label`")
        return fields

    @property
    def has_label_map(self) -> bool:
        return (self.known_mask or "").lower().endswith(".npz")

    @property
    def mask_clock(self) -> str:
        return self.known_mask_clock or ("clip" if self.has_label_map or self.known_mask_marks_the_region else "window")


_NAMES = {plain(name): name for name in Fields.model_fields}


def own_fields(row: Row) -> dict[str, Any]:
    """A column may be called `Known Mask`, as with the fields of every row. The exact name wins."""
    named = {_NAMES[plain(column)]: value for column, value in row.fields.items() if plain(column) in _NAMES}
    return named | {name: row.fields[name] for name in named if name in row.fields}
