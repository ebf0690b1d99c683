"""A folder of the store, and reading and changing the small files in it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from latentmill.errors import DamagedRecord
from latentmill.store.storage import Storage, update

T = TypeVar("T")


@dataclass(frozen=True)
class Folder:
    storage: Storage
    path: str

    @cached_property
    def address(self) -> str:
        """By which other programs can read it."""
        return self.storage.locate(self.path)

    def load(self, name: str, parse: Callable[[bytes], T], last: int | None = None) -> T | None:
        blob = self.storage.read(f"{self.path}/{name}", last)
        with self._parsing(name):
            return parse(blob.data) if blob else None

    def load_json(self, name: str, record: Callable[..., T]) -> T | None:
        return self.load(name, lambda data: record(**json.loads(data)))

    def create(self, name: str, data: bytes) -> bool:
        name = f"{self.path}/{name}"
        return not self.storage.stat(name) and self.storage.write(name, data)

    def put(self, name: str, data: bytes) -> None:
        self.update(name, lambda _: data)

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> None:
        with self._parsing(name):
            update(self.storage, f"{self.path}/{name}", change)

    @contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # Arrow's have no number
                raise
            raise DamagedRecord(
                f"{self.address}/{name} is damaged ({error}); "
                "delete it, as `latentmill verify --repair` does a manifest, and run again, which keeps every member"
            ) from None


def to_json(values: Mapping[str, Any]) -> bytes:
    return json.dumps(values, indent=2).encode() + b"\n"
