"""The V-JEPA 2 encoder equals transformers' own class, for every option."""

import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from encoders import kernels
from encoders.vjepa2 import VJepa2
from encoders.vjepa2.geometry import choose_frames, crop_offset, resized_side, spread
from encoders.vjepa2.options import Options
from encoders.vjepa2.resize import CentralSquare
from latentmill.encoder import Staged
from latentmill.errors import BadRow
from latentmill.media import open_video
from latentmill.rows import Row
from tests.clips import write_clip
from tests.conftest import SHARED, needs_shared
from tests.project import counts
from tests.stock import MEAN, STD, TINY, error, stock_pixels, stock_tokens, write_checkpoint


def encode(model, paths, **options):
    encoder = VJepa2(Options(model=str(model), **{"layer": 1, "frames": 4, "tokens": "all"} | options))
    encoder.recipe()
    prepared = [encoder.prepare(Row({"target": "a"}), {"a": path}, ["features"]) for path in paths]
    batch = [Staged(["features"], {"pixels": torch.from_numpy(p.arrays["pixels"])}, p.notes) for p in prepared]
    return [parts["features"].tensors["features"] for parts in encoder.load(torch.device("cpu")).encode(batch)]


@pytest.mark.parametrize(
    ("options", "frames", "keep"),
    [
        ({}, [8, 9, 10, 11], lambda x: x),
        ({"layer": 0, "tokens": 5, "sampling": "center"}, [4, 5, 6, 7], lambda x: x[[0, 8, 16, 23, 31]]),
        ({"layer": 2, "tokens": "mean", "sampling": "uniform"}, [0, 4, 7, 11], lambda x: x.mean(0, keepdim=True)),
        ({"frames": 14, "short_clips": "repeat_last", "source_frames": 12}, [*range(12), 11, 11], lambda x: x),
        ({"frames": 1}, [11], lambda x: x),
    ],
)
def test_features_equal_the_stock_models(tiny, tmp_path, each_kernel, options, frames, keep):
    paths = [write_clip(tmp_path / "wide.mp4"), write_clip(tmp_path / "tall.mp4", size=(24, 70), tint=90)]
    for path, ours in zip(paths, encode(tiny, paths, **options), strict=True):
        assert error(ours, keep(stock_tokens(tiny, open_video(path).frames_at(frames), options.get("layer", 1)))) < 1e-5


def test_bfloat16_is_close_and_still_stored_as_float32(tiny, tmp_path, each_kernel):
    if kernels._onednn_is_faster() and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has bfloat16 only on the CPUs that it is chosen for")
    paths = [write_clip(tmp_path / "a.mp4")]
    [exact], [fast] = encode(tiny, paths), encode(tiny, paths, precision="bfloat16")
    assert fast.dtype == np.float32 and 1e-4 < error(fast, torch.from_numpy(exact)) < 0.05


def test_color_matrix_reaches_the_decoder(tiny, tmp_path):
    path = write_clip(tmp_path / "a.mp4", options={"x264-params": "colormatrix=bt709"})
    frames = open_video(path, color_matrix="bt601").frames_at(range(8, 12))
    assert error(encode(tiny, [path], color_matrix="bt601")[0], stock_tokens(tiny, frames, 1)) < 1e-5
    assert error(encode(tiny, [path])[0], stock_tokens(tiny, frames, 1)) > 1e-3


@pytest.mark.parametrize(
    "kind",
    [
        {"model_class": "VJEPA2ForVideoClassification"},
        {"max_shard_size": "40KB"},
        {"sizes": TINY | {"qkv_bias": False, "hidden_size": 44, "mlp_ratio": 48 / 11, "crop_size": 48}},
    ],
)
def test_other_checkpoints_work(tmp_path, kind):
    folder, path = write_checkpoint(tmp_path / "model", **kind), write_clip(tmp_path / "a.mp4")
    assert error(encode(folder, [path])[0], stock_tokens(folder, open_video(path).frames_at(range(8, 12)), 1)) < 1e-5


def test_a_run_stores_the_stock_features_of_the_rows_stretch_and_crop(project, tiny):
    project.list(
        {"id": "a", "target": project.clip("a.mp4").name, "start": 0.2, "end_frame": 9, "crop": [5, 60, 1, 40]}
    )
    project.options.update(sampling="center", tokens="all")
    project.run()
    sample, frames = project.open()["a"], open_video(project.folder / "a.mp4").frames_at([3, 4, 5, 6])
    assert sample.meta["frame_indices"] == [3, 4, 5, 6] and sample.meta["source"]["changes"] == ["trimmed", "cropped"]
    assert error(sample.tensors["features"], stock_tokens(tiny, frames[:, 1:40, 5:60], 1)) < 1e-5


def test_the_default_geometry_is_the_published_one():
    assert choose_frames(81, Options()) == list(range(17, 81))
    assert [resized_side(side, 480, 292) for side in (480, 832)] == [292, 506]
    assert [crop_offset(side, 256) for side in (292, 506, 257, 259)] == [18, 125, 0, 2]
    indices = spread(8192, 1024).astype("<i8").tobytes()
    assert hashlib.sha256(indices).hexdigest() == "a77ee1f9d20cba6b2f2a9a971c3d36610ca7f8aa2a55c616192582665be69d10"
    with pytest.raises(BadRow, match="has 80 frames, but source_frames is 81"):
        choose_frames(80, Options(source_frames=81))


@given(st.integers(1, 300), st.integers(1, 70), st.sampled_from(["last", "center", "uniform"]))
def test_chosen_frames_are_in_order_and_repeat_only_in_a_short_clip(length, frames, sampling):
    chosen = choose_frames(length, Options(frames=frames, sampling=sampling, short_clips="repeat_last"))
    assert len(chosen) == frames and chosen == sorted(chosen) and 0 <= chosen[0] <= chosen[-1] < length
    assert len(set(chosen)) == min(length, frames)


@given(st.integers(1, 200), st.integers(1, 200))
def test_resizing_equals_torchs(height, width):
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    ours = (CentralSquare(height, width, 45, 40)(frame) / 255 - MEAN) / STD
    assert error(ours.transpose(2, 0, 1), stock_pixels(frame[None], 45, 40)[0]) < 1e-4


@needs_shared
@pytest.mark.slow
def test_the_real_weights_match_the_golden_features(project):
    project.config["encoders"]["enc"] = {"type": "vjepa2"}
    project.list({"id": "bunny", "target": str(SHARED / "media/footage/bunny_81f_832x480.mp4")})
    assert project.run() == counts(encoded=1)
    sample = project.open()["bunny"]
    assert sample.meta["frame_indices"] == list(range(17, 81))
    assert (
        error(sample.tensors["features"][::16], load_file(SHARED / "golden/vjepa2_bunny.safetensors")["features"])
        < 1e-4
    )
