"""The seam between the store and where its bytes live."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Blob:
    data: bytes
    tag: str  # differs for each version that is written under a name


class Storage(Protocol):
    """Named blobs. A write is durable when it returns, and no reader ever sees half of it."""

    def locate(self, name: str) -> str:
        """The path or address by which other programs can read it."""

    def stat(self, name: str) -> str | None:
        """Its tag, or None if it is absent."""

    def list(self, folder: str) -> Iterator[str]:
        """The names of all blobs below a folder, relative to it."""

    def folders(self, folder: str) -> Iterator[str]:
        """The names of the folders directly in a folder; "" is the top."""

    def read(self, name: str) -> Blob | None: ...

    def write(self, name: str, data: bytes, replacing: str | None = None) -> bool:
        """Create it if absent or, given a tag, replace it if unchanged. False if that did not hold."""

    def copy(self, source: str, name: str) -> None:
        """Create it from another blob unless it exists, sharing the bytes where that can be done."""

    def delete(self, name: str) -> None: ...


def update(storage: Storage, name: str, change: Callable[[bytes | None], bytes | None]) -> None:
    """Write what `change` makes of a blob, starting over if someone else wrote first. None keeps it."""
    while True:
        old = storage.read(name)
        new = change(old.data if old else None)
        if new is None or (old and new == old.data) or storage.write(name, new, old.tag if old else None):
            return
