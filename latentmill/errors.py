"""What can go wrong, sorted by whose fault it is. Each message gives the value and the remedy."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar


class LatentmillError(Exception):
    """An error whose message is all that the user needs to see."""


class UsageError(LatentmillError):
    """A wrong setting, name or path. Trying again does not help."""


class MachineFault(LatentmillError):
    """A worker, a device or a download failed. No row is to blame, and trying again may help."""

    retries: ClassVar = 3
    first_wait: ClassVar = 10  # seconds


class Crash(MachineFault):
    """A worker died, hung, ran out of memory or raised. Only a trial can tell whether a row is to blame."""

    def __init__(self, message: str, out_of_memory: bool = False, device: str | None = None) -> None:
        super().__init__(message)
        self.out_of_memory, self.device = out_of_memory, device


class NotReady(LatentmillError):
    """The asset was never completed, or failed rows block it."""


class DamagedMember(LatentmillError):
    """A member is missing or does not match its checksum."""


class DamagedRecord(LatentmillError):
    """A manifest or another of the store's own files cannot be read."""


class RowError(LatentmillError):
    """Fails one row, and lets the others go on."""

    kind: ClassVar[str]


class BadRow(RowError):
    kind = "bad_row"


class MissingMedia(RowError):
    kind = "missing_media"


class Crashed(RowError):
    kind = "crashed"


def unreadable(what: str, error: OSError) -> MissingMedia:
    remedy = "check its permissions" if isinstance(error, PermissionError) else "run again once it is there"
    return MissingMedia(f"{what} cannot be read ({error.strerror}); {remedy}")


@contextmanager
def blaming_the_settings() -> Iterator[None]:
    """A folder that cannot be used is a wrong setting, and trying again does not help."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise
        raise UsageError(
            f"{error.filename} cannot be used ({error.strerror}); check its permissions, "
            "or choose another place for `store`, `scratch.path` or DAGSTER_HOME"
        ) from None


def suggest(name: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest of the choices, or else all of them."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"the choices are {', '.join(choices)}" if choices else "there are none"
