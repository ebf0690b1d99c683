"""A folder that is replaced whole. It is the old one, the new one or, for an instant, absent; never half of one."""

import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from latentmill.errors import UsageError
from latentmill.files import sync

RECEIPT = ".latentmill-export"
_UNCOUNTED = {RECEIPT, ".DS_Store", "Thumbs.db", "desktop.ini"}  # the others come from looking at a folder


@contextmanager
def publishing(folder: Path, owner: str) -> Iterator["Published"]:
    """Writers of one folder take turns, and none replaces what another owner wrote."""
    folder = folder.resolve()  # a link to it stays a link
    work = folder.with_name(f".{folder.name}.latentmill")
    try:
        work.parent.mkdir(parents=True, exist_ok=True)
        lock = work.with_name(f"{work.name}.lock").open("a")
    except OSError as error:
        raise UsageError(
            f"{folder.parent} is not a folder that can be written in ({error.strerror}); choose another `to`"
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _clear(work, folder)  # after one that was killed
        try:
            yield Published(folder, work, owner)
        finally:
            _clear(work, folder)


def _clear(work: Path, folder: Path) -> None:
    if (work / "old").exists() and not folder.exists():  # it stopped between the two renames
        (work / "old").rename(folder)
    shutil.rmtree(work, ignore_errors=True)


@dataclass(frozen=True)
class _Receipt:
    owner: str
    contract: str  # for whoever wonders which tensors these are
    fingerprint: str
    files: dict[str, str]


@dataclass(frozen=True)
class Published:
    folder: Path
    work: Path
    owner: str

    def fingerprint(self) -> str | None:
        """What it was written from, if it still holds just what was written."""
        receipt = self._receipt
        return receipt.fingerprint if receipt.files and receipt.files == dict(_stamps(self.folder)) else None

    def intact(self, name: str) -> Path | None:
        """A file of the last export, if it is as that left it."""
        path = self.folder / name
        return path if path.is_file() and self._receipt.files.get(name) == _stamp(path.lstat()) else None

    @contextmanager
    def replacing(self, fingerprint: str, contract: str) -> Iterator[tuple[Path, Path]]:
        """An empty folder to fill, and another for whatever is needed meanwhile."""
        self._refuse_to_lose_files()
        (new := self.work / "new").mkdir(parents=True)
        yield new, self.work
        (new / RECEIPT).write_text(
            json.dumps(vars(_Receipt(self.owner, contract, fingerprint, dict(_stamps(new)))), indent=2)
        )
        for path in [*new.rglob("*"), new]:
            sync(path)
        self._swap(new)

    def _swap(self, new: Path) -> None:
        self._refuse_to_lose_files()
        if self.folder.exists():
            shutil.copymode(self.folder, new)
            self.folder.rename(self.work / "old")
        new.rename(self.folder)
        sync(self.folder.parent)

    def _refuse_to_lose_files(self) -> None:
        if self.folder.is_mount() or (self.folder.exists() and not self.folder.is_dir()):
            raise UsageError(f"{self.folder} is a file or a mount, which cannot be replaced; choose another `to`")
        if (receipt := self._receipt).owner != self.owner:
            raise UsageError(f"{self.folder} holds the export of {receipt.owner}; delete it, or choose another `to`")
        for name in (name for name, _ in _stamps(self.folder) if name not in receipt.files):
            raise UsageError(
                f"an export replaces {self.folder} whole, and {name!r} in it was not written by this one; "
                "move that, or choose another `to`"
            )

    @cached_property
    def _receipt(self) -> _Receipt:
        try:
            return _Receipt(**json.loads((self.folder / RECEIPT).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return _Receipt(self.owner, "", "", {})


def _stamps(folder: Path) -> Iterator[tuple[str, str]]:
    for path in folder.rglob("*"):
        if path.name not in _UNCOUNTED and not stat.S_ISDIR((info := path.lstat()).st_mode):
            yield str(path.relative_to(folder)), _stamp(info)


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_size}:{info.st_mtime_ns}"
