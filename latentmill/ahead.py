"""Reads that wait on a disk or a network, made side by side."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from math import ceil
from queue import Empty, SimpleQueue
from statistics import fmean
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TRANSFERS = 16
_LARGE = 250_000  # bytes; copying and checking fewer is over before another thread has woken
_WORTH_A_THREAD = 0.0002  # seconds of work; with less at a turn, threads mostly fight over the interpreter
_SHORTEST_WAIT = 0.00005  # a quicker call only seems to wait, where the CPU's clock is coarse
_HELPERS_LEAD = 6  # calls; with fewer it waits, and more push each other out of the processor's cache
_IDLE = 0.2  # seconds, after which a helper ends, since its caller may never come back
_TRIALS = 5  # calls that are timed
_ALONE, _ON_A_THREAD = 128, 1024  # calls until the next trials, which would hold up any threads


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


def ahead_if_slow(function: Callable[[T], R], items: Iterator[T], size: float, most: int) -> Iterator[R]:
    """`map` for reads of about that size. It runs up to `most` ahead if they are large, or if a few timed ones wait."""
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
        if took > max(1.25 * worked, _SHORTEST_WAIT):
            width = min(most, TRANSFERS, ceil(3 * took / max(worked, 1e-6)))  # more only crowd two cores
            at_a_turn = min(most // width, 8 if worked < _WORTH_A_THREAD else 1)
            yield from _in_turns(function, islice(items, _ON_A_THREAD * width), width, at_a_turn)
        elif size >= _LARGE:
            yield from _with_a_helper(function, islice(items, _ON_A_THREAD), min(most, _HELPERS_LEAD))
        else:
            yield from map(function, islice(items, _ALONE))


def _in_turns(function: Callable[[T], R], items: Iterator[T], width: int, size: int) -> Iterator[R]:
    turns = iter(lambda: list(islice(items, size)), [])
    return chain.from_iterable(ahead(lambda turn: list(map(function, turn)), turns, width))


def _with_a_helper(function: Callable[[T], R], items: Iterator[T], depth: int) -> Iterator[R]:
    """One thread runs ahead. A caller that would wait for it makes the next call itself, since waking up is slow.

    It uses no futures: the caller looks at them so often that Ctrl-C could leave one's lock held.
    """
    begun = deque[SimpleQueue[R | Exception]]()
    queued = SimpleQueue[tuple[T, SimpleQueue[R | Exception]] | None]()

    def call_next(patience: float = 0) -> bool:
        try:
            task = queued.get(timeout=patience)
        except Empty:
            return False
        if task is None:
            return False
        item, outcome = task
        try:
            outcome.put(function(item))
        except Exception as error:
            outcome.put(error)
        return True

    def help_until_idle() -> None:
        while call_next(_IDLE):
            pass

    def oldest() -> R:
        while begun[0].empty() and call_next():
            pass
        if isinstance(outcome := begun.popleft().get(), Exception):
            raise outcome
        return outcome

    helper = None
    try:
        for item in items:
            begun.append(SimpleQueue())
            queued.put((item, begun[-1]))
            if not helper or not helper.is_alive():
                (helper := Thread(target=help_until_idle)).start()
            if len(begun) == depth:
                yield oldest()
        while begun:
            yield oldest()
    finally:  # a process waits for the helper as it exits, which a loader's worker does after each epoch
        with suppress(Empty):
            while queued.get_nowait():
                pass
        queued.put(None)
