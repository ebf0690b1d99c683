"""The Dagster definitions and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestration.build import build_definitions

__all__ = ["build_definitions"]


def __getattr__(name: str) -> Any:
    # Imported on first use, since most commands do without Dagster.
    if name in __all__:
        from orchestration.namesakes import refuse_namesakes

        refuse_namesakes("move that module into a package of yours, or give latentmill a code location of its own")
        from orchestration.build import build_definitions

        return build_definitions
    raise AttributeError(f"module 'orchestration' has no attribute {name!r}")
