"""The table that turns a token into a code."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from encoders.shadow.options import Options
from latentmill.errors import UsageError

BITS = 512
_SHAPES = {"W": (BITS, BITS), "pic_mu": (BITS,)}


@dataclass(frozen=True)
class Table:
    W: np.ndarray
    pic_mu: np.ndarray

    @classmethod
    def of(cls, table: Path | str) -> "Table":
        return cls._read(table) if isinstance(table, Path) else cls._random()

    @classmethod
    def _read(cls, path: Path) -> "Table":
        def refusal(problem: str) -> UsageError:
            return UsageError(f"the table {path} {problem}; {Options.choices('table')}")

        try:
            with path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
                for name in sorted(_SHAPES.keys() - file.keys()):
                    raise refusal(f"has no {name}, only {', '.join(file) or 'nothing'}")
                arrays = {name: np.asarray(file[name], np.float32) for name in _SHAPES}
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
            raise refusal(f"is not a whole .npz file of numbers ({error})") from None
        for name, array in arrays.items():
            if array.shape != _SHAPES[name]:
                raise refusal(f"has a {name} of shape {list(array.shape)}, not {list(_SHAPES[name])}")
            if not np.isfinite(array).all():
                raise refusal(f"has NaN or infinity in {name}")
        return cls(**arrays)

    @classmethod
    def _random(cls) -> "Table":
        """Four rounds of random signs and a Hadamard transform.

        Every sum is a whole number, so no library, version or machine can change a bit of it.
        """
        signs = np.unpackbits(np.frombuffer(hashlib.shake_128(b"latentmill shadow").digest(4 * BITS // 8), np.uint8))
        matrix = np.eye(BITS)
        for round_ in signs.reshape(4, BITS):
            matrix = (matrix * (2.0 * round_ - 1)) @ hadamard(BITS)
        return cls((matrix / BITS**2).astype(np.float32), np.zeros(BITS, np.float32))


def hadamard(size: int) -> np.ndarray:
    """Unnormalised, in Sylvester's order."""
    index = np.arange(size)
    return np.where(np.bitwise_count(index[:, None] & index) % 2, -1.0, 1.0)
