"""The decoder gives what a player shows."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from latentmill.media import decoding, hdr, open_clip, open_video
from latentmill.media.timeline import Timeline
from latentmill.rows import Row
from tests.clips import numbered_frame, numbers, remux, write_clip
from tests.kinds import GOP, KINDS


@pytest.mark.parametrize("name", KINDS)
def test_frames_come_in_order_and_seeking_equals_decoding_from_the_start(tmp_path, name):
    video = open_video(KINDS[name](tmp_path / name))
    assert (len(video), video.width, video.height, video.fps, video.duration) == (40, 64, 48, 10, 4)
    everything = video.frames_at(range(40))
    assert everything.dtype == np.uint8 and numbers(everything) == list(range(40))
    for wanted in [*([n] for n in range(40)), [39, 3, 3, 20, 0], list(range(1, 40, 3)), []]:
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


def flat_clip(path, codes, tags, pixels="yuv420p"):
    """One frame whose Y, U and V are exactly these codes."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "0", "x264-params": tags})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 64, 48, pixels
        frame = av.VideoFrame(64, 48, pixels)
        for plane, code in zip(frame.planes, codes, strict=True):
            np.frombuffer(plane, np.uint16 if "10" in pixels else np.uint8)[:] = code
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [("smpte170m", 0.299, 0.114), ("bt709", 0.2126, 0.0722), ("bt2020nc", 0.2627, 0.0593)]
)
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("bits", [8, 10])
def test_each_matrix_range_and_depth_gives_the_standards_colour(tmp_path, matrix, red, blue, full, bits):
    colour = np.array([200, 90, 30])
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = (colour[[2, 0]] - luma) / (2 - 2 * np.array([blue, red]))
    codes = np.array([luma, *(128 + chroma)] if full else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)])
    tags = f"colormatrix={matrix}:fullrange={'on' if full else 'off'}"
    path = flat_clip(
        tmp_path / "a.mp4", np.rint(codes * 2 ** (bits - 8)), tags, "yuv420p" if bits == 8 else "yuv420p10le"
    )
    assert np.abs(open_video(path).frames_at([0])[0] - colour).max() <= 3


def pq(light):
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    scene = light * 0.265
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize(("transfer", "curve"), [("smpte2084", pq), ("arib-std-b67", hlg)])
def test_hdr_is_tone_mapped_and_files_share_the_set_up(tmp_path, transfer, curve):
    def shown(light, transfer=transfer):
        """`light` is linear BT.2020, with paper white at 1."""
        rgb = curve(np.array(light, float))
        luma = rgb @ [0.2627, 0.678, 0.0593]
        codes = np.rint([64 + 876 * luma, *(512 + 896 * (rgb[[2, 0]] - luma) / [1.8814, 1.4746])])
        tags = f"transfer={transfer}:colorprim=bt2020:colormatrix=bt2020nc"
        return open_video(flat_clip(tmp_path / "a.mp4", codes, tags, "yuv420p10le")).frames_at([0])[0, 0, 0].astype(int)

    black, graphs = shown([0, 0, 0]), hdr._graph.cache_info().misses
    greys = np.array([shown([light] * 3) for light in (0.18, 1, 3)])
    assert black.max() <= 3 and np.ptp(greys, axis=1).max() <= 3 and (np.diff(greys[:, 0]) > 20).all()
    red = [0.627, 0.069, 0.016]  # BT.709's purest
    mapped, unmapped = shown(red), shown(red, transfer="bt709")
    assert mapped[1] < 0.35 * mapped[0] and unmapped[1] > 0.35 * unmapped[0]
    assert hdr._graph.cache_info().misses == graphs


@pytest.mark.parametrize(("size", "pixels"), [((65, 49), "yuv444p"), ((67, 51), "yuv420p"), ((72, 48), "yuv420p")])
def test_odd_sizes(tmp_path, size, pixels):
    video = open_video(write_clip(tmp_path / "a.webm", size=size, pixels=pixels))
    frames = video.frames_at([7, 2, 3])
    assert frames.shape[1:3] == size[::-1] and numbers(frames) == [7, 2, 3]
    assert np.array_equal(frames[[1, 2, 0]], [frame for _, frame in video.each([7, 2, 3])])


