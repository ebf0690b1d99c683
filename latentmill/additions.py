"""A folder that exports only add to. Each file appears whole, and none is ever replaced."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from latentmill.digest import digest
from latentmill.errors import LatentmillError, UsageError
from latentmill.files import create_whole, replace_whole, stamp
from latentmill.publish import RECEIPT


class Additions:
    """It remembers which member each file was checked against, so that the next export reads only what is new."""

    def __init__(self, folder: Path, checked: dict[str, str]) -> None:
        self._folder, self._before = folder, checked
        self.checked: dict[str, str] = {}
        self.added, self.unlike = list[str](), list[str]()

    def has(self, name: str, member: str) -> bool:
        if found := self._before.get(name) == (note := self._note(name, member)):
            self.checked[name] = note
        return found

    def add(self, name: str, member: str, data: bytes, same: Callable[[bytes, bytes], bool]) -> None:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() and create_whole(path, data):
            self.added.append(name)
        elif not same(path.read_bytes(), data):
            return self.unlike.append(str(path))
        self.checked[name] = self._note(name, member)

    def _note(self, name: str, member: str) -> str:
        return digest([member, stamp(self._folder / name)])[:16]


@contextmanager
def adding_to(folder: Path, owner: str) -> Iterator[Additions]:
    receipt, checked = folder / f"{RECEIPT}-{digest(owner)[:8]}", {}
    with suppress(OSError, ValueError, TypeError):
        checked = dict(json.loads(receipt.read_bytes()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{folder} cannot be made a folder ({error.strerror}); choose another `to`") from None
    yield (additions := Additions(folder, checked))
    if additions.checked != checked:
        replace_whole(receipt, json.dumps(additions.checked).encode())
    if unlike := additions.unlike:
        which = f"{min(unlike)} and {len(unlike) - 1:,} more hold" if unlike[1:] else f"{unlike[0]} holds"
        raise LatentmillError(
            f"{which} other features or a damaged file, and an existing file is never replaced; "
            "delete what is wrong, or choose another `to`"
        )
