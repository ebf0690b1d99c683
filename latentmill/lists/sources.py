"""The kinds of sample list. Each gives a cheap stamp of its state, and its records."""

import codecs
import json
import os
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from latentmill import files
from latentmill.digest import digest
from latentmill.errors import UsageError

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".gif")
_OTHER_VIDEO_SUFFIXES = (".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf", ".3gp", ".ogv")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")


@dataclass(frozen=True, slots=True)
class Record:
    line: int | None
    values: dict[str, Any]
    problem: str | None = None


class Source(Protocol):
    stamp: str | None  # taken on opening, before any record is read
    warnings: list[str]  # filled in while the records are read

    def records(self) -> Iterator[Record]: ...


def open_source(path: Path, encoding: str) -> Source:
    if path.is_dir():
        return VideoFolder(path, encoding)
    if not path.is_file():
        raise UsageError(f"the list {path} does not exist; give a JSON Lines file or a folder of videos")
    if not path.name.lower().endswith(JSON_LINES_SUFFIXES):
        raise UsageError(f"the list {path} is not a .jsonl file; give JSON Lines or a folder of videos")
    return JsonLines(path, encoding)


class JsonLines:
    # Python's own json.dumps writes NaN for a gap in a data frame. Infinity is no gap, and stays as text.
    _decoder = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else name)

    def __init__(self, path: Path, encoding: str) -> None:
        self._path, self._encoding = path, encoding
        self.stamp = files.stamp(path)
        self.warnings: list[str] = []

    def records(self) -> Iterator[Record]:
        lines = _read_text(self._path, self._encoding, growing=True).split("\n")
        for number, text in enumerate(lines, 1):
            # Files that were joined with `cat` have a byte order mark wherever one began.
            if not (text := text.lstrip("\ufeff").strip()):
                continue
            try:
                values = self._decoder.decode(text)
            except (ValueError, RecursionError) as error:
                if number == len(lines):
                    self.warnings.append(
                        f"{self._path.name} line {number} has no end and is not JSON yet, so it is not a row"
                    )
                    continue
                why = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                yield Record(number, {}, f"{reprlib.repr(text)} is not JSON ({why}); write one object a line")
                continue
            if isinstance(values, dict):
                yield Record(number, values)
            else:
                yield Record(number, {}, f"{reprlib.repr(text)} is not a JSON object; write one object a line")


class VideoFolder:
    def __init__(self, path: Path, encoding: str) -> None:
        self._encoding = encoding
        self._left_out: dict[str, list[str]] = {}
        self._videos = sorted(self._walk(path, "", frozenset()))
        self.warnings = [
            f"{path.name}: left out {min(names)!r}{f' and {len(names) - 1} more' if names[1:] else ''}, {why}"
            for why, names in sorted(self._left_out.items())
        ]
        stamps = [(video, caption and files.stamp(caption)) for video, caption in self._videos]
        self.stamp: str | None = digest([stamps, self.warnings])

    def records(self) -> Iterator[Record]:
        for video, caption in self._videos:
            try:
                text = caption and _read_text(Path(caption), self._encoding).lstrip("\ufeff").strip()
            except UsageError as error:
                yield Record(None, {"target": video}, str(error))
            else:
                yield Record(None, {"target": video, "text": text})

    def _walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, str | None]]:
        """Each video's relative path and its caption file. Links are followed, but not in a circle."""
        if (real := folder.resolve()) in above:
            return
        try:
            with os.scandir(folder) as listing:
                entries = [e for e in listing if not e.name.startswith(".") and e.name != "__MACOSX"]
        except PermissionError:
            raise UsageError(f"the folder {folder} cannot be listed; check its permissions") from None
        captions = {e.name[:-4]: e.path for e in entries if e.name.lower().endswith(".txt") and e.is_file()}
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
            elif entry.name.lower().endswith(VIDEO_SUFFIXES):
                yield prefix + entry.name, captions.get(entry.name.rpartition(".")[0])
            elif entry.name.lower().endswith(_OTHER_VIDEO_SUFFIXES):
                why = f"as only {' '.join(VIDEO_SUFFIXES)} count; name other videos in a JSON Lines list"
                self._left_out.setdefault(why, []).append(prefix + entry.name)
            elif entry.is_symlink() and not entry.is_file():
                why = "as the link leads nowhere; if it is a folder of videos, mount it and run again"
                self._left_out.setdefault(why, []).append(prefix + entry.name)


def _read_text(path: Path, encoding: str, growing: bool = False) -> str:
    """A file's text with plain line ends. One that is still growing may end in mid-character."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(path.read_bytes(), final=not growing)
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError(f"{path.name!r} cannot be read: {error.strerror}") from None
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise UsageError(
            f"line {line} of {path.name!r} is not {encoding} text; save it as UTF-8, "
            "or name its encoding in the set's `encoding`"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
