"""Comparing whole columns of manifests. A null is never equal to anything."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def mask(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.fill_null(False), bool)


def equal(column: pa.Array | pa.ChunkedArray, other: pa.Array | pa.ChunkedArray | str) -> np.ndarray:
    return mask(pc.equal(column, other))


def among(column: pa.ChunkedArray, texts: Sequence[str]) -> np.ndarray:
    return mask(pc.is_in(column, pa.array(texts, pa.string())))


def same_rows(table: pa.Table, other: pa.Table) -> np.ndarray:
    return np.asarray(np.all([equal(table[name], other[name]) for name in ("row", "folder", "pixel_aspect")], 0))
