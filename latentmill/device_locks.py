"""A file lock for each GPU, so that two runs never share a card by accident. It ends with its process."""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from latentmill.errors import MachineFault

VARIABLE = "LATENTMILL_LOCKS"


class DevicesBusy(MachineFault):
    """Other runs hold all of them. A run waits for one only after it has given up its leases."""

    def __init__(self, cards: Iterable[str]) -> None:
        super().__init__("other runs hold every device")
        self.cards = list(cards)

    def has_passed(self) -> bool:
        for card in self.cards:
            if (held := lock(card)) is not None:
                os.close(held)
                return True
        return False


def lock(card: str) -> int | None:
    """A descriptor to close when done, or None if another run has it.

    It goes by the card's UUID, since its number depends on CUDA_VISIBLE_DEVICES, and lies in /tmp, since schedulers
    give each job a TMPDIR of its own.
    """
    path = Path(os.environ.get(VARIABLE, "/tmp"), f"latentmill-{card}.lock")
    with suppress(FileExistsError):  # in /tmp, another user's file cannot be opened with O_CREAT
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        path.chmod(0o644)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
