"""The seam between inputs and where they lie: lists, archives and media, on a disk or in a bucket."""

import glob
import io
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, ClassVar

from latentmill import files
from latentmill.errors import UsageError
from latentmill.s3 import client, reading, stamps

CHUNK = 1 << 20


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder, by its absolute path or its `s3://` address."""

    address: str
    # Then a read gets the version of its stamp or none, and a decoder needs a copy in scratch.
    remote: ClassVar[bool]

    @staticmethod
    def of(address: str) -> "Location":
        return InBucket(address) if address.startswith(client.SCHEME) else OnDisk(address)

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Location":
        return type(self)(posixpath.join(self.address, name) if name else self.address)

    @property
    def name(self) -> str:
        return posixpath.basename(self.address)

    @property
    def parent(self) -> "Location":
        return type(self)(posixpath.dirname(self.address))

    def path_to(self, other: "Location") -> str:
        """What a path that starts here must begin with, to lead into that folder."""
        return f"{other.address.rstrip('/')}/".removeprefix(f"{self.address.rstrip('/')}/")

    @abstractmethod
    def real(self) -> "Location":
        """The one name for it, however it was reached."""

    @abstractmethod
    def stamp(self) -> str | None:
        """Changes whenever the file may have changed; None if no file is there."""

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def walk(self, dangling: Callable[[str], None]) -> Iterator[str]:
        """The relative names of all files below it that are not hidden. `dangling` hears of links to nowhere."""

    @abstractmethod
    def glob(self, pattern: str) -> Iterator[str]:
        """The relative names that fit, with a / after those of folders."""

    @abstractmethod
    def open(self, stamp: str | None = None) -> IO[bytes]: ...

    @abstractmethod
    def chunks(self, stamp: str) -> Iterator[bytes]: ...


class OnDisk(Location):
    remote = False

    def real(self) -> Location:
        return OnDisk(os.path.realpath(self.address))

    def stamp(self) -> str | None:
        return files.stamp(self.address)

    def is_folder(self) -> bool:
        return Path(self.address).is_dir()

    def walk(self, dangling: Callable[[str], None]) -> Iterator[str]:
        return _walk(Path(self.address), "", dangling, frozenset())

    def glob(self, pattern: str) -> Iterator[str]:
        for name in glob.glob(pattern, root_dir=self.address, recursive=True):  # noqa: PTH207 - skips hidden files
            yield f"{name.rstrip('/')}/" if (self / name).is_folder() else name

    def open(self, stamp: str | None = None) -> IO[bytes]:
        return Path(self.address).open("rb")

    def chunks(self, stamp: str) -> Iterator[bytes]:
        with self.open() as file:
            yield from iter(lambda: file.read(CHUNK), b"")


class InBucket(Location):
    remote = True

    def real(self) -> Location:
        return InBucket(client.SCHEME + "/".join(client.split(self.address)).rstrip("/"))

    def stamp(self) -> str | None:
        return stamps.stamp(self.address)

    def is_folder(self) -> bool:
        bucket, prefix = self._prefix()
        return bool(client.page(bucket, prefix, MaxKeys=1)["Contents"]) or not prefix

    def walk(self, dangling: Callable[[str], None]) -> Iterator[str]:
        return (name for name in self._names() if not name.endswith("/") and not any(map(is_hidden, name.split("/"))))

    def glob(self, pattern: str) -> Iterator[str]:
        """A pattern of one step lists only that folder, and not the media that may lie below it."""
        steps, found = pattern.split("/"), set[str]()
        shallow = {"Delimiter": "/"} if len(steps) == 1 and pattern != "**" else {}
        for name in self._names(re.split(r"[*?[]", pattern)[0], **shallow):
            parts = name.split("/")
            if depth := next((n for n in range(1, len(parts) + 1) if parts[n - 1] and _fits(steps, parts[:n])), 0):
                found.add("/".join(parts[:depth]) + ("/" if depth < len(parts) else ""))
        return iter(found)

    def open(self, stamp: str | None = None) -> IO[bytes]:
        if not (stamp := stamp or self.stamp()):
            raise FileNotFoundError(2, "No such object", self.address)
        return io.BufferedReader(reading.Reader(self.address, stamp))

    def chunks(self, stamp: str) -> Iterator[bytes]:
        return reading.pieces(self.address, stamp)

    def _prefix(self) -> tuple[str, str]:
        bucket, key = client.split(self.address)
        return bucket, key and f"{key.rstrip('/')}/"

    def _names(self, start: str = "", **parameters: str) -> Iterator[str]:
        bucket, prefix = self._prefix()
        for page in client.pages(bucket, prefix + start, **parameters):
            keys = [each["Key"] for each in page["Contents"]] + [each["Prefix"] for each in page["CommonPrefixes"]]
            yield from (key.removeprefix(prefix) for key in keys if key != prefix)


def looks_like_an_address(text: str) -> bool:
    """Also with a slash too few, as `Path` leaves it. Taken for a folder, that would put a store on the local disk."""
    return "://" in text or bool(re.match(r"(?i)(s3[an]?|gs|https?):", text))


def is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"


def _walk(folder: Path, prefix: str, dangling: Callable[[str], None], above: frozenset[Path]) -> Iterator[str]:
    """Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not is_hidden(entry.name)]
    except PermissionError:
        raise UsageError(f"the folder {folder} cannot be listed; check its permissions") from None
    for entry in entries:
        # An entry knows its kind without asking the disk, but raises for a link that loops.
        followed = Path(entry) if entry.is_symlink() else entry
        if followed.is_dir():
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", dangling, above | {real})
        elif entry.is_symlink() and not followed.is_file():
            dangling(prefix + entry.name)
        else:
            yield prefix + entry.name


def _fits(steps: Sequence[str], parts: Sequence[str]) -> bool:
    """As `glob` has it: `**` is any number of folders, and no wildcard matches a hidden name."""
    if not steps or not parts:
        return not steps and not parts
    if parts[0].startswith(".") and not steps[0].startswith("."):
        return False
    if steps[0] == "**":
        return len(steps) == 1 or _fits(steps[1:], parts) or _fits(steps, parts[1:])
    return fnmatchcase(parts[0], steps[0]) and _fits(steps[1:], parts[1:])
