"""Opening a file, choosing its stream, and telling its faults from the machine's."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from latentmill.errors import BadRow, MissingMedia, unreadable
from latentmill.limits import MAX_PIXELS

REMEDY = "check that it plays, and copy or encode it again"
# Playlists and concat scripts are left out, since they would open other files and addresses.
_STILLS = "jpeg_pipe,png_pipe,webp_pipe,bmp_pipe,tiff_pipe"
_FORMATS = f"mov,matroska,avi,gif,apng,webp_anim,mpegts,mpeg,flv,asf,ogg,mxf,{_STILLS}"
# Not ENOMEM or EIO: FFmpeg gives those for a damaged header too.
_MACHINES_FAULT = {errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT}


@contextmanager
def open_stream(path: Path, probe: bool = True) -> Iterator[VideoStream]:
    """FFmpeg gets a descriptor and no name, so the content alone decides, and no other file is in reach."""
    with blaming_the_file(path), path.open("rb") as file:
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "fd", "fd": str(file.fileno())}
        options |= {} if probe else {"codec_whitelist": "none", "probesize": "32"}
        # A phone appends a gain map or a short video to its JPEG, which would then not be taken for one.
        known = "jpeg_pipe" if os.pread(file.fileno(), 3, 0) == b"\xff\xd8\xff" else None
        try:
            container = av.open("fd:", format=known, container_options=options)
        except av.ArgumentError:
            why = "its format is not supported, or its header is damaged"
            raise BadRow(f"{path.name!r} cannot be decoded ({why}); save it as MP4") from None
        with container:
            stream = _what_a_player_picks(container, path.name)
            for other in container.streams:
                other.discard = Discard.default if other is stream else Discard.all
            # Without `explode`, decoders paper over damage with grey or repeated blocks.
            stream.cctx.options = {"err_detect": "crccheck+explode", "max_pixels": str(MAX_PIXELS)}
            stream.cctx.thread_count = 1
            yield stream


def needs_probing(stream: VideoStream) -> bool:
    """Probing decodes a frame of VP9 at every opening, although its container has said all that matters."""
    plain = stream.container.format.name.startswith(("matroska", "mov")) and len(stream.container.streams.video) == 1
    return not (plain and stream.cctx.name == "vp9")


def container_of(stream: VideoStream) -> InputContainer:
    return cast(InputContainer, stream.container)


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise BadRow(f"{name!r} is {width}×{height}, which is over {MAX_PIXELS // 10**6} megapixels; scale it down")


@contextmanager
def blaming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if error.errno in _MACHINES_FAULT:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise BadRow(f"{path.name!r} cannot be decoded ({error.strerror}); {REMEDY}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise MissingMedia(f"there is no file {path.name!r}; put it there or correct the path") from None
    except PermissionError as error:
        raise unreadable(repr(path.name), error) from None


def _what_a_player_picks(container: InputContainer, name: str) -> VideoStream:
    covers = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & covers]
    if not streams:
        raise BadRow(f"{name!r} has no video stream; give a video file")
    if not (decodable := [stream for stream in streams if stream.cctx]):
        raise BadRow(f"{name!r} has a codec that FFmpeg cannot decode; encode it as H.264")

    def rank(stream: VideoStream) -> tuple[bool, bool, int]:
        return stream.frames != 1, Disposition.default in stream.disposition, stream.cctx.width * stream.cctx.height

    best = max(decodable, key=rank)
    if best.frames == 1 and any(Disposition.dependent in stream.disposition for stream in streams):
        raise BadRow(f"{name!r} is a HEIF picture in tiles; save it as JPEG or PNG")
    if not best.cctx.width:  # FFmpeg has a limit of its own, and does not say that it was reached
        raise BadRow(
            f"{name!r} has no picture size, so it is damaged or over {MAX_PIXELS // 10**6} megapixels; {REMEDY}"
        )
    check_size(best.cctx.width, best.cctx.height, name)
    return best
