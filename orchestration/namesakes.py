"""Dagster puts the working folder first on the import path, where a user's own modules can hide ours."""

from importlib.util import find_spec
from pathlib import Path

from latentmill.errors import UsageError


def refuse_namesakes(remedy: str) -> None:
    for name in ("assets", "resources", "encoders"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).parents[1] != Path(__file__).parents[1]:
            raise UsageError(f"{spec.origin} hides latentmill's `{name}` package; {remedy}")
