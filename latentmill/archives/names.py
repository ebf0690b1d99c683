"""Paths of the form ARCHIVE::MEMBER. A member's name is only ever looked up, never opened."""

import posixpath
import re

COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")
ARCHIVES = (".zip", ".tar", *COMPRESSED_TARS)
_MEMBER = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, ARCHIVES))}))::(.+)", re.IGNORECASE | re.DOTALL)


def split(path: str) -> tuple[str, str | None]:
    """The file on disk, and the member of it that is meant, if any."""
    if "::" in path and (match := _MEMBER.fullmatch(path)):
        return match[1], member_name(match[2])
    return path, None


def member_name(stored: str) -> str:
    """`tar -c .` writes ./a.mp4, and some Windows tools write clips\\a.mp4."""
    return posixpath.normpath(stored.replace("\\", "/"))


def compressed_tar(path: str) -> str | None:
    """The file name of the compressed tar that holds this member, if one does."""
    archive, member = split(path)
    return posixpath.basename(archive) if member and archive.lower().endswith(COMPRESSED_TARS) else None
