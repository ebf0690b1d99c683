"""The seam between the store and where its bytes live."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Follow = Callable[[memoryview], object]


@dataclass(frozen=True)
class Blob:
    data: bytes
    tag: str  # differs whenever the bytes under a name do


class Stored(NamedTuple):
    name: str
    size: int
    tag: str


class Storage(Protocol):
    """Named blobs. A write is durable when it returns, and no reader ever sees half of it."""

    def locate(self, name: str) -> str:
        """The path or address by which other programs can read it."""

    def stat(self, name: str) -> str | None:
        """Its tag, or None if it is absent."""

    def list(self, folder: str) -> Iterator[str]:
        """The names of all blobs below a folder, relative to it."""

    def leaves(self, folder: str) -> Iterator[tuple[str, Iterable[str]]]:
        """The folders directly in a folder, with the names in each, perhaps hidden ones too. The quickest listing."""

    def scan(self, folder: str, deep: bool = True, wanted: Callable[[str], bool] = bool) -> Iterator[Stored]:
        """Names with their sizes and tags, which costs more on a disk: of all below it, or those directly in it."""

    def folders(self, folder: str) -> Iterator[str]:
        """The names of the folders directly in a folder; "" is the top."""

    def read(self, name: str, last: int | None = None) -> Blob | None:
        """All of it, or up to that many bytes from its end."""

    def view(self, name: str, size: int | None = None, follow: Follow | None = None) -> memoryview | None:
        """All of it, in whatever buffer is quickest to fill. Its likely size saves asking for that.

        Every few megabytes `follow` may be shown what a buffer has so far, which need not be the one returned.
        Bytes that were shown never change.
        """

    def write(self, name: str, data: bytes, replacing: str | None = None) -> bool:
        """Create it if absent or, given a tag, replace it if unchanged. False if that did not hold.

        It can also be False for a write that took effect, if the answer to a first try was lost.
        """

    def link(self, source: str, name: str, data: bytes) -> None:
        """Create it unless it exists, sharing the bytes of a blob that holds the same data where that can be done."""

    def delete(self, name: str) -> None: ...

    def clear(self, folder: str) -> None:
        """Delete a folder and all that is below it."""

    def leftovers(self, folder: str) -> Iterator[Stored]:
        """Writes below a folder that have not ended, whether or not they ever will. Their names are whole."""

    def discard(self, leftover: Stored) -> None: ...


def update(storage: Storage, name: str, change: Callable[[bytes | None], bytes | None]) -> None:
    """Write what `change` makes of a blob, starting over if someone else wrote first. None keeps it."""
    while True:
        old = storage.read(name)
        new = change(old.data if old else None)
        if new is None or (old and new == old.data) or storage.write(name, new, old.tag if old else None):
            return
