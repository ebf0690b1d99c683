"""latentmill windows"""

import json
from pathlib import Path

from latentmill.config import Config
from latentmill.errors import LatentmillError, UsageError
from latentmill.files import replace_whole
from latentmill.windows import measure_videos
from orchestration.cli.terminal import Bars, counted, show, show_json, show_some


def write_windows(config: Config, target: str, as_json: bool, frames: int, seed: int, epochs: int, to: Path) -> None:
    assets, bars = config.select(target), Bars()
    if to.suffix != ".jsonl" or to.is_dir() or not to.parent.is_dir():
        raise UsageError(f"{to} cannot be written; name a .jsonl file in a folder that exists")
    if to.resolve().match(assets[0].settings.samples.real().address):
        raise UsageError(f"{to} is the list of {assets[0].set}, or would become part of it; choose another --to")
    with bars.live():
        cutting = measure_videos(config, assets, frames, to.parent, bars)
    left_out = [f"left out {each.place} ({each.id}): {each.message}".replace("  (", " (") for each in cutting.left_out]
    if not cutting.index:
        raise LatentmillError(f"no video gives a window; {left_out[0]}")
    rows = [json.dumps(row, ensure_ascii=False).encode() + b"\n" for row in cutting.rows(frames, seed, epochs)]
    data = b"".join(rows)
    if to.exists() and not data.startswith(to.read_bytes()):
        raise UsageError(f"{to} exists and has other rows; delete it, or choose another --to")
    replace_whole(to, data)
    if as_json:
        counts = {"videos": len(cutting.index), "rows": len(rows)}
        show_json(set=assets[0].set, file=str(to), **counts, left_out=list(map(vars, cutting.left_out)))
    else:
        show(f"Wrote {to}: {counted(len(rows), 'window')} of {counted(len(cutting.index), 'video')}.")
        show_some(left_out)
