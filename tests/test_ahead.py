import hashlib
import threading
import time
from itertools import islice

import pytest

import latentmill.ahead
from latentmill.ahead import ahead_if_slow
from tests.project import wait_until

SIZE = 1 << 20


def wait():
    time.sleep(0.0001)


def work():
    hashlib.sha256(bytes(SIZE))


@pytest.mark.parametrize("spend", [wait, work])
@pytest.mark.parametrize("most", [2, 5, 100])
@pytest.mark.parametrize("count", [0, 4, 5, 6, 200])
def test_slow_calls_are_made_once_in_order_and_no_further_ahead_than_allowed(count, most, spend):
    def call(item):
        begun.append(item), spend()
        return -item

    begun, given = [], []
    for result in ahead_if_slow(call, iter(range(count)), SIZE, most):
        assert len(begun) <= len(given) + most
        given.append(-result)
    assert given == sorted(begun) == list(range(count))


@pytest.mark.parametrize("spend", [wait, work])
def test_an_error_reaches_the_caller_and_leaves_no_thread(spend):
    def call(item):
        spend()
        return item // (item != 50)

    given, before = [], set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        given.extend(ahead_if_slow(call, iter(range(100)), SIZE, 10))
    assert given == list(range(len(given))) and 45 <= len(given) <= 50
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_threads_come_when_calls_turn_slow_and_go_when_they_are_quick_again():
    def on_a_thread(item):
        if 2000 <= item < 3500:
            time.sleep(0.001)
        return threading.current_thread() is not threading.main_thread()

    threaded = list(ahead_if_slow(on_a_thread, iter(range(30_000)), 1000, 4))
    assert len(threaded) == 30_000 and any(threaded[2000:]) and sum(threaded[-20_000:]) < 10_000


def test_quick_first_calls_and_a_coarse_clock_do_not_hold_back_slow_ones(monkeypatch):
    def call(item):
        if item >= 5:
            time.sleep(0.002)
        return threads.setdefault(item, threading.current_thread())

    threads = {}
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    list(ahead_if_slow(call, iter(range(400)), 1000, 10_000))
    assert len(set(threads.values())) > 8


def test_the_helper_ends_with_the_reads_and_does_not_wait_until_it_is_idle(monkeypatch):
    monkeypatch.setattr(latentmill.ahead, "_IDLE", 10)
    monkeypatch.setattr(time, "thread_time", time.perf_counter)
    before = set(threading.enumerate())
    reads = ahead_if_slow(str, iter(range(100)), SIZE, 10)
    assert len(list(islice(reads, 50))) == 50 and len(set(threading.enumerate()) - before) == 1
    reads.close()
    wait_until(lambda: set(threading.enumerate()) <= before, 5)
