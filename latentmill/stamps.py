"""The stamps of many files at a time, which is most of what a run with nothing to do has to do."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

from latentmill import files
from latentmill.cores import cores
from latentmill.s3.client import SCHEME
from latentmill.s3.stamps import Listings
from latentmill.worker import Worker

_WORTH_WORKERS = 50_000  # files so far, which take about as long as workers do to start
_WORTH_A_CALL = 500
_MOST_WORKERS = 8


class Stamps:
    """On S3 they come from the pages of a listing, which are remembered.

    On a disk, processes share the files of a big set. Threads would spend longer on passing the interpreter around.
    """

    def __init__(self) -> None:
        self._listings, self._asked, self._workers = Listings(), 0, list[Worker]()

    def of(self, addresses: Sequence[str], more_to_come: bool = False) -> list[str | None]:
        """With `more_to_come`, a page is worth reading even for one of these, and workers may last until `close`."""
        objects = [address for address in addresses if address.startswith(SCHEME)]
        if more_to_come and not objects:
            return self._shared_out(addresses)
        listed = self._listings.stamps(objects, more_to_come)
        return [listed[address] if address in listed else files.stamp(address) for address in addresses]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _shared_out(self, paths: Sequence[str]) -> list[str | None]:
        self._asked += len(paths)
        if self._asked < _WORTH_WORKERS or len(paths) < _WORTH_A_CALL or (count := min(cores(), _MOST_WORKERS)) < 2:
            return files.stamps(paths)
        self._workers += [Worker("stamping", math.inf) for _ in range(count - len(self._workers))]
        shares = [paths[len(paths) * n // count : len(paths) * (n + 1) // count] for n in range(count)]
        with ThreadPoolExecutor(count) as threads:
            try:
                return list(chain.from_iterable(threads.map(Worker.call, self._workers, repeat(files.stamps), shares)))
            except BaseException:  # Ctrl-C must not wait for a mount that hangs
                self.close()
                raise
