"""When each frame is shown: rules on numbers alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray  # seconds from the first frame shown
    duration: float
    fps: float  # the mean, if the rate is not constant
    constant: bool

    @classmethod
    def of(cls, ticks: np.ndarray, last: int, time_base: Fraction, hints: Iterable[Fraction]) -> "Timeline":
        """From the frames' timestamps, the last frame's length, and the rates that the headers claim."""
        ticks, frames = ticks - ticks[0], np.arange(len(ticks))
        measured = (len(ticks) - 1) / (int(ticks[-1]) * time_base) if ticks[-1] else Fraction(25)
        for rate in (*hints, measured):
            if np.abs(ticks - frames * float(1 / (rate * time_base))).max() <= 1:
                return cls(frames / float(rate), float(len(ticks) / rate), float(rate), constant=True)
        duration = float(int(ticks[-1] + (last or ticks[-1] - ticks[-2])) * time_base)
        return cls(ticks * time_base.numerator / time_base.denominator, duration, len(ticks) / duration, False)

    def nearest(self, seconds: float) -> int:
        """The frame nearest a time; the number of frames if the end is nearer."""
        seconds = min(seconds, self.duration)
        if self.constant:
            return round(seconds * self.fps)
        return int(np.abs(np.append(self.times, self.duration) - seconds).argmin())
