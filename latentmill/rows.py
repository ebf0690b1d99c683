"""A row: one record of a list, with the fields that every encoder knows under their own names."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ALIASES = {
    "id": ("sample_id",),
    "target": ("video", "video_path", "video_name", "mp4", "path", "file"),
    "text": ("caption", "prompt"),
    "start": (),
    "start_frame": (),
    "end_frame": (),
    "crop": (),
}


@dataclass(frozen=True)
class Row:
    fields: Mapping[str, Any]
    pixel_aspect: str = "apply"
    folder: str = ""  # where its relative paths start, within the set's root

    @property
    def id(self) -> str:
        return str(self.fields["id"])

    @property
    def target(self) -> str:
        return str(self.fields["target"])

    @property
    def stretch(self) -> dict[str, Any]:
        """The fields that choose frames and pixels, less those that have no effect."""
        start = "start_frame" if "start_frame" in self.fields else "start"
        return {name: self.fields[name] for name in (start, "end_frame", "crop") if self.fields.get(name)}

    def from_root(self, path: str) -> str:
        """A path as the row writes it, made to start at the set's root."""
        return path if is_absolute(path) else self.folder + path


def is_absolute(path: str) -> bool:
    return path.startswith(("/", "s3://"))


def place(source: str | None, line: int | None) -> str:
    """Where a row stands, such as `walks.jsonl line 12`."""
    unit = "record" if (source or "").lower().endswith((".json", ".json.gz", ".parquet", ".pq")) else "line"
    return f"{source or ''} {unit} {line}".lstrip() if line else source or ""


def shard_of(id: str, shards: int) -> int:
    """A row's shard depends on its id alone, so a growing list moves no row."""
    return int.from_bytes(hashlib.sha1(id.encode()).digest()[:4]) % shards
