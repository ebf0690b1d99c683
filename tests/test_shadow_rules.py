"""SHADOW's rules on numbers: the golden cases, and the image processor's resizing."""

import hashlib
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from encoders.shadow import Shadow
from encoders.shadow.eye import unpack
from encoders.shadow.geometry import BUDGETS, choose_budget, choose_frames, token_grid, wanted_times
from encoders.shadow.model import sign_codes
from encoders.shadow.options import Options
from encoders.shadow.repeats import Repeats
from encoders.shadow.resize import resize
from encoders.shadow.table import Table
from latentmill.rows import Row

GOLDEN = json.loads((Path(__file__).parent / "golden/shadow.json").read_text())["cases"]


def cases(section):
    return pytest.mark.parametrize(("case", "expected"), [(c["input"], c["expected"]) for c in GOLDEN[section]])


@cases("budget")
def test_budgets(case, expected):
    if expected.get("refused"):
        with pytest.raises(ValidationError, match="max_budget"):
            Options(eye="base", table="random", max_budget=case["cap"])
    else:
        assert choose_budget(case["w"], case["h"], case["cap"]) == expected["budget"]


@cases("int8_weight")
def test_int8_weights(case, expected):
    r, c, g = torch.arange(case["n"])[:, None], torch.arange(case["k"]), torch.arange(case["k"] // 256)
    weight = unpack(((case["a"] * r + case["b"] * c + c * c) % 255 - 127).to(torch.int8), (1 + r + 2 * g) / 1024)
    assert [[row, column, weight[row, column].item()] for row, column, _ in expected["values"]] == expected["values"]
    assert weight.double().sum(1).tolist() == expected["row_sums"]
    signs = unpack((c % 256 == 0).to(torch.int8)[None], torch.ones(1, len(g)))  # the transform of 1, 0, 0, … is flat
    assert np.packbits(signs.numpy() > 0).tobytes().hex() == expected["all_signs_hex"]


@cases("sign_codes")
def test_sign_codes(case, expected):
    assert sign_codes(*(torch.tensor(case[name]).float() for name in ("v", "mu", "W"))).tolist() == expected["bytes"]


@cases("wanted_times")
def test_wanted_times(case, expected):
    assert wanted_times(case["duration"], case["cap"]).tolist() == pytest.approx(expected["times"], abs=1e-9)


@cases("drop_repeats")
def test_repeats(case, expected):
    repeats, shape = Repeats(case["same"]), (case["height"], case["width"], 3)
    pairs = zip(case["greys"], case["times"], strict=True)
    kept = [(grey, time) for grey, time in pairs if repeats.keeps(np.full(shape, grey, np.uint8))]
    assert kept == list(zip(expected["greys"], expected["times"], strict=True))


@cases("decoded_frames")
@pytest.mark.parametrize(("name", "codec", "pixels"), [("a.mkv", "ffv1", "bgr0"), ("a.mov", "png", "rgb24")])
def test_decoded_frames(gemma, tmp_path, case, expected, name, codec, pixels):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, rate=Fraction(case["fps"]), width=32, height=32, pix_fmt=pixels)
        for number in range(case["frames"]):
            frame = np.full((32, 32, 3), number * case["grey_step"] % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    encoder = Shadow(Options(model=str(gemma), eye="base", table="random", max_frames=case["cap"]))
    prepared = encoder.prepare(Row({"target": "a"}), {"a": tmp_path / name}, ["codes"])
    assert prepared.notes[1] | {"greys": [frame.mean() for frame in prepared.arrays["frames"]]} == expected


@given(
    st.integers(1, 3000), st.sampled_from(["24", "30000/1001", "25", "1/3"]), st.integers(0, 999), st.integers(1, 64)
)
def test_frames_are_those_that_exact_fractions_give_wherever_the_stretch_starts(length, rate, first, cap):
    rate = Fraction(rate)
    count = min(cap, max(1, int(length / rate)))
    exact = [min(length - 1, -(-length * (2 * i + 1) // (2 * count))) for i in range(count)]
    times = np.arange(first, first + length + 1) / float(rate)
    assert choose_frames(times[:-1] - times[0], times[-1] - times[0], cap) == exact


@given(st.integers(1, 8192), st.integers(1, 8192), st.sampled_from(BUDGETS))
@example(1280, 720, 140)
@example(8000, 3, 70)
def test_the_token_grid_is_the_image_processors(width, height, budget):
    from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size

    theirs = get_aspect_ratio_preserving_size(height, width, 16, budget * 9, 3)
    assert tuple(48 * side for side in token_grid(width, height, budget, 48)) == theirs


@given(*[st.integers(1, 400)] * 4, st.sampled_from([1, 255]))
@example(1080, 1920, 384, 720, 1)
@example(40, 8000, 48, 96, 255)
def test_resizing_equals_torchs_bit_for_bit(height, width, new_height, new_width, step):
    frame = np.random.default_rng(0).integers(0, 255 // step + 1, (height, width, 3), np.uint8) * np.uint8(step)
    pixels = torch.from_numpy(frame).permute(2, 0, 1)[None]
    theirs = F.interpolate(pixels, (new_height, new_width), mode="bicubic", antialias=True)[0].permute(1, 2, 0)
    assert np.array_equal(resize(frame, new_height, new_width), theirs.numpy())


def test_the_random_table_is_orthogonal_and_never_changes():
    table = Table.of("random")
    assert np.array_equal(table.W.astype(np.float64) @ table.W.T, np.eye(512)) and not table.pic_mu.any()
    assert hashlib.sha256((table.W + 0).astype("<f4").tobytes()).hexdigest()[:16] == "4f446396bf8c608e"
