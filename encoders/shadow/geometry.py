"""Which frames, how many tokens and how many pixels: rules on numbers alone."""

import math

import numpy as np

BUDGETS = (70, 140, 280, 560, 1120)
_PIXELS_PER_TOKEN = 2304
_SAME_INSTANT = 1e-9  # seconds; a frame that is exactly on time must not be missed for rounding


def wanted_times(duration: float, max_frames: int) -> np.ndarray:
    count = min(max_frames, max(1, math.floor(duration + _SAME_INSTANT)))
    return duration * (np.arange(count) + 0.5) / count


def choose_frames(times: np.ndarray, duration: float, max_frames: int) -> list[int]:
    """For each wanted time, the first frame at or after it, or else the last."""
    after = np.searchsorted(times, wanted_times(duration, max_frames) - _SAME_INSTANT)
    return list(np.minimum(after, len(times) - 1).tolist())


def recorded(seconds: float) -> float:
    """To two places, and the same whether the stretch starts the file or was subtracted from it."""
    return round(round(float(seconds), 9), 2)


def allowed_budgets(max_budget: int) -> list[int]:
    return [budget for budget in BUDGETS if budget <= max_budget]


def choose_budget(width: int, height: int, max_budget: int) -> int:
    natural = max(1, width * height / _PIXELS_PER_TOKEN)
    return min(allowed_budgets(max_budget), key=lambda budget: abs(math.log(budget / natural)))


def token_grid(width: int, height: int, budget: int, side: int) -> tuple[int, int]:
    """Rows and columns of tokens, each `side` pixels wide, as the model's image processor fits them to a budget."""
    factor = math.sqrt(budget * side**2 / (height * width))
    rows, columns = math.floor(factor * height / side), math.floor(factor * width / side)
    if not rows:
        return 1, min(width // height, budget)
    if not columns:
        return min(height // width, budget), 1
    return rows, columns
