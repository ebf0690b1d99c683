"""The parts of a member, and what each reads. The finer they are, the less an edit costs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from encoders.minimax_h3.fields import Fields
from latentmill.encoder import Inputs
from latentmill.rows import Row

TARGET, PROMPT = "target", "prompt"
_HEADER_TEXT = 16_000  # characters


@dataclass(frozen=True)
class Notes:
    """What the model needs on the host."""

    text: str
    references: Sequence[np.ndarray]  # each observation's frames at 2 fps; one frame is an image
    held: Collection[str]  # the parts whose one frame stands for a video


def observation_part(number: int) -> str:
    return f"observation_{number}"


def header(row: Row, fields: Fields) -> dict[str, Any]:
    return {
        "source": fields.source,
        "crop": row.fields.get("crop"),
        "target": row.target,
        "media": [observation.media for observation in fields.observations],
        "known_mask": fields.known_mask or "",
        "text": fields.text[:_HEADER_TEXT],
    }


def parts_of(row: Row) -> dict[str, Inputs]:
    fields, stretch, target = Fields.of(row), row.stretch, row.target

    def latents(media: str, aligned: bool) -> Inputs:
        return Inputs(stretch, [target, media], kind="aligned") if aligned else Inputs({}, [media], kind="free")

    def of_observations(own: dict[str, Any], needs_model: bool) -> Inputs:
        read = [latents(each.media, each.aligned) for each in fields.observations]
        own |= {"observed": [[each.kind, each.fields] for each in read]}
        return Inputs(own, [path for each in read for path in each.files], needs_model)

    # The target is aligned with itself, so an observation of the same bytes is the same part.
    parts = {TARGET: latents(target, aligned=True)}
    parts |= {observation_part(n): latents(each.media, each.aligned) for n, each in enumerate(fields.observations)}
    parts[PROMPT] = of_observations({"text": fields.text}, needs_model=True)
    described = [each.model_dump(exclude={"media"}) for each in fields.observations]
    parts["observations"] = of_observations({"described": described}, needs_model=False)
    parts["window"] = Inputs(stretch, [target], needs_model=False)
    parts["header"] = Inputs(header(row, fields), needs_model=False)
    if fields.camera:
        parts["camera"] = Inputs(stretch, [target, fields.camera], needs_model=False)
    if fields.known_mask:
        reading = {"mask": [fields.known_mask_label, fields.known_mask_marks_the_region, fields.mask_clock]}
        parts["mask"] = Inputs(stretch | reading, [target, fields.known_mask], needs_model=False)
    return parts
