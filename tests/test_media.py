"""The decoder gives what a player shows."""

import json
import resource
import shutil
import subprocess
from contextlib import ExitStack
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentmill.errors import BadRow
from latentmill.media import open_clip, open_video
from latentmill.media.timeline import Timeline
from latentmill.rows import Row
from tests.clips import numbered_frame, numbers, write_clip
from tests.conftest import SHARED, needs_shared

GOP = {"g": "7", "bf": "3", "x264-params": "scenecut=0:b-adapt=0"}
KINDS = {
    "b-frames.mp4": {"options": GOP},
    "open-gop.mp4": {"options": GOP | {"x264-params": "scenecut=0:b-adapt=0:open-gop=1"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=7"}},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=7:log-level=none"}},
    "fragmented.mp4": {"options": GOP, "muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "late.mp4": {"options": GOP, "times": list(range(10_000, 14_000, 100))},
    "matroska.mkv": {"options": GOP},
    "vp9.webm": {"options": {"g": "7"}},
    "transport.ts": {"options": GOP},
    "plain.avi": {"options": {"g": "7", "qmin": "2", "qmax": "2"}},
    "h264.avi": {"codec": "libx264", "options": GOP},
    "animated.gif": {"codec": "gif"},
}


@pytest.mark.parametrize("name", KINDS)
def test_frames_come_in_order_and_seeking_equals_decoding_from_the_start(tmp_path, name):
    video = open_video(write_clip(tmp_path / name, 40, **KINDS[name]))
    assert (len(video), video.width, video.height, video.fps, video.duration) == (40, 64, 48, 10, 4)
    everything = video.frames_at(range(40))
    assert everything.dtype == np.uint8 and numbers(everything) == list(range(40))
    for wanted in [*([n] for n in range(40)), [39, 3, 3, 20, 0], []]:
        assert np.array_equal(video.frames_at(wanted), everything[wanted])
    with pytest.raises(IndexError, match="no frame 40"):
        video.frames_at([40])


def test_an_edit_list_hides_frames(tmp_path):
    video = open_video(write_clip(tmp_path / "a.mp4", options=GOP, times=list(range(-300, 1700, 100))))
    assert numbers(video.frames_at(range(len(video)))) == list(range(3, 20))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring_are_applied(tmp_path, degrees, mirrored):
    path = write_clip(tmp_path / "a.mp4", setup=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(numbered_frame(5), degrees // 90)[:, :: -1 if mirrored else 1]
    video = open_video(path)
    assert (video.height, video.width) == expected.shape[:2]
    assert np.abs(video.frames_at([5])[0] - expected.astype(int)).mean() < 5


def test_pixels_are_made_square_unless_that_is_turned_off(tmp_path):
    path = write_clip(
        tmp_path / "a.mp4", setup=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(3, 2))
    )
    assert open_video(path).frames_at([0]).shape == (1, 48, 96, 3)
    assert open_video(path, pixel_aspect="ignore").width == 64


def test_colour_follows_the_streams_tag(tmp_path):
    plain = open_video(write_clip(tmp_path / "plain.mp4")).frames_at([0]).astype(int)
    path = write_clip(tmp_path / "a.mp4", options={"x264-params": "colormatrix=bt709"})
    assert np.abs(plain - numbered_frame(0)).mean() < 3
    assert np.abs(open_video(path, color_matrix="bt601").frames_at([0]) - plain).max() <= 1
    assert np.abs(open_video(path).frames_at([0]) - plain).max() > 10


def test_hdr_is_refused_by_name(tmp_path):
    with pytest.raises(BadRow, match="is HDR"):
        open_video(write_clip(tmp_path / "a.mp4", options={"x264-params": "transfer=smpte2084"}))


@pytest.mark.parametrize(
    ("fields", "frames"),
    [
        ({}, range(12)),
        ({"start": 0.25}, range(2, 12)),
        ({"start": 0.35, "end_frame": 99}, range(4, 12)),
        ({"start": 0.5, "start_frame": 0, "end_frame": 3}, range(3)),
    ],
)
def test_a_rows_stretch(tmp_path, fields, frames):
    assert open_clip(Row(fields), write_clip(tmp_path / "a.mp4")).frames == frames


def test_a_crop_is_in_displayed_pixels(tmp_path):
    path = write_clip(tmp_path / "a.mp4", setup=lambda stream: stream.set_display_rotation(90))
    [(_, frame)] = open_clip(Row({"crop": [3, 48, 10, 64]}), path).each([2])
    assert np.array_equal(frame, open_video(path).frames_at([2])[0, 10:, 3:])


def test_time_comes_from_timestamps_at_a_variable_rate(tmp_path):
    path = write_clip(tmp_path / "a.mkv", times=[0, 40, 80, 1000, 1040, 3000])
    assert open_video(path).timeline.times.tolist() == [0, 0.04, 0.08, 1, 1.04, 3]
    assert [open_clip(Row({"start": start}), path).frames[0] for start in (0.5, 0.6, 2.1)] == [2, 3, 5]


@given(
    st.sampled_from([Fraction(24000, 1001), Fraction(30000, 1001), Fraction(25), Fraction(60)]),
    st.integers(50, 5000),
    st.integers(-9999, 9999),
)
def test_timestamps_rounded_to_milliseconds_keep_the_exact_rate(rate, frames, offset):
    ticks = np.rint(np.arange(frames) * 1000 / float(rate)).astype(np.int64) + offset
    timeline = Timeline.of(ticks, 0, Fraction(1, 1000), [Fraction(1000), rate])
    assert timeline.constant and timeline.fps == float(rate)
    assert timeline.nearest(timeline.times[frames // 2] + 0.001) == frames // 2


@pytest.mark.parametrize("name", ["b-frames.mp4", "matroska.mkv", "vp9.webm", "plain.avi", "h264.avi", "animated.gif"])
def test_a_file_that_is_cut_off_never_gives_a_shorter_clip(tmp_path, name):
    faststart = {"muxing": {"movflags": "faststart"}} if name.endswith("mp4") else {}
    path = write_clip(tmp_path / name, 120, **KINDS[name] | faststart)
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


def test_a_script_named_like_a_video_opens_no_other_file(tmp_path):
    write_clip(tmp_path / "private.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(BadRow, match="cannot be decoded"):
        open_video(tmp_path / "a.mp4")


@needs_shared
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_real_files_agree_with_ffmpeg():
    for name, expected in json.loads((SHARED / "media/expected.json").read_text()).items():
        path = SHARED / "media" / name
        if expected.get("refused") or "hdr" in name or "hlg" in name:
            with pytest.raises(BadRow, match=r"no video stream|is HDR"):
                open_video(path)
            continue
        video = open_video(path, pixel_aspect="ignore")
        assert (len(video), video.width, video.height) == (expected["frames"], expected["width"], expected["height"]), (
            name
        )
        frames = video.frames_at(range(min(len(video), 24)))
        command = ["ffmpeg", "-v", "error", "-i", path, "-frames:v", str(len(frames)), "-vsync", "passthrough"]
        raw = subprocess.check_output([*command, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"])
        # FFmpeg's versions spread chroma differently over odd sizes and 10-bit pictures; the rest are equal.
        limit = 4 if name.endswith(("10bits.mp4", "mpeg2.mp4")) else 0.1
        assert np.abs(np.frombuffer(raw, np.uint8).reshape(frames.shape) - frames.astype(np.int16)).mean() < limit, name
        assert np.array_equal(video.frames_at([len(frames) - 1])[0], frames[-1]), name
