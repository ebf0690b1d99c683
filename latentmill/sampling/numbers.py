"""Settings and fields as people write them: 4, 4.0 or "4". Anything else is a `ValueError` that names it."""

import math
from contextlib import suppress
from typing import Any


def whole(name: str, value: Any, least: int | None = None) -> int:
    if type(value) is int and (least is None or value >= least):  # asked for every plan
        return value
    with suppress(TypeError, ValueError, OverflowError):
        exact = float(value) if isinstance(value, str) and "." in value else value
        number = int(exact)
        is_whole = not isinstance(value, bool) and (isinstance(exact, str) or number == exact)
        if is_whole and (least is None or number >= least):
            return number
    raise ValueError(f"{name} is {value!r}; it must be a whole number{'' if least is None else f', {least} or more'}")


def positive(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 < (number := float(value)) < math.inf:
            return int(number) if number.is_integer() and not isinstance(value, float) else number
    raise ValueError(f"{name} is {value!r}; it must be a number above 0")


def flag(name: str, value: Any) -> bool:
    if (word := str(value).lower()) not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} is {value!r}; it must be true or false")
    return word in ("true", "1")


def index_within(name: str, value: Any, count_name: str, count: Any) -> None:
    if whole(name, value, 0) >= whole(count_name, count, 1):
        raise ValueError(f"{name} is {value}; it must be below {count_name}, which is {count}")
