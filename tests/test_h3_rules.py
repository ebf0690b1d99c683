"""H3's rules: the golden cases, the same instants in every tensor, masks, and what is refused. No model runs."""

import itertools
import json
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from encoders.minimax_h3 import clock
from encoders.minimax_h3.camera import Track
from encoders.minimax_h3.footage import Target
from encoders.minimax_h3.framing import Box, Canvases
from encoders.minimax_h3.lanczos import Lanczos
from encoders.minimax_h3.mask import whole_patches
from encoders.minimax_h3.parts import parts_of
from encoders.minimax_h3.scene import Scene
from latentmill.errors import BadRow
from latentmill.lists.columns import Columns
from latentmill.lists.fields import read_fields
from latentmill.rows import Row
from tests.clips import numbered_frame, numbers, write_clip, write_lossless
from tests.stock_h3 import on_canvas

GOLDEN = json.loads((Path(__file__).parent / "golden/h3_geometry.json").read_text())["cases"]
SMALL = Canvases(64, 64 * 96, 256)


def cases(section):
    return pytest.mark.parametrize(("case", "expected"), [(c["input"], c["expected"]) for c in GOLDEN[section]])


def prepare(folder, fields, canvases=SMALL, most=158, pixels=True):
    fields, problem = read_fields({"target": "clip.mov", "text": "a walk"} | fields, Columns({}))
    if problem:
        raise BadRow(problem)
    parts = parts_of(row := Row(fields))
    scene = Scene(row, {path: folder / path for part in parts.values() for path in part.files}, canvases, most)
    prepared = scene.prepare([name for name, part in parts.items() if pixels or not part.needs_model])
    meta = json.loads(json.dumps({k: v for part in prepared.finished.values() for k, v in part.meta.items()}))
    tensors = {k: v for part in prepared.finished.values() for k, v in part.tensors.items()}
    return scene, meta, tensors | dict(prepared.arrays), prepared


def write_camera(path, poses=39, K=(0.75, 1.25, 0.5, 0.5), K_count=None, change=None, **scalars):
    c2w = np.tile(np.eye(4, dtype=np.float32), (poses, 1, 1))
    c2w[:, 0, 3] = np.arange(poses) / 1024
    K = np.array([[K[0], 0, K[2]], [0, K[1], K[3]], [0, 0, 1]], np.float32)
    if K_count:
        K = np.tile(K, (K_count, 1, 1))
        K[:, 0, 0] += np.arange(K_count) / 1024
    arrays = {"c2w": c2w, "K": K, **scalars}
    if change:
        change(arrays)
    np.savez(path, **arrays)


