"""A set's media, whether files or members of archives: where they are, and what they hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from latentmill import files
from latentmill.archives.archive import Archive, Archives
from latentmill.archives.names import split
from latentmill.errors import BadRow, MissingMedia
from latentmill.files import File


def not_there(path: str) -> MissingMedia:
    origin = "" if path.startswith("/") else ", which starts at the list's folder or the set's media_root"
    origin += ", with / between folders" if "\\" in path else ""
    return MissingMedia(f"there is no file {split(path)[0]!r}; put it there or correct the path{origin}")


class MediaRoot:
    """The folder where a set's relative paths start."""

    def __init__(self, folder: Path, archives: Archives) -> None:
        self._prefix, self._archives = f"{folder}/", archives

    def locate(self, path: str) -> str:
        """The file on disk, which for a member is its archive."""
        path = split(path)[0]
        return path if path.startswith("/") else self._prefix + path

    def stamp(self, path: str) -> str | None:
        return files.stamp(self.locate(path))

    def archive(self, path: str, stamp: str) -> Archive:
        return self._archives.get(Path(self.locate(path)), stamp)

    def hashed(self, file: File, known: File | None) -> File:
        """Hash a file that was just stamped, unless it is the known one, unchanged or gone."""
        if "://" in file.path:
            raise BadRow(f"{file.path!r} is an address; download it, and give the path of the local file")
        if known and known.sha256 and file.stamp in (known.stamp, None):
            return known
        if file.stamp is None:
            return file
        if member := split(file.path)[1]:
            return File(file.path, file.stamp, self.archive(file.path, file.stamp).sha256(member))
        try:
            return File(file.path, file.stamp, files.sha256(Path(self.locate(file.path))))
        except (FileNotFoundError, PermissionError) as error:
            raise MissingMedia(f"{file.path!r} cannot be read ({error.strerror}); check its permissions") from None

    @contextmanager
    def unchanged(self, read: Sequence[File]) -> Iterator[None]:
        """Raise unless the files hold the bytes that were hashed, both before and after they are read.

        That outranks an error in reading them: a file that is still being written is not a bad row.
        """
        self._confirm(read)
        try:
            yield
        finally:
            self._confirm(read)

    def _confirm(self, read: Sequence[File]) -> None:
        for file in read:
            if (now := self.stamp(file.path)) is None:
                raise not_there(file.path)
            if now != file.stamp:
                raise MissingMedia(f"{file.path!r} changed while it was read; run again once it is fully written")
