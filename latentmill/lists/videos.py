"""Folders and archives: a record for each video in one, with the caption that lies beside it."""

from collections.abc import Callable, Iterator

from latentmill.archives.listing import Entry, Listing
from latentmill.files import size_of
from latentmill.limits import MAX_LINE_BYTES
from latentmill.lists.record import Record
from latentmill.lists.text import not_text
from latentmill.locations import Location, is_hidden

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".gif")
_OTHER_VIDEO_SUFFIXES = (".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf", ".3gp", ".ogv")
MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, *_OTHER_VIDEO_SUFFIXES, ".jpg", ".jpeg", ".png", ".webp")
_OTHER_KIND = f"as only {' '.join(VIDEO_SUFFIXES)} count; name other videos in a list file"
LeaveOut = Callable[[str, str], None]  # a name, and why


def walk(folder: Location, prefix: str, leave_out: LeaveOut) -> Iterator[tuple[str, str | None]]:
    """Each video's relative path, and its caption's."""
    dangling: list[str] = []
    names = [prefix + name for name in folder.walk(lambda name: dangling.append(prefix + name))]
    for name in dangling:
        if _is_video(name, leave_out):
            names.append(name)
        else:
            leave_out(name, "as the link leads nowhere; if it is a folder of videos, mount it and run again")
    return _with_captions(names, "", leave_out)


def captioned_video(target: str, caption: Location, stamp: str, encoding: str) -> Record:
    try:
        with caption.open(stamp) as file:
            return _captioned(target, caption.name, file.read(min(size_of(stamp), MAX_LINE_BYTES) + 1), encoding)
    except (FileNotFoundError, PermissionError) as error:
        return Record(None, {"target": target}, f"{caption.name!r} cannot be read: {error.strerror}")


def packed_videos(archive: str, listing: Listing, encoding: str, leave_out: LeaveOut) -> Iterator[Record]:
    names = sorted(name for name in listing.entries if not any(map(is_hidden, name.split("/"))))
    for target, caption in _with_captions(names, f"{archive}::", leave_out):
        entry = listing.entries.get(caption or "", Entry(0, 0))
        if entry.text is None:
            yield Record(None, {"target": target}, entry.problem)
        else:
            yield _captioned(target, caption or "", entry.text, encoding)
    if listing.damage:
        yield Record(None, {}, f"some videos are out of reach, since {listing.damage}")


def _with_captions(names: list[str], prefix: str, leave_out: LeaveOut) -> Iterator[tuple[str, str | None]]:
    captions = {name[:-4]: name for name in names if name.lower().endswith(".txt")}
    for name in names:
        if _is_video(prefix + name, leave_out):
            yield prefix + name, captions.get(name.rpartition(".")[0])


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
