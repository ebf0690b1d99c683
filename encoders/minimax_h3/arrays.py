"""Reading a row's .npz files, of which nothing is believed."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from latentmill.archives.formats import is_the_machines_fault
from latentmill.errors import BadRow
from latentmill.limits import MAX_PIXELS

_DAMAGE: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, TokenError, SyntaxError)
_DAMAGE += (ValueError, EOFError, KeyError, RuntimeError, OSError)


@dataclass(frozen=True)
class Array:
    """One that stays in its file until some of it is asked for."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool
    file: IO[bytes]
    start: int

    def whole(self) -> np.ndarray:
        return self._read(0, prod(self.shape)).reshape(self.shape, order="F" if self.fortran else "C")

    def each(self, indices: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Along its first axis, in rising order."""
        if self.fortran:
            raise BadRow(f"{self.name} is in Fortran order, which scatters each frame; save np.ascontiguousarray of it")
        count = prod(self.shape[1:])
        return ((index, self._read(index * count, count).reshape(self.shape[1:])) for index in indices)

    def _read(self, first: int, count: int) -> np.ndarray:
        if count > MAX_PIXELS:
            raise BadRow(
                f"{self.name} is {list(self.shape)}, which is over {MAX_PIXELS:,} numbers at once; make it smaller"
            )
        self.file.seek(self.start + first * self.dtype.itemsize)
        return np.frombuffer(self.file.read(count * self.dtype.itemsize), self.dtype, count)


@contextmanager
def open_arrays(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Mapping[str, Array]]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            for name in (name for name in needed if name not in names):
                raise BadRow(f"it has no {name}, only {', '.join(names[:10]) or 'nothing'}; save it under that name")
            yield {name: _array(name, archive) for name in (*needed, *optional) if name in names}
    except _DAMAGE as error:
        if is_the_machines_fault(error):
            raise
        raise BadRow(f"it is not a whole .npz file ({error}); save it again with numpy.savez") from None


def _array(name: str, archive: zipfile.ZipFile) -> Array:
    file, headers = archive.open(f"{name}.npy"), np.lib.format
    read = headers.read_array_header_1_0 if headers.read_magic(file) == (1, 0) else headers.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.kind not in "biuf":
        raise BadRow(f"{name} holds {dtype}; save it as numbers")
    if min(shape, default=0) < 0 or file.tell() + prod(shape) * dtype.itemsize != archive.getinfo(file.name).file_size:
        raise ValueError(f"{name} has not the size of its shape, {list(shape)}")
    return Array(name, shape, dtype, fortran, file, file.tell())
