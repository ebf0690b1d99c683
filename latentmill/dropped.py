"""What rows were made of when they left the list.

A row whose file is gone is known only by its line in a manifest. Without this, a list that was briefly short would
cut such rows off from their members for ever.
"""

import threading
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from latentmill.digest import digest
from latentmill.errors import DamagedRecord
from latentmill.files import File
from latentmill.manifest import Manifest, lines
from latentmill.store import ContractFolder
from latentmill.tables import open_parquet, parquet_bytes

_NONE = pa.table({})


def note_dropped(folder: ContractFolder, old: Manifest, new: Manifest) -> None:
    kept = pc.is_in(old.table["id"], new.table["id"].combine_chunks())
    if len(dropped := old.table.select(["id", "files"]).filter(pc.and_not(old.table["member"].is_valid(), kept))):
        folder.create(f"dropped/{new.list_number:08}-{digest(old.list_digest)[:16]}.parquet", parquet_bytes(dropped))


class Dropped:
    """It reads nothing until a row's file turns out to be missing."""

    def __init__(self, folder: ContractFolder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._files: dict[tuple[str, str], File] | None = None

    def file(self, id: str, path: str) -> File:
        """As it was last seen, if it ever was."""
        with self._lock:
            if self._files is None:
                names = sorted(self._folder.storage.list(f"{self._folder.path}/dropped"))
                rows = (line for name in names for line in lines(self._read(name)))
                self._files = {(row["id"], file["path"]): File(**file) for row in rows for file in row["files"]}
        return self._files.get((id, path), File(path))

    def _read(self, name: str) -> pa.Table:
        with suppress(DamagedRecord):  # then those rows fail as missing, which is better than all the others too
            return self._folder.load(f"dropped/{name}", lambda data: open_parquet(data).read()) or _NONE
        return _NONE
