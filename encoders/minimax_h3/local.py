"""A copy of the weights on the node's own disk, which loads faster than a network's."""

import fcntl
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from latentmill.digest import digest
from latentmill.files import sync
from latentmill.weights import WeightFile


def local_copy(source: Path, weights: Sequence[WeightFile], parent: Path) -> Path:
    """It is named for the files' hashes, and checked against them. If it cannot be made, the source will do."""
    folder = parent / digest({file.name: file.sha256 for file in weights})[:16]
    unfinished = folder.with_suffix(".part")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                for name in (file.name for file in weights if not _holds(folder, file)):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    sync(shutil.copyfile(source / name, unfinished))
                    unfinished.rename(folder / name)
            finally:
                unfinished.unlink(missing_ok=True)
    except OSError as error:
        print(
            f"The weights cannot be copied to {parent} ({error.strerror}), so they load from {source}.", file=sys.stderr
        )
        return source
    return folder


def _holds(folder: Path, file: WeightFile) -> bool:
    return (folder / file.name).is_file() and WeightFile.local(file.name, folder / file.name).sha256 == file.sha256
