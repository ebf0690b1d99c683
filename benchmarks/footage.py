"""Footage for the benchmarks, made on the spot."""

from concurrent.futures import ThreadPoolExecutor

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


def write_clips(folder, count, size, **options):
    """Past the sixteenth they are copies, which a box of padding keeps from being known as such."""
    folder.mkdir()
    paths, size = [folder / f"{n:04}.mp4" for n in range(count)], [int(side) for side in size.split("x")]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: write_footage(paths[n], n, *size, **options), range(min(count, 16))))
    for n in range(16, count):
        paths[n].write_bytes(paths[n % 16].read_bytes() + b"\0\0\0\x0cfree" + n.to_bytes(4))
    return paths
