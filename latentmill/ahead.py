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
_WORTH_A_TURN = 0.001  # seconds of waiting calls that a thread is handed at once
_TRIALS, _BETWEEN_TRIALS = 5, 1024  # calls, the latter for each thread


def ahead(function: Callable[[T], R], items: Iterable[T], width: int = TRANSFERS, depth: int = 0) -> Iterator[R]:
    """`map` on `width` threads, which runs no more than `depth` items, or else `width`, ahead of its caller."""
    begun: deque[Future[R]] = deque()
    with ThreadPoolExecutor(width) as threads:
        for item in items:
            begun.append(threads.submit(function, item))
            if len(begun) == (depth or width):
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
        waits = took > 1.25 * worked
        if waits or took > _WORTH_A_THREAD:
            width = min(most, TRANSFERS, max(2, round(2 * took / max(worked, 1e-6))))  # more only crowd two cores
            depth = min(most, width + 1)  # a thread that ends its turn finds the next, without waiting for the caller
            size = min(most // depth, int(_WORTH_A_TURN / took) or 1) if waits else 1
            turns = _turns(islice(items, _BETWEEN_TRIALS * width), size)
            yield from chain.from_iterable(ahead(lambda turn: list(map(function, turn)), turns, width, depth))
        else:
            yield from map(function, islice(items, _BETWEEN_TRIALS))


def _turns(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return iter(lambda: list(islice(items, size)), [])
