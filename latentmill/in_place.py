"""An export whose files go into the store, beside the members that they name."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from latentmill.leases import Leases
from latentmill.progress import Progress
from latentmill.publish import RECEIPT
from latentmill.scratch import Scratch
from latentmill.store import AssetFolder, ContractFolder
from latentmill.store.records import to_json


@contextmanager
def in_place(asset: AssetFolder, stored: ContractFolder, progress: Progress) -> Iterator["InPlace"]:
    """Writers take turns, and `gc` deletes nothing meanwhile."""
    with Leases(asset).kept() as leases:
        leases.wait("export", progress, take=True)
        yield InPlace(stored)


@dataclass(frozen=True)
class InPlace:
    """Each file is replaced at a stroke, and no other is touched."""

    stored: ContractFolder

    def fingerprint(self) -> str | None:
        with suppress(ValueError, TypeError, KeyError):
            receipt = json.loads(self.stored.load(RECEIPT, bytes) or b"")
            if all(self._tag(name) == tag for name, tag in receipt["files"].items()):
                return str(receipt["fingerprint"])
        return None

    def intact(self, name: str) -> Path | None:
        return None

    @contextmanager
    def replacing(self, fingerprint: str, contract: str) -> Iterator[tuple[Path, Path]]:
        with closing(Scratch(None, 0)) as scratch:
            (new := scratch.folder / "new").mkdir()
            yield new, scratch.folder
            for path in new.iterdir():
                self.stored.put(path.name, path.read_bytes())
            tags = {path.name: self._tag(path.name) for path in new.iterdir()}
            self.stored.put(RECEIPT, to_json({"fingerprint": fingerprint, "files": tags}))

    def _tag(self, name: str) -> str | None:
        return self.stored.storage.stat(f"{self.stored.path}/{name}")


def exported_members(stored: ContractFolder) -> set[str]:
    """The keys of the members that any file directly in a contract's folder names."""
    files = (stored.load(blob.name, bytes) or b"" for blob in stored.storage.scan(stored.path, deep=False))
    return {key.decode() for data in files for key in re.findall(rb"members/../(\w{32})\.safetensors", data)}
