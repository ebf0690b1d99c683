"""Videos whose pixels spell each frame's number: eight stripes, white where a bit is set."""

from fractions import Fraction

import av
import numpy as np

CODECS = {
    ".mp4": "libx264",
    ".mov": "libx264",
    ".mkv": "libx264",
    ".ts": "libx264",
    ".webm": "libvpx-vp9",
    ".avi": "mpeg4",
}


def numbered_frame(number, width=64, height=48, tint=0):
    """The stripes fill the top half. The bottom half is coloured, and differs left from right."""
    frame = np.zeros((height, width, 3), np.uint8)
    bits = (number >> (np.arange(width) * 8 // width)) & 1
    frame[: height // 2] = 255 * bits[None, :, None]
    frame[height // 2 :, : width // 2] = (200, 40 + tint % 200, 40)
    frame[height // 2 :, width // 2 :] = (40, 60, 220 - tint // 200 * 20)
    return frame


def numbers(frames):
    """What numbered frames spell."""
    frames = np.asarray(frames)
    stripes = frames[:, frames.shape[1] // 4, ((np.arange(8) + 0.5) * frames.shape[2] / 8).astype(int), 0]
    return ((stripes > 128) @ (1 << np.arange(8))).tolist()


def write_clip(
    path,
    frames=12,
    *,
    tint=0,
    size=(64, 48),
    rate=10,
    times=None,
    codec=None,
    options=None,
    muxing=None,
    setup=None,
    pixels="yuv420p",
    first=0,
):
    """`times` gives each frame's timestamp in milliseconds. `setup` may set more on the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=muxing or {}) as container:
        stream = container.add_stream(codec or CODECS[path.suffix.lower()], rate=rate, options=options or {})
        context = stream.codec_context
        context.width, context.height = size
        context.pix_fmt = "rgb8" if codec == "gif" else pixels
        context.time_base = time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        if setup:
            setup(stream)
        for number, pts in enumerate(times or range(frames), first):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number, *size, tint))
            frame.pts, frame.time_base = pts, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, path, change=lambda packets: packets, muxing=None, setup=None):
    """Copy a clip's packets into another file. `change` may edit, drop or add to their list."""
    with av.open(source) as old, av.open(path, "w", options=muxing or {}) as container:
        stream = container.add_stream_from_template(old.streams.video[0], opaque=True)
        if setup:
            setup(container)
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            container.mux(packet)
    return path


def patch(path, marker, offset, data):
    """Overwrite bytes, counting from where a marker first stands."""
    whole = path.read_bytes()
    at = whole.index(marker) + offset
    path.write_bytes(whole[:at] + data + whole[at + len(data) :])
    return path


def write_lossless(path, frames, rate=24, times=None):
    """RGB frames as PNGs in a .mov, which decode to the very same pixels. `times` are in milliseconds."""
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate=Fraction(rate), pix_fmt="rgb24")
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.codec_context.time_base = time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        for pts, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = pts, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
