"""Reads that wait on a disk or a network, made side by side."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TRANSFERS = 16
_WORTH_A_THREAD = 0.0004  # seconds for one call; below that, threads only fight over the interpreter


def ahead(function: Callable[[T], R], items: Iterable[T], width: int = TRANSFERS) -> Iterator[R]:
    """`map` on threads, which runs no more than `width` items ahead of its caller."""
    begun: deque[Future[R]] = deque()
    with ThreadPoolExecutor(width) as threads:
        for item in items:
            begun.append(threads.submit(function, item))
            if len(begun) == width:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def ahead_if_slow(function: Callable[[T], R], items: Iterator[T], most: int) -> Iterator[R]:
    """`map`, until calls prove slow. Then as many threads as keep two cores busy: more only crowd the cache."""
    slow, waited, worked = 0, 0.0, 0.0
    for item in items:
        began, busy = time.perf_counter(), time.thread_time() if slow else 0
        result, took = function(item), time.perf_counter() - began
        if slow:
            waited, worked = waited + took, worked + time.thread_time() - busy
        slow = slow + 1 if took > _WORTH_A_THREAD else 0
        yield result
        if slow == 4:
            yield from ahead(function, items, min(most, round(2 * waited / max(worked, 1e-6)) or 1))
