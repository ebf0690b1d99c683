"""latentmill probe"""

from pathlib import Path

from latentmill.errors import UsageError
from latentmill.probe import Probe
from orchestration.cli.terminal import counted, show, show_json


def show_probe(name: str, probe: Probe, sheet: Path | None, as_json: bool) -> None:
    if sheet and probe.sheet:
        try:
            probe.sheet.save(sheet)
        except OSError as error:
            raise UsageError(f"{sheet} cannot be written ({error.strerror}); choose another place") from None
    (_as_json if as_json else _as_text)(name, probe)
    if sheet and not as_json:
        show(f"Wrote {sheet}")


def _as_json(name: str, probe: Probe) -> None:
    clip, video, prepared = probe.clip, probe.clip.video, probe.prepared
    of_row = prepared and {
        "start_frame": clip.frames.start,
        "end_frame": clip.frames.stop,
        "crop": clip.crop,
        "inputs": {name: array.shape for name, array in prepared.arrays.items()},
    }
    show_json(
        **{"id" if prepared else "file": name},
        width=video.width,
        height=video.height,
        frames=len(video),
        fps=video.fps,
        duration=video.duration,
        constant_rate=video.timeline.constant,
        codec=video.codec,
        rotation=video.picture.rotation,
        mirrored=video.picture.mirrored,
        pixel_aspect=float(video.pixel_aspect),
        colour=video.picture.colour,
        hdr=video.picture.hdr,
        cut_off=video.cut_off,
        **of_row or {},
    )


def _as_text(name: str, probe: Probe) -> None:
    clip, video, picture = probe.clip, probe.clip.video, probe.clip.video.picture
    rate = f"{video.fps:.5g} fps" if video.timeline.constant else f"a variable rate, {video.fps:.5g} fps on average"
    show(f"{name}: {video.width}×{video.height}, {counted(len(video), 'frame')}, {video.duration:.2f} s at {rate}")
    show(f"  stored as {video.codec}, {picture.stored[0]}×{picture.stored[1]}, {picture.colour}")
    applied = {
        f"stretched for pixels of {video.pixel_aspect}": picture.scaled != picture.stored,
        f"turned {picture.rotation}° anticlockwise": picture.rotation,
        "mirrored": picture.mirrored,
        f"tone-mapped from {picture.hdr}": picture.hdr,
    }
    if steps := [step for step, done in applied.items() if done]:
        show(f"  {', '.join(steps)}")
    if video.cut_off:
        show("  cut off or damaged after these frames; a row that reaches past them fails")
    if probe.prepared:
        show(f"  the row keeps frames {clip.frames[0]} to {clip.frames[-1]}, and crop {list(clip.crop)}")
        for input, array in probe.prepared.arrays.items():
            show(f"  the encoder gets {input}: {array.dtype} {list(array.shape)}")
