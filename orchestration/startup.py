"""Most of a short run is imports. These settings spare some of that, and are only for processes that are ours."""

import atexit
import gc
import sys


def tune_for_imports() -> None:
    gc.set_threshold(20_000)  # modules make few cycles, and looking for them is a tenth of an import
    atexit.register(gc.freeze)  # or the interpreter takes them all apart before it exits
    if "pandas" not in sys.modules:
        _keep_arrow_from_pandas()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError


def _keep_arrow_from_pandas() -> None:
    """Arrow imports it for its first array, only to see whether the values are a Series. `to_pandas` still works."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)
