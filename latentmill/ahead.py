"""Reads that wait on a disk or a network, made side by side."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from statistics import fmean
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TRANSFERS = 16
_WORTH_A_THREAD = 0.0002  # seconds for one call that does not wait; below that, threads only fight over the interpreter
_WORTH_A_TURN = 0.001  # seconds of calls that a thread is handed at once
_TRIALS, _BETWEEN_TRIALS = 5, 1024  # calls, the latter for each thread


def ahead(function: Callable[[T], R], items: Iterable[T], width: int = TRANSFERS, queued: int = 0) -> Iterator[R]:
    """`map` on `width` threads, which runs no more than `width + queued` items ahead of its caller."""
    begun: deque[Future[R]] = deque()
    with ThreadPoolExecutor(width) as threads:
        for item in items:
            begun.append(threads.submit(function, item))
            if len(begun) == width + queued:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def ahead_if_slow(function: Callable[[T], R], items: Iterator[T], most: int) -> Iterator[R]:
    """`map`, which times a few calls now and then, and runs up to `most` items ahead if they are long or they wait."""
    while True:
        trials = []
        for item in islice(items, _TRIALS):
            busy, began = time.thread_time(), time.perf_counter()
            result = function(item)
            trials.append((time.perf_counter() - began, time.thread_time() - busy))
            yield result
        if len(trials) < _TRIALS:
            return
        took, worked = map(fmean, zip(*sorted(trials)[:-1], strict=True))  # the longest may have paid for an import
        if took < min(_WORTH_A_THREAD, 1.25 * worked):
            yield from map(function, islice(items, _BETWEEN_TRIALS))
        else:
            width = min(most, TRANSFERS, max(2, round(2 * took / max(worked, 1e-6))))  # so that two cores are busy
            yield from _in_turns(function, islice(items, _BETWEEN_TRIALS * width), width, most, took)


def _in_turns(function: Callable[[T], R], items: Iterator[T], width: int, most: int, took: float) -> Iterator[R]:
    """A thread that ends its turn finds the next one queued, without waiting for the caller to wake."""
    queued = min(width, most - width)
    size = min(most // (width + queued), int(_WORTH_A_TURN / took) or 1)
    turns = iter(lambda: list(islice(items, size)), [])
    return chain.from_iterable(ahead(lambda turn: list(map(function, turn)), turns, width, queued))
