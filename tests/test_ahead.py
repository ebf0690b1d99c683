import threading
import time

import pytest

from latentmill.ahead import ahead_if_slow


@pytest.mark.parametrize("most", [2, 5, 100])
@pytest.mark.parametrize("count", [0, 4, 5, 6, 300])
def test_waiting_calls_come_in_order_and_run_no_further_ahead_than_allowed(count, most):
    def wait(item):
        begun.append(item), time.sleep(0.0001)
        return -item

    begun, given = [], []
    for result in ahead_if_slow(wait, iter(range(count)), most):
        assert len(begun) <= len(given) + most
        given.append(-result)
    assert given == sorted(begun) == list(range(count))


def test_threads_come_when_calls_turn_slow_and_go_when_they_are_quick_again():
    def on_a_thread(item):
        if 2000 <= item < 3500:
            time.sleep(0.001)
        return threading.current_thread() is not threading.main_thread()

    threaded = list(ahead_if_slow(on_a_thread, iter(range(30_000)), 4))
    assert len(threaded) == 30_000 and any(threaded[2000:]) and sum(threaded[-20_000:]) < 10_000
