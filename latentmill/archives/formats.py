"""Zip and tar behind one interface."""

import errno
import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Self, cast
from urllib.parse import quote

from latentmill.archives.names import member_name
from latentmill.errors import BadRow, unreadable
from latentmill.locations import CHUNK, Location

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error, ValueError, OverflowError)


class CutOff(BadRow):
    """The archive ends too soon. What came before is sound."""


@dataclass(frozen=True)
class Found:
    """A member, as a walk through its archive meets it."""

    name: str
    place: int  # what `open` takes; it grows along the archive
    size: int
    open: Callable[[], IO[bytes]]
    link: str | None = None  # the member that it stands for
    symbolic: bool = False


class Zip:
    streamed = False

    def __init__(self, stored: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(stored)
        self.close = stored.close

    def walk(self) -> Iterator[Found]:
        for place, info in enumerate(self._zip.infolist()):
            # macOS and Linux write UTF-8 without setting the flag that says so.
            stored = info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
            if not stored.endswith((b"/", b"\\")):
                yield Found(
                    _name(stored.decode(errors="surrogateescape")), place, info.file_size, partial(self.open, place)
                )

    def open(self, place: int) -> IO[bytes]:
        return self._zip.open(self._zip.infolist()[place])


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """tarfile takes a missing or damaged header for the archive's end."""
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if str(error) == "end of file header":
                raise
            cut_off = str(error) in ("empty header", "truncated header")
            raise (EOFError if cut_off else tarfile.ReadError)(error) from None


class Tar:
    def __init__(self, stored: IO[bytes]) -> None:
        self._tar = tarfile.open(fileobj=stored, tarinfo=_Header, encoding="utf-8")  # noqa: SIM115
        self._file = cast(IO[bytes], self._tar.fileobj)
        self.streamed = self._file is not stored  # going back means starting again
        self.close = stored.close

    def walk(self) -> Iterator[Found]:
        for info in self._tar:
            folder = posixpath.dirname(info.name) if info.issym() else ""
            link = _name(posixpath.join(folder, info.linkname)) if info.issym() or info.islnk() else None
            if info.isreg() or link:
                yield Found(_name(info.name), info.offset, info.size, partial(self._extract, info), link, info.issym())
        # This also reaches the checksum at the end of a compressed stream.
        while rest := self._file.read(CHUNK):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("there is more after its end mark")

    def open(self, place: int) -> IO[bytes]:
        self._file.seek(place)
        return self._extract(_Header.fromtarfile(self._tar))

    def _extract(self, info: tarfile.TarInfo) -> IO[bytes]:
        return cast(IO[bytes], self._tar.extractfile(info))


def open_archive(path: Location, stamp: str) -> Zip | Tar:
    with ExitStack() as unless_it_opens:
        archive = (Zip if path.name.lower().endswith(".zip") else Tar)(unless_it_opens.enter_context(path.open(stamp)))
        unless_it_opens.pop_all()
        return archive


def is_the_machines_fault(error: Exception) -> bool:
    """While reading an archive. A damaged one can also give an OSError: with no number, or from a seek to nowhere."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


@contextmanager
def blaming_the_archive(what: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise unreadable(what, error) from None
    except EOFError:
        raise CutOff(f"{what} is cut off; copy the archive again") from None
    except RuntimeError as error:
        why = "is encrypted" if "password" in str(error) else f"cannot be unpacked ({error})"
        raise BadRow(f"{what} {why}; pack it again as a plain zip or tar") from None
    except (*_DAMAGE, OSError) as error:
        if is_the_machines_fault(error):
            raise
        # zipfile and tarfile call a file that they could not read damaged.
        if isinstance(cause := error.__context__, OSError) and is_the_machines_fault(cause):
            raise (unreadable(what, cause) if isinstance(cause, FileNotFoundError) else cause) from None
        why = str(error).partition("\n")[0].rstrip(":")
        raise BadRow(f"{what} is damaged or cut off ({why}); copy the archive again") from None


def _name(stored: str) -> str:
    """Bytes that are not UTF-8 become %XX, so that the name can be an id."""
    plain = (quote(c, errors="surrogateescape") if "\udc80" <= c <= "\udcff" else c for c in stored)
    return member_name(stored if stored.isascii() else "".join(plain))
