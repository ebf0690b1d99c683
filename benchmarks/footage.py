"""Footage for the benchmarks, made on the spot."""

import av
import numpy as np

_QUICK = {
    "libx264": {"preset": "veryfast"},
    "libx265": {"preset": "veryfast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"},
}


def write_footage(path, seed, width, height, frames=81, rate=16, codec="libx264"):
    """A camera's pan over a texture with detail at several scales."""
    random, wide = np.random.default_rng(seed), width + 4 * frames + 76
    layers = (random.integers(0, 85, (height // n + 1, wide // n + 1, 3), np.uint8) for n in (4, 16, 64))
    texture = sum(x.repeat(n, 0).repeat(n, 1)[:height, :wide] for x, n in zip(layers, (4, 16, 64), strict=True))
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, options=_QUICK[codec])
        stream.codec_context.width, stream.codec_context.height = width, height
        for frame in range(frames):
            pixels = np.ascontiguousarray(texture[:, 4 * frame : 4 * frame + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path
