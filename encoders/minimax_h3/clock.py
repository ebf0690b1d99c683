"""Frames, slots of H3's 24 fps, and latents: rules on numbers alone."""

import math

import numpy as np

FPS = 24
CHUNK = 17  # frames that the VAE takes at a time, for five latents
FEWEST_OF_TARGET, FEWEST_OF_OBSERVATION = 22, 13
TEXT_STRIDE = 12  # the text encoder reads a video at 2 fps


def on_grid(frames: int, fps: float) -> np.ndarray:
    """The frame that each slot shows, at a constant rate."""
    return _held(np.floor(np.arange(frames + 1) * (FPS / fps) + 0.5))


def on_grid_at(times: np.ndarray, duration: float) -> np.ndarray:
    """The same at a variable rate. A time on a slot's very edge stays there, however it was summed."""
    return _held(np.floor(np.round(FPS * np.append(times, duration), 9) + 0.5))


def _held(entries: np.ndarray) -> np.ndarray:
    """From the slot at which each frame enters, and then the end."""
    # Whoever has slots beyond the longest window cuts them off, and a timestamp can be years out.
    return np.searchsorted(entries[:-1], np.arange(min(entries[-1], 1 << 12)), "right") - 1


def kept_frames(slots: int) -> int:
    """The largest 17n + 5 that fits."""
    return (slots - 5) // CHUNK * CHUNK + 5


def read_frames(slots: int) -> int:
    """How many frames decide a video's latents. A short one is padded to whole chunks by holding its last frame."""
    return (math.ceil(min(slots, max(FEWEST_OF_TARGET, kept_frames(slots))) / CHUNK) - 1) * CHUNK + 5


def latent_count(slots: int) -> int:
    return read_frames(slots) // CHUNK * 5 + 2


def spans(latents: int) -> list[range]:
    """The frames that each latent stands for."""
    places = (divmod(latent, 5) for latent in range(latents))
    return [range(CHUNK * chunk + max(0, 4 * j - 3), CHUNK * chunk + 4 * j + 1) for chunk, j in places]


def stretched(span: range, frames: int, over: int) -> range:
    """Which of `frames` a span covers, when they are stretched over a window of `over`."""
    return range(span.start * frames // over, -(-span.stop * frames // over))
