"""A file that is cut off, damaged or absurd fails its row. It never gives other frames."""

import random
import resource
import struct
import zlib
from contextlib import ExitStack
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import write_footage
from latentmill.errors import BadRow
from latentmill.media import open_clip, open_video
from latentmill.rows import Row
from tests.clips import numbered_frame, numbers, patch, write_clip
from tests.kinds import GOP, KINDS, PLAIN


@pytest.mark.parametrize(
    "name", ["b-frames.mp4", "matroska.mkv", "vp9.webm", "plain.avi", "h264.avi", "animated.gif", "windows.wmv"]
)
def test_a_file_that_is_cut_off_never_gives_a_shorter_clip(tmp_path, name):
    faststart = {"muxing": {"movflags": "faststart"}} if name.endswith("mp4") else {}
    path = write_clip(tmp_path / name, 120, **PLAIN[name] | faststart)
    whole = path.read_bytes()
    for size in range(len(whole) * 7 // 10, len(whole) * 8 // 10, 37):
        path.write_bytes(whole[:size])
        with pytest.raises(BadRow, match="cut off"):
            open_clip(Row({}), path)
    clip = open_clip(Row({"end_frame": 10}), path)
    assert numbers([frame for _, frame in clip.each(clip.frames)]) == list(range(10))


def test_damage_fails_only_the_stretch_that_it_touches(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 28, options=GOP)
    with av.open(path) as container:
        packet = [(p.pos, p.size) for p in container.demux(video=0) if p.is_keyframe][2]
    with path.open("r+b") as file:
        file.seek(packet[0] + packet[1] // 2)
        file.write(b"\xff" * (packet[1] // 2))
    video = open_video(path)
    assert numbers(video.frames_at([2, 23])) == [2, 23]
    with pytest.raises(BadRow, match="check that it plays"):
        video.frames_at([16])


def test_any_damaged_byte_of_a_header_is_harmless_or_blamed_on_the_file(tmp_path):
    """Some make FFmpeg ask for absurd amounts of memory, which is no fault of the machine."""
    whole, path, messages = write_clip(tmp_path / "whole.mp4").read_bytes(), tmp_path / "a.mp4", set()
    for at in range(whole.index(b"moov"), len(whole)):
        path.write_bytes(whole[:at] + b"\x7f" + whole[at + 1 :])
        try:
            open_video(path, pixel_aspect="ignore")
        except BadRow as error:
            messages.add(str(error))
    assert any("Cannot allocate memory" in message for message in messages)


def test_running_out_of_file_handles_is_not_blamed_on_the_file(tmp_path):
    path, limits = write_clip(tmp_path / "a.mp4"), resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.raises(OSError, match="Too many open files"), ExitStack() as restore:
        restore.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        open_video(path)


@pytest.mark.parametrize(
    "script",
    ["ffconcat version 1.0\nfile private.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"],
)
def test_a_script_named_like_a_video_opens_no_other_file(tmp_path, script):
    (tmp_path / "a.mp4").write_text(script.format(write_clip(tmp_path / "private.ts")))
    with pytest.raises(BadRow, match="cannot be decoded"):
        open_video(tmp_path / "a.mp4")


@pytest.mark.parametrize("name", [name for name in KINDS if not name.endswith(".wmv")])
def test_a_hole_in_a_file_never_gives_a_shorter_clip_or_other_frames(tmp_path, name):
    """As an unfinished download leaves them. Each takes at least one whole packet."""
    path, seeded = KINDS[name](tmp_path / name), random.Random(name)
    whole, sound, failed = path.read_bytes(), open_video(path).frames_at(range(40)), 0
    with av.open(path) as container:
        starts = sorted(packet.pos for packet in container.demux(video=0) if packet.size and packet.pos)
    for _ in range(12):
        first = seeded.randrange(1, len(starts) - 4)
        start, end = starts[first] - seeded.randrange(16), starts[first + seeded.randint(1, 3)]
        path.write_bytes(whole[:start] + bytes(end - start) + whole[end:])
        try:
            clip = open_clip(Row({}), path)
            assert np.array_equal(clip.video.frames_at(clip.frames), sound), (start, end)
        except BadRow:
            failed += 1
    assert failed


@pytest.mark.parametrize(
    "name", ["b-frames.mp4", "no-b-frames.mp4", "fragmented.mp4", "matroska.mkv", "hevc.mp4", "vp9.webm"]
)
def test_a_damaged_first_keyframe_is_not_taken_for_a_late_start(tmp_path, name):
    whole = (path := KINDS[name](tmp_path / name)).read_bytes()
    with av.open(path) as container:
        first = bytes(next(container.demux(video=0)))
    path.write_bytes(whole.replace(first, bytes(len(first))))
    with pytest.raises(BadRow):
        open_clip(Row({}), path)


def test_a_damaged_fragment_renumbers_nothing(tmp_path):
    whole = (path := KINDS["fragmented.mp4"](tmp_path / "a.mp4")).read_bytes()
    at = whole.index(b"traf", whole.index(b"traf") + 4) - 4
    path.write_bytes(whole[:at] + bytes(32) + whole[at + 32 :])
    with pytest.raises(BadRow, match="cut off or damaged"):
        open_clip(Row({}), path)


def test_packets_lost_from_a_transport_stream_are_no_seam(tmp_path):
    whole = (path := KINDS["transport.ts"](tmp_path / "a.ts")).read_bytes()
    middle = len(whole) // 376 * 188
    path.write_bytes(whole[:middle] + whole[middle + 188 * 9 :])
    with pytest.raises(BadRow, match="cut off or damaged"):
        open_clip(Row({}), path)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_hole_within_one_packet_fails(tmp_path, codec):
    path = write_footage(tmp_path / "a.mp4", 0, 256, 144, frames=4, codec=codec)
    with av.open(path) as container:
        start, size = next((packet.pos, packet.size) for packet in container.demux(video=0))
    whole = path.read_bytes()
    for at in range(start + size // 2, start + size - 520, 97):
        path.write_bytes(whole[:at] + bytes(512) + whole[at + 512 :])
        with pytest.raises(BadRow):
            open_video(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_half_a_still_fails(tmp_path, suffix):
    Image.fromarray(numbered_frame(5, 640, 480)).save(path := tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadRow):
        open_clip(Row({}), path)


@pytest.mark.parametrize("side", [10_001, 60_000])
def test_a_picture_over_the_limit_is_refused_by_name(tmp_path, side):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.png")
    header = b"IHDR" + struct.pack(">II5B", side, side, 8, 0, 0, 0, 0)
    with pytest.raises(BadRow, match="over 100 megapixels"):
        open_video(patch(path, b"IHDR", 0, header + zlib.crc32(header).to_bytes(4)))


def test_a_pixel_aspect_cannot_stretch_a_picture_past_the_limit(tmp_path):
    path = write_clip(tmp_path / "a.mp4", setup=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2)))
    with pytest.raises(BadRow, match="over 100 megapixels"):
        open_video(patch(path, b"pasp", 4, struct.pack(">II", 50_000, 1)))
