"""Folders and archives: a record for each video in one, with the caption that lies beside it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from latentmill.archives.listing import Entry, Listing
from latentmill.errors import UsageError
from latentmill.limits import MAX_LINE_BYTES
from latentmill.lists.record import Record
from latentmill.lists.text import not_text

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".gif")
_OTHER_VIDEO_SUFFIXES = (".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf", ".3gp", ".ogv")
MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, *_OTHER_VIDEO_SUFFIXES, ".jpg", ".jpeg", ".png", ".webp")
_OTHER_KIND = f"as only {' '.join(VIDEO_SUFFIXES)} count; name other videos in a list file"
LeaveOut = Callable[[str, str], None]  # a name, and why


def walk(
    folder: Path, prefix: str, leave_out: LeaveOut, above: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, str | None]]:
    """Each video's relative path and its caption file. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not _is_hidden(entry.name)]
    except PermissionError:
        raise UsageError(f"the folder {folder} cannot be listed; check its permissions") from None
    captions = {e.name[:-4]: e.path for e in entries if e.name.lower().endswith(".txt") and _followed(e).is_file()}
    for entry in entries:
        if _followed(entry).is_dir():
            yield from walk(Path(entry), f"{prefix}{entry.name}/", leave_out, above | {real})
        elif _is_video(prefix + entry.name, leave_out):
            yield prefix + entry.name, captions.get(entry.name.rpartition(".")[0])
        elif entry.is_symlink() and not _followed(entry).is_file():
            leave_out(
                prefix + entry.name, "as the link leads nowhere; if it is a folder of videos, mount it and run again"
            )


def loose_video(target: str, caption: str | None, encoding: str) -> Record:
    if caption is None:
        return Record(None, {"target": target})
    try:
        with Path(caption).open("rb") as file:
            return _captioned(target, Path(caption).name, file.read(MAX_LINE_BYTES + 1), encoding)
    except (FileNotFoundError, PermissionError) as error:
        return Record(None, {"target": target}, f"{Path(caption).name!r} cannot be read: {error.strerror}")


def packed_videos(archive: str, listing: Listing, encoding: str, leave_out: LeaveOut) -> Iterator[Record]:
    names = sorted(name for name in listing.entries if not any(map(_is_hidden, name.split("/"))))
    captions = {name[:-4]: name for name in names if name.lower().endswith(".txt")}
    for name in names:
        if _is_video(target := f"{archive}::{name}", leave_out):
            caption = captions.get(name.rpartition(".")[0], "")
            entry = listing.entries.get(caption, Entry(0, 0))
            if entry.text is None:
                yield Record(None, {"target": target}, entry.problem)
            else:
                yield _captioned(target, caption, entry.text, encoding)
    if listing.damage:
        yield Record(None, {}, f"some videos are out of reach, since {listing.damage}")


def _captioned(target: str, name: str, data: bytes, encoding: str) -> Record:
    if len(data) > MAX_LINE_BYTES:
        return Record(None, {"target": target}, f"{name!r} is over {MAX_LINE_BYTES >> 20} MiB; shorten the caption")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        return Record(None, {"target": target}, not_text(data.count(b"\n", 0, error.start) + 1, name, encoding))
    return Record(
        None, {"target": target, "text": text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").strip()}
    )


def _is_video(name: str, leave_out: LeaveOut) -> bool:
    if name.lower().endswith(_OTHER_VIDEO_SUFFIXES):
        leave_out(name, _OTHER_KIND)
    return name.lower().endswith(VIDEO_SUFFIXES)


def _followed(entry: os.DirEntry[str]) -> os.DirEntry[str] | Path:
    """An entry knows its kind without asking the disk, but raises for a link that loops."""
    return Path(entry) if entry.is_symlink() else entry


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"
