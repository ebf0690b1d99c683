"""latentmill init"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from encoders import registry
from latentmill.archives.archive import Archives
from latentmill.config import SetSettings
from latentmill.errors import UsageError, suggest
from latentmill.lists.sources import Sources
from latentmill.lists.versions import SampleList, parse_list
from latentmill.locations import looks_like_an_address
from latentmill.rows import place
from latentmill.settings import not_allowed
from orchestration.cli.terminal import Bars, counted, show, show_json

_TEMPLATE = """\
# Relative paths start at this file's folder.
store: ./store
devices: auto  # every GPU, else the CPU; or cpu; or [cuda:0, cuda:1]
encoders:
  {encoder}:
    type: {encoder}
{blanks}sets:
  {name}:
{given}    encoders: [{encoder}]
    shards: {shards}
"""
_PATHS = ("samples", "media_root", "annotations")
_ROWS_PER_SHARD = 20_000


def write_config(path: Path, given: Mapping[str, Any], encoder: str, as_json: bool) -> None:
    """`given` holds the set's settings that were typed, `samples` among them."""
    if path.exists():
        raise UsageError(f"{path} exists; add the set to it by hand, or name a new file with --config")
    if encoder not in registry():
        raise UsageError(f"there is no encoder type {encoder!r}; {suggest(encoder, registry())}")
    given = {name: value for name, value in given.items() if value or name == "samples"}
    given = {name: _absolute(value) if name in _PATHS else value for name, value in given.items()}
    try:
        settings = SetSettings.model_validate(given | {"encoders": encoder})
    except ValidationError as errors:
        raise UsageError(not_allowed(errors.errors()[0])) from None
    samples = _try(settings)
    rows, folder = samples.version.rows, path.parent.resolve()
    name = "_".join(re.findall(r"[A-Za-z0-9]+", settings.samples.name.partition(".")[0]))[:64].rstrip("_") or "videos"
    shards = max(settings.shards, 1 << (rows // _ROWS_PER_SHARD).bit_length())
    lines = "".join(f"    {setting}: {_as_yaml(value, folder)}\n" for setting, value in given.items())
    required = {
        name: field for name, field in registry()[encoder]().Options.model_fields.items() if field.is_required()
    }
    blanks = "".join(f"    {option}:  # {field.description or 'required'}\n" for option, field in required.items())
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(_TEMPLATE.format(encoder=encoder, blanks=blanks, name=name, given=lines, shards=shards), "utf-8")
    for warning in samples.version.warnings:
        Bars().say(warning)
    if as_json:
        show_json(config=str(path), set=name, encoder=encoder, rows=rows)
    else:
        show(f"Wrote {path}: set {name}, with {counted(rows, 'row')}.")
        for option, field in required.items():
            show(f"Fill in `{option}` there: {field.description or 'it is required'}.")
        show("Next: `latentmill plan` shows what it will cost, and `latentmill run` encodes it.")


def _try(settings: SetSettings) -> SampleList:
    """A list without one sound row needs another setting, and it is easier to give that now."""
    try:
        samples = parse_list(Sources(settings, Archives(None, keep=False)), settings)
        tables = [samples.shard(shard).select(["source", "line", "problem"]) for shard in range(settings.shards)]
        if not any(table["problem"].null_count for table in tables):
            first = min((t.slice(0, 1).to_pylist()[0] for t in tables if t), key=lambda row: row["line"] or 0)
            raise UsageError(f"no row can be read; {place(first['source'], first['line'])}: {first['problem']}")
    except UsageError as error:
        as_options = re.sub(r"the set's `columns: \{(\w+): NAME\}`", r"`--column \1=NAME`", str(error))
        raise UsageError(as_options.replace("the set's `encoding`", "`--encoding`")) from None
    return samples


def _absolute(typed: str) -> Path | str:
    """A link at the end keeps its name."""
    if looks_like_an_address(typed):
        return typed
    path = Path(typed)
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _as_yaml(value: Any, folder: Path) -> str:
    if isinstance(value, Path):
        value = f"./{os.path.relpath(value, folder)}" if value.is_relative_to(folder) else str(value)
    return json.dumps(value, ensure_ascii=False)
