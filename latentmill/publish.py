"""A folder that is replaced whole. It is the old one, the new one or, for an instant, absent; never half of one."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentmill.errors import UsageError
from latentmill.files import sync

RECEIPT = ".latentmill-export"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # what looking at a folder leaves in it


@contextmanager
def publishing(folder: Path) -> Iterator["Published"]:
    """Writers of one folder take turns."""
    folder = folder.resolve()  # a link to it stays a link
    work = folder.with_name(f".{folder.name}.latentmill")
    try:
        work.parent.mkdir(parents=True, exist_ok=True)
        lock = work.with_name(f"{work.name}.lock").open("a")
    except OSError as error:
        raise UsageError(f"{folder.parent} cannot be written in ({error.strerror}); choose another `to`") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(work, ignore_errors=True)  # left by one that was killed
        try:
            yield Published(folder, work)
        finally:
            shutil.rmtree(work, ignore_errors=True)


@dataclass(frozen=True)
class Published:
    folder: Path
    work: Path

    def fingerprint(self) -> str | None:
        """What it was written from, if each of its files is still as it was written."""
        receipt = self._receipt()
        return receipt["fingerprint"] if receipt["files"].items() <= _stamps(self.folder).items() else None

    @contextmanager
    def replacing(self, fingerprint: str) -> Iterator[tuple[Path, Path]]:
        """An empty folder to fill, and another for whatever is needed meanwhile."""
        self._refuse_to_lose_files()
        (new := self.work / "new").mkdir(parents=True)
        yield new, self.work
        (new / RECEIPT).write_text(json.dumps({"fingerprint": fingerprint, "files": _stamps(new)}))
        for path in [*new.rglob("*"), new]:
            sync(path)
        self._refuse_to_lose_files()
        if self.folder.exists():
            shutil.copymode(self.folder, new)
            self.folder.rename(self.work / "old")
        new.rename(self.folder)
        sync(self.folder.parent)

    def _refuse_to_lose_files(self) -> None:
        if self.folder.is_mount() or (self.folder.exists() and not self.folder.is_dir()):
            raise UsageError(f"{self.folder} is a file or a mount, which cannot be replaced; choose another `to`")
        ours = {RECEIPT, *self._receipt()["files"]}
        for name in (name for name, path in _files(self.folder) if name not in ours and path.name not in _LITTER):
            raise UsageError(
                f"an export replaces {self.folder} whole, and {name!r} in it is not from an export; "
                "move that, or choose another `to`"
            )

    def _receipt(self) -> Any:
        try:
            return json.loads((self.folder / RECEIPT).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {"fingerprint": None, "files": {}}


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return ((str(path.relative_to(folder)), path) for path in paths)


def _stamps(folder: Path) -> dict[str, str]:
    return {name: f"{(info := path.lstat()).st_size}:{info.st_mtime_ns}" for name, path in _files(folder)}
