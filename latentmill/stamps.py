"""The stamps of many files at a time, which is most of what a run with nothing to do has to do."""

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from latentmill import files
from latentmill.ahead import ahead
from latentmill.cores import cores
from latentmill.s3.client import SCHEME
from latentmill.s3.stamps import Listings
from latentmill.worker import Worker

_WORTH_WORKERS = 20_000  # files so far, which take as long as workers do to start
_WORTH_A_CALL = 500
_MOST_WORKERS = 8


class Stamps:
    """On S3 they come from the pages of a listing, which are remembered.

    On a disk, processes share the files of a big set. Threads would spend longer on passing the interpreter around.
    """

    def __init__(self) -> None:
        self._listings, self._asked = Listings(), 0

    def of(self, addresses: Sequence[str], more_to_come: bool = False) -> list[str | None]:
        """With `more_to_come`, a page is worth reading even for one of these."""
        if not (objects := [address for address in addresses if address.startswith(SCHEME)]):
            return self._on_disk(addresses)
        listed = self._listings.stamps(objects, more_to_come)
        on_disk = iter(self._on_disk([address for address in addresses if address not in listed]))
        return [listed[address] if address in listed else next(on_disk) for address in addresses]

    def _on_disk(self, paths: Sequence[str]) -> list[str | None]:
        self._asked += len(paths)
        if self._asked < _WORTH_WORKERS or len(paths) < _WORTH_A_CALL:
            return files.stamps(paths)
        length = math.ceil(len(paths) / len(self._workers))
        shares = [(worker, paths[n * length : (n + 1) * length]) for n, worker in enumerate(self._workers)]
        return list(chain.from_iterable(ahead(lambda share: share[0].call(files.stamps, share[1]), shares)))

    @cached_property
    def _workers(self) -> list[Worker]:
        workers = [Worker("stamping", math.inf) for _ in range(min(cores(), _MOST_WORKERS))]
        for worker in workers:
            weakref.finalize(self, worker.close)
        return workers
