"""A contract: everything that decides an asset's numbers, and the keys that follow from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from latentmill.digest import digest

if TYPE_CHECKING:
    from latentmill.encoder import Inputs, Recipe

# Raise this when a change to the media reader moves any pixel or picks any other frame.
DECODER_VERSION = 1


@dataclass(frozen=True)
class Contract:
    type: str
    recipe_version: int
    decoder_version: int
    weights: Mapping[str, str]  # the SHA-256 of each file, by its name in the checkpoint
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, type: str, recipe: "Recipe") -> "Contract":
        weights = {file.name: file.sha256 for file in recipe.weights}
        return cls(type, recipe.version, DECODER_VERSION, weights, dict(recipe.settings))

    @cached_property
    def id(self) -> str:
        return digest(asdict(self))[:16]

    def __str__(self) -> str:
        return self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def part_digest(self, name: str, inputs: "Inputs", hashes: Mapping[str, str | None], pixel_aspect: str) -> str:
        return digest(
            [self.id, inputs.kind or name, inputs.fields, [hashes.get(path) for path in inputs.files], pixel_aspect]
        )

    def differences(self, old: "Contract") -> list[str]:
        """What a person would have to undo to get the old contract back."""

        def flat(contract: Contract) -> dict[str, Any]:
            values = asdict(contract)
            weights = {name: sha256[:8] for name, sha256 in values.pop("weights").items()}
            values["the encoder's code version"] = values.pop("recipe_version")
            values["latentmill's decoder version"] = values.pop("decoder_version")
            return dict(values.pop("settings") | weights | values)

        before, after = flat(old), flat(self)
        return [
            f"{name}: {before.get(name)} → {after.get(name)}"
            for name in before | after
            if before.get(name) != after.get(name)
        ]


def member_key(parts: Mapping[str, str]) -> str:
    """A member's key, from the digests of its parts."""
    return digest(dict(parts))
