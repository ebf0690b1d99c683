"""latentmill init"""

import json
import os
import re
from pathlib import Path

from encoders import registry
from latentmill.config import SetSettings
from latentmill.errors import UsageError, suggest
from latentmill.lists.sources import open_source
from latentmill.lists.versions import parse_list
from orchestration.cli.terminal import counted, show, show_json

_TEMPLATE = """\
# Relative paths start at this file's folder.
store: ./store
devices: auto  # every GPU, else the CPU; or cpu; or [cuda:0, cuda:1]
encoders:
  {encoder}:
    type: {encoder}
sets:
  {name}:
    samples: {samples}
    encoders: [{encoder}]
    shards: {shards}
"""
_ROWS_PER_SHARD = 20_000


def write_config(path: Path, samples: Path, encoder: str, as_json: bool) -> None:
    if path.exists():
        raise UsageError(f"{path} exists; add the set to it by hand, or name a new file with --config")
    if encoder not in registry():
        raise UsageError(f"there is no encoder type {encoder!r}; {suggest(encoder, registry())}")
    samples = samples.parent.resolve() / samples.name if samples.name not in ("", "..") else samples.resolve()
    settings = SetSettings.model_validate({"samples": samples, "encoders": encoder})
    rows = parse_list(open_source(samples, settings.encoding), settings).version.rows
    name = "_".join(re.findall(r"[A-Za-z0-9]+", samples.stem))[:64].rstrip("_") or "videos"
    folder = path.parent.resolve()
    written = f"./{os.path.relpath(samples, folder)}" if samples.is_relative_to(folder) else str(samples)
    shards = max(settings.shards, 1 << (rows // _ROWS_PER_SHARD).bit_length())
    text = _TEMPLATE.format(encoder=encoder, name=name, samples=json.dumps(written, ensure_ascii=False), shards=shards)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    if as_json:
        show_json(config=str(path), set=name, encoder=encoder, rows=rows)
    else:
        show(f"Wrote {path}: set {name}, with {counted(rows, 'row')}.")
        show("Next: `latentmill plan` shows what it will cost, and `latentmill run` encodes it.")
