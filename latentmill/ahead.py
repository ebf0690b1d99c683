"""Reads that wait on a disk or a network, made side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TRANSFERS = 16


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
