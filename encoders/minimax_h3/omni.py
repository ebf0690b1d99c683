"""The export `omni`: an index of the members, beside them in the store or with them elsewhere."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from encoders.minimax_h3.fields import own_fields
from encoders.minimax_h3.framing import LATENT
from latentmill.ahead import ahead
from latentmill.encoder import Entry, Recipe
from latentmill.rows import Row
from latentmill.settings import LocalPath, Settings


class OmniOptions(Settings):
    to: LocalPath | None = Field(None, description="give the folder to write in, or none for the store")


class Omni:
    Options: ClassVar[type[Settings]] = OmniOptions
    clash: ClassVar[str] = "rename one"

    def __init__(self, encoder: Any, set: str, options: OmniOptions) -> None:
        self.folder = options.to

    def recipe(self) -> Recipe:
        return Recipe(1, [], {})

    def name(self, row: Row) -> str:
        return row.id

    def write(self, entries: Iterable[Entry], folder: Path) -> None:
        """One index holds every row, since only one file can be replaced at a stroke."""

        def brought(entry: Entry) -> Entry:
            entry.bring(folder)
            return entry

        with (folder / "index.00000.jsonl").open("w", encoding="utf-8") as index:
            for entry in ahead(brought, entries) if self.folder else entries:
                _, latents, *sides = entry.shapes["target_latents"]
                line = {
                    "id": entry.row.id,
                    "member": entry.member,
                    "latent_frames": latents,
                    "canvas": [LATENT * side for side in sides],
                    "source": str(own_fields(entry.row).get("source", "")),
                    "observations": sum(name.startswith("observation_") for name in entry.shapes),
                }
                index.write(json.dumps(line, ensure_ascii=False) + "\n")