def write_files(folder, files):
    for name, file in files.items():
        if file["kind"] == "camera":
            write_camera(folder / name, **{key: value for key, value in file.items() if key != "kind"})
        elif file["kind"] == "clip":
            shape = file["height"], file["width"], 3
            frames = [np.full(shape, (n % 256, n // 256, 0), np.uint8) for n in range(file["frames"])]
            write_lossless(folder / name, frames, file["fps"])
        else:
            Image.new("RGB", (file["width"], file["height"])).save(folder / name)


@cases("on_grid")
def test_the_grid(case, expected):
    assert clock.on_grid(case["n_frames"], case["fps"]).tolist() == expected["picks"]


@cases("on_grid_long")
def test_the_grid_of_long_clips(case, expected):
    shown = np.bincount(clock.on_grid(case["n_frames"], case["fps"]))
    assert {"count": shown.sum(), "held_twice": np.flatnonzero(shown == 2).tolist()} == expected


@cases("fit")
def test_the_centre_cut(case, expected):
    box = Box(0, case["width"], 0, case["height"]).fitted(case["canvas"])
    assert [box.x0, box.y0, box.x1, box.y1] == expected["rect"]
    assert [box.size[0] / case["height"], box.size[1] / case["width"]] == pytest.approx(
        expected["crop_scale"], abs=1e-9
    )


@cases("within")
def test_the_cut_of_a_free_still(case, expected):
    box = Box(0, case["width"], 0, case["height"]).within_aspect()
    assert [box.x0, box.y0, box.x1, box.y1] == expected["rect"]


@cases("encode")
def test_whole_rows(tmp_path, case, expected):
    write_files(tmp_path, case["files"])
    scene, meta, tensors, _ = prepare(tmp_path, case["row"], Canvases(), case["num_frames"], pixels=False)
    slots, footage = scene.target.footage.slots.tolist(), {"target": scene.target.footage}
    footage |= {f"observation_{n}": scene.observation(n) for n in range(len(meta["observations"]))}
    shapes = {f"{name}_latents": [24, f.latents, *(side // 16 for side in f.canvas)] for name, f in footage.items()}
    found = {"meta": meta, "handed": {"count": len(slots), "head": slots[:6], "last": slots[-1]}}
    found["shapes"] = shapes | {name: list(tensor.shape) for name, tensor in tensors.items()}
    if tensors:
        found["pose_picks"] = (tensors["camera_c2w"][:, 0, 3] * 1024).tolist()
        K = tensors["camera_K"].reshape(-1, 9)[:, [0, 4, 2, 5]].tolist()
        found["K"] = [[round(value, 6) for value in each] for each in K]
    assert {name: found[name] for name in expected} == expected


@cases("refusals")
def test_golden_refusals(tmp_path, case, expected):
    write_files(tmp_path, case["files"])
    with pytest.raises(BadRow):
        prepare(tmp_path, case["row"], Canvases(), case["num_frames"], pixels=False)


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_a_free_videos_canvas_is_diffusers(height, width):
    from diffusers.modular_pipelines.minimax_h3.modular_pipeline import resolve_canvas_size

    height, width = Box(0, width, 0, height).within_aspect().size
    assert Canvases().of_free_video((height, width)) == resolve_canvas_size(width, height, 32, 768, 768 * 1344)


@given(*[st.integers(1, 300)] * 4, st.sampled_from([1, 255]))
@example(1080, 1890, 768, 1344, 255)
@example(2, 52, 6, 53, 255)
def test_resizing_is_within_one_level_of_pillows(height, width, new_height, new_width, step):
    frame = np.random.default_rng(0).integers(0, 255 // step + 1, (height, width, 3), np.uint8) * np.uint8(step)
    Lanczos((height, width), (new_height, new_width))(frame, ours := np.empty((new_height, new_width, 3), np.uint8))
    assert np.abs(ours.astype(int) - on_canvas([frame], (new_height, new_width))[0]).max() <= 1


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 7), st.integers(1, 7), st.data())
def test_one_pixel_spoils_just_the_patches_that_it_overlaps(height, width, rows, columns, data):
    y, x = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    mask = np.ones((height, width), bool)
    mask[y, x] = False
    down, across = (
        [
            Fraction(n, count) < Fraction(at + 1, side) and Fraction(at, side) < Fraction(n + 1, count)
            for n in range(count)
        ]
        for at, side, count in ((y, height, rows), (x, width, columns))
    )
    assert np.array_equal(~whole_patches(mask, rows, columns), np.outer(down, across))


def test_the_spans_are_the_windows_frames_in_order():
    assert [frame for span in clock.spans(47) for frame in span] == list(range(158))
    assert clock.spans(7) == [
        range(a, b + 1) for a, b in [(0, 0), (1, 4), (5, 8), (9, 12), (13, 16), (17, 17), (18, 21)]
    ]


UNEVEN = np.cumsum([0, *np.random.default_rng(0).choice([17, 33, 50, 110], 199)]).tolist()


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize(("start", "most"), [(0, 124), (4.37, 158)])
@pytest.mark.parametrize("rate", ["24000/1001", "30", "uneven"])
def test_target_observation_poses_and_mask_describe_the_same_instants(tmp_path, rate, start, most, labels):
    """From 4.37 s, the clip is shorter than the cap. The observation and the mask have other resolutions."""
    timing = {"times": UNEVEN} if rate == "uneven" else {"rate": rate}
    times = np.array(UNEVEN) / 1000 if rate == "uneven" else np.arange(200) / float(Fraction(rate))
    first = np.abs(times - start).argmin()
    entries = np.floor(24 * (times[first:] - times[first]) + 0.5 + 1e-9)
    shown = [first + np.flatnonzero(entries <= slot)[-1] for slot in range(most)]
    for name, size in ("clip.mov", (96, 64)), ("depth.mov", (48, 32)):
        write_lossless(tmp_path / name, [numbered_frame(n, *size) for n in range(200)], **timing)
    write_camera(tmp_path / "cam.npz", 1200, fps=100)
    masks = np.full((200, 128, 192, 3), 255, np.uint8)
    masks[shown[22], 64, 127] = masks[sorted(set(range(200)) - set(shown))] = 0
    write_lossless(tmp_path / "mask.mov", masks, **timing), np.savez_compressed(tmp_path / "mask.npz", masks[..., 0])
    mask = {"known_mask": "mask.npz", "known_mask_label": 255} if labels else {"known_mask": "mask.mov"}
    row = {"start": start, "observations": [{"media": "depth.mov", "frames": "all"}], "camera": "cam.npz"}
    _, meta, tensors, prepared = prepare(tmp_path, row | mask | {"known_mask_clock": "clip"}, most=most)

    frames, latents = len(tensors["target"]), meta["latent_frames"]
    assert (frames == 124) if not start else (frames + 17 > 24 * (times[-1] - times[first]) >= frames - 3)
    assert numbers(tensors["target"]) == numbers(tensors["observation_0"]) == shown[:frames]
    seen = numbers(prepared.notes.references[0])
    assert seen == shown[::12][: len(seen)] and len(seen) >= frames / 12
    instants = start + np.linspace(0, frames - 1, latents) / 24
    assert np.abs(tensors["camera_c2w"][:, 0, 3] * 1024 / 100 - instants).max() <= 0.005 + 1e-6
    hidden = [[k, 1, 1] for k, span in enumerate(clock.spans(latents)) if shown[22] in [shown[n] for n in span]]
    assert np.argwhere(tensors["known_degrees"].reshape(latents, 2, 3) == 0).tolist() == hidden and [7, 1, 1] in hidden


@pytest.fixture
def folder(tmp_path):
    """With a clip of 39 frames, which are 12 latents, and other files."""
    for name, frames, size in ("clip", 39, (96, 64)), ("twelve", 12, (96, 64)), ("strip", 13, (320, 64)):
        write_clip(tmp_path / f"{name}.mov", frames, rate=24, size=size)
    Image.new("RGB", (30, 20), "white").save(tmp_path / "still.png")
    Image.new("L", (30, 20), 1).save(tmp_path / "ones.png")
    (tmp_path / "junk.npz").write_text("no archive")
    return tmp_path


def hidden(folder, **fields):
    given = prepare(folder, fields, pixels=False)[2]["known_degrees"]
    return np.argwhere(given.reshape(-1, 2, 3) == 0).tolist()


def test_a_window_mask_is_stretched_and_ignores_the_crop_and_start(folder):
    masks = np.full((5, 20, 50, 3), 128, np.uint8)
    masks[:, :, :10] = masks[:, :, 40:] = 0  # outside the centre cut
    masks[1, 0, 39, 0] = 127  # frames 4.4 to 8.8 of 22
    write_lossless(folder / "mask.mov", masks)
    assert hidden(folder, known_mask="mask.mov", start_frame=10, crop=[0, 48, 0, 32]) == [[1, 0, 2], [2, 0, 2]]


def test_a_clip_mask_takes_the_crop_and_holds_its_last_frame(folder):
    masks = np.zeros((20, 32, 48, 3), np.uint8)
    masks[19, 16, 24] = masks[:, 15] = masks[:, :, 23] = 255
    write_lossless(folder / "mask.mov", masks), np.savez(folder / "mask.npz", masks[..., 0] // 36)
    Image.fromarray(masks[19]).save(folder / "mask.png")
    row = {"crop": [48, 96, 32, 64], "known_mask_marks_the_region": "1.0", "observations": "null"}
    for mask in {"known_mask": "mask.mov"}, {"known_mask": "mask.npz", "known_mask_label": "7"}:
        assert hidden(folder, **row, **mask) == [[k, 0, 0] for k in range(6, 12)]
    row["known_mask_marks_the_region"] = "true"
    write_clip(folder / "clip.mov", 60, rate=24, size=(96, 64))
    for name in "mask.mov", "mask.png":
        assert hidden(folder, **row, known_mask=name, start=1.5) == [[k, 0, 0] for k in range(7)]


def test_a_mask_that_ends_early_holds_its_own_last_frame_though_no_slot_showed_it(folder):
    write_clip(folder / "clip.mov", 100, rate=60, size=(96, 64))
    masks = np.full((51, 2, 3, 3), 255, np.uint8)
    masks[50, 0, 0] = 0
    write_lossless(folder / "mask.mov", masks, 60), np.savez(folder / "mask.npz", masks[..., 0])
    for mask in {"known_mask": "mask.mov"}, {"known_mask": "mask.npz", "known_mask_label": 255}:
        assert hidden(folder, **mask, known_mask_clock="clip") == [[k, 0, 0] for k in range(6, 12)]


def test_a_file_on_another_timeline_shows_what_it_shows_at_the_targets_instants(folder):
    """As screen recorders save them, with a frame only when something changes."""
    frames, changes = [numbered_frame(n, 96, 64) for n in range(120)], [0, 1900, 2000, 2500, 4000, 4100]
    write_lossless(folder / "clip.mov", frames), write_lossless(folder / "sparse.mov", frames[:6], times=changes)
    tensors = prepare(folder, {"start": 1} | observing("sparse.mov", frames="all"), most=39)[2]
    assert numbers(tensors["observation_0"]) == [0] * 22 + [1] * 2 + [2] * 12 + [3] * 3
    tensors = prepare(folder, {"target": "sparse.mov", "start": 1.5} | observing("clip.mov", frames="all"), most=22)[2]
    assert numbers(tensors["target"])[:3] == [1, 1, 2] and numbers(tensors["observation_0"]) == [*range(46, 68)]


@given(st.integers(0, 40), st.integers(30, 200))
def test_a_target_of_variable_rate_is_aligned_with_itself(tmp_path_factory, first, count):
    """The store counts the two as one part."""
    if not (path := tmp_path_factory.getbasetemp() / "uneven.mp4").exists():
        write_clip(path, times=UNEVEN)
    target = Target.of(Row({"start_frame": first, "end_frame": first + count}), path, SMALL, 158)
    assert target.alongside(path).slots.tolist() == target.footage.slots.tolist()


def test_a_tracks_float32_start_is_the_rows():
    track = Track(np.zeros((22, 4, 4)), np.eye(3), 24, float(np.float32(70.3)))
    assert track.picks(70.3, 22)[[0, -1]].tolist() == [0, 21]


def test_no_damaged_byte_of_an_npz_fails_more_than_its_row(tmp_path):
    np.savez_compressed(path := tmp_path / "cam.npz", c2w=[np.eye(4)] * 3, K=np.eye(3))
    data, refused = path.read_bytes(), 0
    for at, bits in itertools.product(range(len(data)), (0x01, 0x0C, 0x80)):
        path.write_bytes(data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :])
        try:
            assert np.array_equal(Track.read(path, 3, 24).c2w, [np.eye(4)] * 3)
        except BadRow:
            refused += 1
    assert refused > len(data)


def test_each_pose_has_its_own_intrinsics_moved_by_the_centre_cut(folder):
    write_clip(folder / "clip.mov", 22, rate=24, size=(192, 64))
    write_camera(folder / "cam.npz", 22, (0.5, 1.5, 0.6, 0.4), K_count=30)
    K = prepare(folder, {"camera": "cam.npz"})[2]["camera_K"]
    assert K.shape == (7, 3, 3) and np.allclose(K[-1], [[1 + 42 / 1024, 0, 0.7], [0, 1.5, 0.4], [0, 0, 1]])


def observing(*media, **fields):
    return {"observations": [{"media": name, **fields} for name in media]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"text": ""}, "has no text"),
        ({"text": " "}, "has no text"),
        ({"text": "a" * 100_001}, "has 100,001 characters"),
        ({"observations": '[{"media": "still.png", "boxes": [NaN]}]'}, "boxes: [nan] is not allowed"),
        (observing("still.png", degree=True), "it should be a number"),
        ({"known_mask": "junk.npz", "known_mask_label": 10**30}, "known_mask_label: 1000"),
        ({"start_frame": 18}, "the stretch has 21 of the 22 frames"),
        ({"observations": "depth.mp4"}, "observations: 'depth.mp4' is not allowed; it should be JSON"),
        ({"observations": [{"frames": "all"}]}, "observations.0.media: it is required"),
        (observing("still.png", frame=[0]), "observations.0.frame: unknown field; did you mean 'frames'?"),
        (observing("still.png", degree=0), "observations.0.degree: 0 is not allowed; it should be greater than 0"),
        (observing("still.png", frames="first"), 'it should be "all", a list'),
        (observing("still.png", frames=[-1]), 'it should be "all", a list'),
        (observing("still.png", frames=[]), "frames is [], but it must have a number below 12"),
        (observing("still.png", frames=[12]), "observation 0 ('still.png'): frames is [12]"),
        (observing("twelve.mov", frames="all"), "it has 12 of the 13 frames"),
        (observing("twelve.mov"), "observation 0 ('twelve.mov'): it has 12 of the 13 frames"),
        (observing("strip.mov"), "it is 320×64, and a free video must be within 4:1"),
        (observing("junk.npz"), "observation 0 ('junk.npz'): 'junk.npz'"),
        (observing(*["clip.mov"] * 4), "4 observations are videos, and the checkpoint takes at most 3"),
        (observing(*["still.png"] * 10, frames=[0]), "10 observations are images, and the checkpoint takes at most 9"),
        (observing(*["still.png"] * 13), "13 observations, and the checkpoint takes at most 12"),
        ({"camera": "junk.npz"}, "camera 'junk.npz': it is not a whole .npz file"),
        ({"camera": ["a.npz"]}, "camera: ['a.npz'] is not allowed"),
        ({"known_mask": "junk.npz"}, "is a label map; add `known_mask_label`"),
        ({"known_mask": "still.png", "known_mask_label": 1}, "is no label map"),
        ({"known_mask": "ones.png"}, "its brightest value is 1 of 255"),
        ({"known_mask": "still.png", "known_mask_clock": "video"}, "it should be 'clip' or 'window'"),
    ],
)
def test_a_bad_row_is_refused_with_its_value_and_remedy(folder, fields, words):
    with pytest.raises(BadRow, match=re.escape(words)):
        prepare(folder, fields)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: a.pop("K"), "it has no K, only c2w"),
        (lambda a: a.update(c2w=a["c2w"][:, :3]), "c2w is [39, 3, 4]"),
        (lambda a: a.update(c2w=np.array([None])), "c2w holds object"),
        (lambda a: a.update(fps=0), "fps is 0"),
        (lambda a: a.update(K=a["K"] * [[96], [64], [1]]), "a focal length is 72"),
        (lambda a: a.update(K=a["K"].T), "it may be transposed"),
        (lambda a: a["K"].put(1, 0.01), "a skew of 0.01"),
        (lambda a: a["c2w"].put(0, -1), "pose 0 is 2 from rigid"),
        (lambda a: a["c2w"].put(38 * 16, 1.0002), "pose 38 is 0.0004 from rigid"),
        (lambda a: a["c2w"].put(38 * 16, np.nan), "pose 38 has NaN"),
        (lambda a: a["c2w"].put(38 * 16 + 7, 20.5), "a pose lies 20.5 from the first"),
    ],
)
def test_a_camera_that_trainers_reject_is_refused(folder, change, words):
    write_camera(folder / "cam.npz", change=change)
    with pytest.raises(BadRow, match=re.escape(words)):
        prepare(folder, {"camera": "cam.npz"})


@pytest.mark.parametrize(
    ("labels", "words"), [(np.zeros((4, 4)), "arr_0 is [4, 4]"), (np.zeros((4, 4, 4), order="F"), "Fortran order")]
)
def test_a_label_map_of_another_layout_is_refused(folder, labels, words):
    np.savez(folder / "mask.npz", labels)
    with pytest.raises(BadRow, match=re.escape(words)):
        hidden(folder, known_mask="mask.npz", known_mask_label=0)
