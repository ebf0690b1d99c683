"""A child process that calls functions for its parent, and dies with it.

It is a plain subprocess because multiprocessing and its kin cannot start inside a Celery worker.
"""

import errno
import gc
import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, ParamSpec, TypeVar

from latentmill import progress
from latentmill.errors import Crash, LatentmillError, MachineFault

P = ParamSpec("P")
T = TypeVar("T")

# Left to itself, glibc hands each big array back to the kernel, and faults it in again for the next.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_ARENA_MAX": "1"}
KEEP_MEMORY["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # and the first time, in pages of 2 MiB
_LOOKS = 20  # in a row without a sign of work. Counting them, and not the clock, forgives a job that was suspended.


class Worker:
    """Up to `lanes` threads can be in `call` at once, each served by a thread of the child.

    It counts as hung after `patience` seconds without an answer or a call of `progress.still_working`.
    """

    def __init__(
        self, name: str, patience: float, lanes: int = 1, environment: Mapping[str, str] | None = None
    ) -> None:
        self._name, self._patience, self._hung = name, patience, False
        pipes = [Pipe() for _ in range(lanes)]
        with tempfile.TemporaryFile(buffering=0) as shared:
            self._sign = mmap.mmap(shared.fileno(), shared.write(progress.sign))
            descriptors = [shared.fileno(), *(theirs.fileno() for _, theirs in pipes)]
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

    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        lane = self._lanes.get()
        try:
            lane.send((function, args, kwargs))
            self._wait_for(lane)
            answer: T | LatentmillError = lane.recv()
        except (EOFError, OSError):
            raise self._what_happened() from None
        finally:
            self._lanes.put(lane)
        if isinstance(answer, LatentmillError):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver cannot even die
            self._process.wait(10)
            self._process.__exit__(None, None, None)

    def _wait_for(self, lane: "Connection[Any, Any]") -> None:
        quiet, sign = 0, self._sign[:]
        while not lane.poll(min(self._patience / _LOOKS, 86400)):
            quiet, sign = quiet + 1 if sign == self._sign[:] else 0, self._sign[:]
            if quiet == _LOOKS:
                self._hung = True
                self._process.kill()
                raise TimeoutError

    def _what_happened(self) -> Crash:
        if self._hung:
            return Crash(f"the {self._name} worker hung (nothing moved for {self._patience:g} s; see `hang_after`)")
        if (status := self._process.wait()) == -signal.SIGKILL:
            return Crash(f"the {self._name} worker was killed, perhaps for want of memory", out_of_memory=True)
        return Crash(
            f"the {self._name} worker died ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
        )


def _serve(lane: "Connection[Any, Any]") -> None:
    try:
        while True:
            lane.send_bytes(_answer(lane.recv_bytes()))
            progress.still_working()
    finally:
        os._exit(1)


def _answer(request: bytes) -> bytes:
    try:
        function, args, kwargs = pickle.loads(request)
        return pickle.dumps(function(*args, **kwargs), 5)
    except LatentmillError as error:
        return pickle.dumps(error)
    except Exception as error:
        fault = _as_text(error)
    gc.collect()  # a traceback holds on to the tensors of a batch that did not fit
    return pickle.dumps(fault)


def _as_text(error: Exception) -> MachineFault:
    """The parent must not import torch to read it."""
    text, number = f"{type(error).__name__}: {error}".partition("\n")[0], getattr(error, "errno", None)
    out_of_memory = any(words in text for words in ("MemoryError", "out of memory", "allocate memory", "ALLOC_FAILED"))
    if isinstance(error, OSError) and number not in (None, errno.ENOMEM, errno.EINVAL):
        fault = MachineFault(text)
    else:
        fault = Crash(f"a worker raised {text}", out_of_memory=out_of_memory)
    fault.add_note(traceback.format_exc())
    return fault


if __name__ == "__main__":
    progress.sign = mmap.mmap(int(sys.argv[1]), 0)
    for descriptor in sys.argv[2:]:
        threading.Thread(target=_serve, args=[Connection(int(descriptor))], daemon=True).start()
    os.read(0, 1)  # returns when the parent is gone, even in the middle of a call
    os._exit(0)
