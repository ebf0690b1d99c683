"""What a stream needs to know of each row."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentmill.sampling.numbers import whole

_MAIN_TENSORS = ("features", "codes", "target_latents")


def main_shapes(table: pa.Table) -> pa.DictionaryArray:
    """Such as 1024x1024."""
    shapes = table["shapes"].combine_chunks()
    names = [name for name, _ in shapes[0].as_py()] if len(shapes) else []
    main = pc.map_lookup(
        shapes, next((name for name in _MAIN_TENSORS if name in names), min(names, default="")), "first"
    )
    return pc.binary_join(main.cast(pa.list_(pa.string())), "x").fill_null("").dictionary_encode()


def epoch_repeats(table: pa.Table) -> np.ndarray:
    repeats = np.ones(len(table), np.int64)
    rows = np.flatnonzero(np.asarray(pc.match_substring(table["row"], '"epoch_repeats":')))
    for row, id, text in zip(rows, *table.select(["id", "row"]).take(rows).to_pydict().values(), strict=True):
        repeats[row] = whole(f"epoch_repeats of row {id!r}", json.loads(text).get("epoch_repeats", 1), 1)
    return repeats