def test_frames_take_the_first_frames_size(tmp_path):
    late = write_clip(tmp_path / "late.webm", size=(128, 80), times=range(1200, 2400, 100), first=12)
    with av.open(late) as container:
        more = [packet for packet in container.demux(video=0) if packet.size]
        video = open_video(remux(write_clip(tmp_path / "early.webm"), tmp_path / "a.webm", lambda first: first + more))
    frames = video.frames_at(range(24))
    assert frames.shape == (24, 48, 64, 3) and numbers(frames) == list(range(24))
    assert np.array_equal(video.frames_at([15, 2]), frames[[15, 2]])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_a_still_is_turned_as_its_exif_says(tmp_path, suffix, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(numbered_frame(5)).save(path := tmp_path / f"a{suffix}", exif=exif, quality=95)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image)).astype(int)
    [frame] = open_video(path).frames_at([0])
    assert frame.shape == expected.shape and np.abs(frame - expected).mean() < 4


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".jpg"),
        ("CMYK", ".jpg"),
        ("P", ".png"),
        ("RGBA", ".png"),
        ("LA", ".png"),
        ("I;16", ".png"),
        ("1", ".png"),
        ("RGB", ".bmp"),
        ("RGB", ".tiff"),
    ],
)
def test_any_kind_of_still_becomes_rgb(tmp_path, mode, suffix):
    original = Image.fromarray(numbered_frame(5))
    image = (
        Image.fromarray(np.asarray(original.convert("L")) * np.uint16(257))
        if mode == "I;16"
        else original.convert(mode)
    )
    expected = np.asarray((original.convert("L") if mode == "I;16" else image).convert("RGB")).astype(int)
    if mode.endswith("A"):
        image.putalpha(40)
    image.save(path := tmp_path / f"a{suffix}", **({"quality": 95} if suffix == ".jpg" else {}))
    video = open_video(path)
    assert len(video) == 1 and np.abs(video.frames_at([0])[0] - expected).mean() < 2


def test_what_follows_a_still_is_no_frame_and_its_name_is_no_pattern(tmp_path):
    for number in range(3):
        Image.fromarray(numbered_frame(number)).save(tmp_path / f"a{number}.jpg")
    Image.fromarray(numbered_frame(9)).save(
        path := tmp_path / "a%d.jpg", "MPO", save_all=True, append_images=[Image.new("L", (8, 8))]
    )
    motion = tmp_path / "motion.jpg"
    motion.write_bytes((tmp_path / "a2.jpg").read_bytes() + write_clip(tmp_path / "a.mp4").read_bytes())
    for video, number in ((open_video(path), 9), (open_video(motion), 2)):
        assert len(video) == 1 and numbers(video.frames_at([0])) == [number]


@pytest.mark.parametrize(("size", "count"), [((640, 480), 1), ((32, 24), 12)], ids=["cover", "thumbnails"])
def test_the_stream_is_the_one_that_a_player_picks(tmp_path, size, count):
    with av.open(path := tmp_path / "a.mp4", "w") as container:
        streams = {container.add_stream("mjpeg", rate=10): (size, [99] * count)}
        streams[container.add_stream("mjpeg", rate=10)] = (64, 48), range(12)
        for stream, (sides, _) in streams.items():
            context, stream.disposition = stream.codec_context, av.stream.Disposition.default
            (context.width, context.height), context.pix_fmt = sides, "yuvj420p"
        for stream, (sides, spelled) in streams.items():
            for number in spelled:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(numbered_frame(number, *sides))))
    video = open_video(path)
    assert video.width == 64 and numbers(video.frames_at(range(len(video)))) == list(range(12))


def test_only_wanted_frames_are_converted_and_a_late_stretch_is_reached_by_seeking(tmp_path, monkeypatch):
    video, decoded = open_video(write_clip(tmp_path / "a.mp4", 250, options=GOP)), []
    sound = decoding._Pass._sound
    monkeypatch.setattr(decoding._Pass, "_sound", lambda self, n, *a, **k: decoded.append(n) or sound(self, n, *a, **k))
    assert [number for number, _ in video.each([100, 240, 241])] == [100, 240, 241]
    assert len(decoded) < 14


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    video = open_video(write_clip(tmp_path_factory.mktemp("long") / "a.mp4", 120, options=GOP | {"g": "25"}))
    return video, video.frames_at(range(120))


@given(st.lists(st.integers(0, 119), max_size=30))
def test_any_choice_of_frames_equals_decoding_from_the_start(long_video, wanted):
    video, everything = long_video
    assert np.array_equal(video.frames_at(wanted), everything[wanted])


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=20), st.floats(0, 30))
def test_start_picks_a_nearest_frame(gaps, start):
    timeline = Timeline.of(np.cumsum([500, *gaps]), 40, Fraction(1, 1000), [Fraction(25)])
    distances = np.abs(np.append(timeline.times, timeline.duration) - start)
    assert distances[timeline.nearest(start)] == pytest.approx(distances.min())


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


def test_two_frames_with_one_timestamp_both_count_and_keep_the_others_times(tmp_path):
    def change(packets):
        packets[2].pts = packets[2].dts = 40
        return packets

    video = open_video(remux(write_clip(tmp_path / "a.webm", times=[0, 40, 80, 1000]), tmp_path / "b.webm", change))
    assert video.timeline.times.tolist() == [0, 0.04, 0.04, 1] and numbers(video.frames_at([3, 2, 1])) == [3, 2, 1]


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_time_comes_from_timestamps_at_a_variable_rate(tmp_path, name):
    path = write_clip(tmp_path / name, times=[0, 40, 80, 1000, 1040, 3000], options={"bf": "0"})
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
