"""A child process that calls functions for its parent, and dies with it.

It is a plain subprocess because multiprocessing and its kin cannot start inside a Celery worker.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, ParamSpec, TypeVar

from latentmill.errors import LatentmillError, MachineFault

P = ParamSpec("P")
T = TypeVar("T")

# Left to itself, glibc hands each big array back to the kernel, and faults it in again for the next.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_ARENA_MAX": "1"}
KEEP_MEMORY["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # and the first time, in pages of 2 MiB


class Worker:
    """Up to `lanes` threads can be in `call` at once, each served by a thread of the child."""

    def __init__(self, name: str, lanes: int = 1, environment: Mapping[str, str] | None = None) -> None:
        self._name = name
        pipes = [Pipe() for _ in range(lanes)]
        descriptors = [theirs.fileno() for _, theirs in pipes]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=2,  # whatever a library prints must not land in --json output
            pass_fds=descriptors,
            env={**KEEP_MEMORY, **os.environ, **(environment or {})},
            start_new_session=True,  # Ctrl-C is for the parent, which saves its work and then stops us
        )
        self._lanes: queue.SimpleQueue[Connection[Any, Any]] = queue.SimpleQueue()
        for ours, theirs in pipes:
            theirs.close()
            self._lanes.put(ours)

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        lane = self._lanes.get()
        try:
            lane.send((function, args, kwargs))
            answer: T | LatentmillError = lane.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            why = "was killed, perhaps for want of memory" if status == -9 else f"died with status {status}"
            raise MachineFault(f"the {self._name} worker {why}") from None
        finally:
            self._lanes.put(lane)
        if isinstance(answer, LatentmillError):
            raise answer
        return answer

    def close(self) -> None:
        with self._process:
            self._process.kill()


def _serve(lane: "Connection[Any, Any]") -> None:
    try:
        while True:
            lane.send_bytes(_answer(lane.recv_bytes()))
    finally:
        os._exit(1)


def _answer(request: bytes) -> bytes:
    try:
        function, args, kwargs = pickle.loads(request)
        return pickle.dumps(function(*args, **kwargs), 5)
    except LatentmillError as error:
        return pickle.dumps(error)
    except Exception as error:  # sent as text, since the parent must not import torch to read it
        fault = MachineFault(f"{type(error).__name__}: {error}")
        fault.add_note(traceback.format_exc())
        return pickle.dumps(fault)


if __name__ == "__main__":
    for descriptor in sys.argv[1:]:
        threading.Thread(target=_serve, args=[Connection(int(descriptor))], daemon=True).start()
    os.read(0, 1)  # returns when the parent is gone, even in the middle of a call
    os._exit(0)
