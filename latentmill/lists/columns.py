"""Which column is which field."""

import re
import reprlib
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from latentmill.errors import UsageError, suggest
from latentmill.rows import ALIASES

_TRIM_NOTHING = ("end", "end_time", "start_time")


class Columns:
    """`named` is the set's `columns`. A record needs one of the fields in `keys`."""

    def __init__(self, named: Mapping[str, str], keys: tuple[str, ...] = ("target",)) -> None:
        self._named, self.keys = named, keys
        self.seen: set[str] = set()
        self.candidates = lru_cache(256)(self._candidates)

    def check_header(self, file: str, header: Collection[str]) -> None:
        found = self.candidates(tuple(header))
        for field, candidates in found.items():
            if candidates[1:]:
                raise UsageError(f"{file}: {rivals(field, candidates)}")
        if not any(key in found for key in self.keys):
            raise UsageError(f"{file} {self.no_key(header)}")

    def no_key(self, columns: Iterable[str]) -> str:
        shown, key = reprlib.Repr(), self.keys[0]
        shown.maxlist = 20
        if key in self._named:
            return f"has no {self._named[key]!r}, which `columns` names as the {key}, only {shown.repr(list(columns))}"
        return (
            f"has no {' or '.join(self.keys)}, only {shown.repr(list(columns))}; "
            f"call that column {key!r}, or name it in the set's `columns: {{{key}: NAME}}`"
        )

    def telling(self) -> list[str]:
        """Of the columns seen, those that `check_seen` looks for."""
        sought = set(map(plain, [*self._named.values(), *_TRIM_NOTHING]))
        return sorted(column for column in self.seen if plain(column) in sought)

    def check_seen(self) -> list[str]:
        """After all records: refuse a named column that none had, and warn of one that seems to trim."""
        seen, taken = set(map(plain, self.seen)), set(map(plain, self._named.values()))
        for field, column in self._named.items():
            if seen and plain(column) not in seen:
                raise UsageError(
                    f"`columns` names {column!r} as the {field}, but no record has it; {suggest(column, self.seen)}"
                )
        idle = [name for name in _TRIM_NOTHING if plain(name) in seen - taken]
        return [f"the column {name!r} trims nothing; start, start_frame and end_frame do" for name in idle]

    def _candidates(self, columns: tuple[str, ...]) -> Mapping[str, list[str]]:
        """For each field, the columns that could be it. `columns` wins over its own name, and that over an alias."""
        taken = set(map(plain, self._named.values()))

        def called(names: Collection[str]) -> list[str]:
            return [column for column in columns if plain(column) in names]

        def free(field: str) -> list[str]:
            return called({plain(field)} - taken) or called(set(map(plain, ALIASES[field])) - taken)

        found = {
            field: called({plain(self._named[field])}) if field in self._named else free(field) for field in ALIASES
        }
        return {field: candidates for field, candidates in found.items() if candidates}


def rivals(field: str, candidates: Iterable[str]) -> str:
    return (
        f"{' and '.join(map(repr, candidates))} could each be the {field}; "
        f"call just one {field!r}, or choose one in the set's `columns: {{{field}: NAME}}`"
    )


@lru_cache(1024)
def plain(column: str) -> str:
    """`End Frame` and `endFrame` are `end_frame`, but `_id` is not `id`."""
    return re.sub(r"(?<=[a-z])[ _-](?=[a-z])", "", column.strip().lower())
