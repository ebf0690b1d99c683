"""The SHADOW encoder equals sentence-transformers, and refuses a wrong eye or table before any row."""

import json
import shutil
import subprocess

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file

from encoders.shadow import Shadow, model
from encoders.shadow.options import Options
from encoders.shadow.table import Table
from latentmill.config import load_config
from latentmill.encoder import Staged
from latentmill.errors import BadRow, UsageError
from latentmill.media import open_video
from latentmill.member import Member
from latentmill.rows import Row
from tests import stock_shadow as stock
from tests.clips import numbered_frame, numbers, write_clip
from tests.conftest import SHARED, needs_shared
from tests.project import LATENTMILL, counts, registry
from tests.stock import error

pytestmark = pytest.mark.usefixtures("warm_workers")
CPU, RANDOM = torch.device("cpu"), vars(Table.of("random"))
UP = "vision_tower.encoder.layers.0.mlp.up_proj.linear"


def shadow(folder, **options):
    return Shadow(Options(model=str(folder), **{"eye": "base", "table": "random"} | options))


def prepare(encoder, path, **fields):
    return encoder.prepare(Row({"target": "a", **fields}), {"a": path}, ["codes"])


def encode(encoder, paths):
    prepared = [prepare(encoder, path) for path in paths]
    batch = [Staged(["codes"], {"frames": torch.from_numpy(p.arrays["frames"])}, p.notes) for p in prepared]
    return [parts["codes"] for parts in encoder.load(CPU).encode(batch)]


@pytest.mark.parametrize(("size", "budget"), [((64, 48), 70), ((360, 640), 140), ((2000, 6), 70), ((1920, 300), 280)])
def test_tokens_equal_the_stock_models(gemma, tmp_path, each_kernel, size, budget):
    encoder, path = shadow(gemma, max_budget=300), write_clip(tmp_path / "a.mp4", 2, rate=1, size=size)
    prepared = prepare(encoder, path, start_frame=1)
    assert prepared.notes[0] == [budget, *size]
    with torch.inference_mode():
        [ours] = encoder.tower(CPU)(torch.from_numpy(prepared.arrays["frames"]))
    [theirs] = stock.stock_tokens(stock.cached(gemma), open_video(path).frames_at([1]), budget)
    assert error(F.normalize(ours), theirs) < 1e-5


def test_videos_of_several_sizes_share_passes_and_get_their_own_codes(gemma, tmp_path, monkeypatch):
    monkeypatch.setitem(model._PIXELS, "cpu", 500_000)  # four frames, so passes end inside videos
    kinds = [(3, (64, 48)), (2, (48, 64)), (1, (128, 96)), (5, (64, 48))]
    paths = [write_clip(tmp_path / f"{n}.mp4", n, rate=1, size=size, tint=40 * n) for n, size in kinds]
    for path, part in zip(paths, encode(shadow(gemma, repeat_threshold=0), paths), strict=True):
        video = open_video(path)
        frames = video.frames_at([*range(1, len(video)), len(video) - 1])
        theirs = stock.stock_codes(stock.stock_tokens(stock.cached(gemma), frames, 70), **RANDOM)
        assert stock.differing(part.tensors["codes"], theirs) < 1e-4
        assert part.tensors["images"].tolist() == [
            [63 * n, 63, 70, video.width, video.height] for n in range(len(video))
        ]


def test_a_run_stores_the_codes_of_the_rows_stretch_and_crop_through_the_eye_and_table(codes, gemma):
    meant, table = stock.write_eye(codes.folder / "eye.safetensors", gemma), stock.write_table(codes.folder / "t.npz")
    codes.options.update(eye="eye.safetensors", table="t.npz")
    Image.fromarray(numbered_frame(5)).save(codes.folder / "still.png")
    stretch = {"start": 1.3, "end_frame": 47, "crop": [4, 60, 2, 40]}
    codes.list({"id": "a", "target": codes.clip("a.mp4", 60).name, **stretch}, {"id": "b", "target": "still.png"})
    assert codes.planned_run() == counts(encoded=2)

    module = stock.load(gemma)
    assert not module.auto_model.load_state_dict(meant, strict=False).unexpected_keys
    video, still = codes.open()
    frames = open_video(codes.folder / "a.mp4").frames_at([19, 30, 42])[:, 2:40, 4:60]
    for sample, pictures in (video, frames), (still, [numbered_frame(5)]):
        theirs = stock.stock_codes(stock.stock_tokens(module, pictures, 70), **table)
        assert stock.differing(sample.tensors["codes"], theirs) < 1e-4
    assert video.meta == {"times": [0.6, 1.7, 2.9], "duration": 3.4} and still.meta["times"] == [0]
    assert video.tensors["images"].tolist() == [[first, 60, 70, 56, 38] for first in (0, 60, 120)]
    assert (video.tensors["codes"].dtype, video.tensors["images"].dtype) == (torch.uint8, torch.int64)


def test_a_variable_rate_gives_each_frame_its_own_time(gemma, tmp_path):
    path = write_clip(tmp_path / "a.mp4", times=[0, 100, 520, 3200, 3300, 3600, 4000])
    for threshold, shown, times in (4, [2, 3, 5], [0.52, 3.2, 3.6]), (0, [2, 3, 3, 5], [0.52, 3.2, 3.2, 3.6]):
        prepared = prepare(shadow(gemma, repeat_threshold=threshold), path, end_frame=6)
        assert (numbers(prepared.arrays["frames"]), prepared.notes[1]) == (shown, {"times": times, "duration": 4})


def test_a_long_video_is_not_decoded_whole(gemma, tmp_path):
    """Frames far from every wanted time are garbage, which fails any reader that decodes them."""
    path = write_clip(tmp_path / "a.mp4", 600, rate=1, options={"g": "10", "bf": "0", "sc_threshold": "0"})
    with av.open(path) as container:
        spoiled = [(p.pos, p.size) for p in container.demux() if p.size and p.pts * p.time_base % 150 // 10 == 3]
    with path.open("r+b") as file:
        for position, size in spoiled:
            file.seek(position + 5), file.write(b"\xff" * (size - 5))
    with pytest.raises(BadRow):
        open_video(path).frames_at(range(600))
    assert numbers(prepare(shadow(gemma, max_frames=4), path).arrays["frames"]) == [75, 225, 375 % 256, 525 % 256]


def test_int8_keeps_nearly_all_bits_even_without_instructions_for_it(codes):
    """AVX2 adds two products in 16 bits, which could overflow. oneDNN chooses once a process."""
    codes.list("a")
    assert codes.run() == counts(encoded=1)
    exact = codes.open()["a"].tensors["codes"]
    codes.options["precision"] = "int8"
    codes.save()
    subprocess.run(["env", "ONEDNN_MAX_CPU_ISA=AVX2", LATENTMILL, "work"], cwd=codes.folder, check=True)
    assert 0 < stock.differing(codes.open()["a"].tensors["codes"], exact) < 0.02


def test_int8_is_refused_on_a_gpu(gemma):
    with pytest.raises(UsageError, match="int8 is for a CPU, not cuda:0; choose `auto`"):
        shadow(gemma, precision="int8").load(torch.device("cuda:0"))


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_an_overflow_fails_the_row_although_codes_cannot_show_it(gemma, tmp_path, precision):
    save_file(
        {f"{UP}.weight": torch.eye(256) * 1e36, f"{UP.replace('up', 'gate')}.weight": torch.eye(256) * 1e36},
        tmp_path / "eye",
    )
    [part] = encode(shadow(gemma, eye=tmp_path / "eye", precision=precision), [write_clip(tmp_path / "a.mp4")])
    with pytest.raises(BadRow, match="NaN or infinity in 'codes'; try a higher `precision`"):
        Member.pack({"codes": part}, {"codes": "0"}, "meta")


def test_the_contract_follows_the_files_content_and_not_their_names(codes, gemma):
    def contract(**options):
        codes.options.update(options)
        return codes.load().encoders["enc"].contract()

    stock.write_eye(codes.folder / "eye", gemma), stock.write_table(codes.folder / "table.npz")
    shutil.copy(codes.folder / "eye", codes.folder / "base")
    plain, with_eye = contract(), contract(eye="eye")
    assert with_eye.differences(plain) == [f"eye: base → {with_eye.weights['eye'][:8]}"]
    assert contract(eye="./base") == contract(max_budget=200) == with_eye != contract(table="table.npz")


def refusal(project):
    project.list("a")
    result = project.cli("run")
    assert result.exit_code == 2 and not project.members()
    return result.stderr


@pytest.mark.parametrize(("name", "word"), [("eye", "`base`"), ("table", "`random`")])
def test_a_missing_eye_or_table_explains_the_choices(codes, name, word):
    codes.options[name] = "absent"
    assert f"there is no file {codes.folder / 'absent'} for `{name}`" in (message := refusal(codes)) and word in message
    (codes.folder / "absent").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "is not a whole" in refusal(codes)
    codes.options[name] = "s3://bucket/file"
    assert word in refusal(codes)
    codes.options[name] = "~nobody9/file"
    assert "there is no file" in refusal(codes)
    del codes.options[name]
    assert f"(encoders.enc.{name}): this setting is required" in (message := refusal(codes)) and word in message


INT8, SCALE = torch.zeros(256, 256, dtype=torch.int8), torch.ones(256, 1)


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({f"{UP}.wieght": torch.ones(256, 256)}, f"(the nearest is '{UP}.weight')"),
        ({"language_model.nothing.weight": torch.ones(1)}, "the model has no 'language_model.nothing.weight'"),
        ({f"{UP}.weight": torch.ones(1, 256)}, "of shape [1, 256], not [256, 256]"),
        ({f"{UP}.qweight": INT8, f"{UP}.qscale": torch.ones(256)}, "of shape [256], not [256, 1]"),
        ({f"{UP}.qweight": INT8}, "both its qweight and its qscale"),
        ({f"{UP}.qweight": INT8, f"{UP}.qscale": SCALE, f"{UP}.weight": INT8.float()}, "must have either"),
        ({f"{UP}.qweight": INT8.byte(), f"{UP}.qscale": SCALE}, "of type U8, not int8"),
        ({f"{UP}.weight": INT8}, "of type I8, not a float"),
        ({"vision_tower.encoder.layers.0.input_layernorm.qweight": INT8}, "has no runs of 256 columns"),
        ({}, "has no tensor of the vision tower"),
        ({f"{UP}.qweight": INT8, f"{UP}.qscale": SCALE / 0}, f"NaN or infinity in '{UP}.weight'"),
    ],
)
def test_a_wrong_eye_stops_the_run(codes, tensors, words):
    save_file(tensors, codes.folder / "eye")
    codes.options["eye"] = "eye"
    assert words in refusal(codes)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"W": np.eye(512), "mu": np.zeros(512)}, "has no pic_mu, only W, mu"),
        ({"W": np.eye(512, 256), "pic_mu": np.zeros(512)}, "has a W of shape [512, 256], not [512, 512]"),
        ({"W": np.eye(512), "pic_mu": np.full(512, np.nan)}, "has NaN or infinity in pic_mu"),
        ({"W": np.array([print]), "pic_mu": np.zeros(512)}, "is not a whole .npz file of numbers"),
    ],
)
def test_a_wrong_table_stops_the_run(codes, arrays, words):
    np.savez(codes.folder / "table.npz", **arrays)
    codes.options["table"] = "table.npz"
    assert words in refusal(codes)


def test_a_model_of_another_kind_stops_the_run(codes, gemma, tiny):
    codes.options["model"] = str(tiny)
    assert "is a vjepa2; set `model` to google/embeddinggemma-2" in refusal(codes)
    codes.options["model"] = str(folder := shutil.copytree(gemma, codes.folder / "model"))
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["standardize"] = True
    (folder / "config.json").write_text(json.dumps(config))
    assert "has standardize True, not False" in refusal(codes)


@needs_shared
@pytest.mark.slow
def test_the_real_weights_match_the_golden_tokens(codes):
    path, golden = SHARED / "media/footage/bigbuckbunny.mp4", load_file(SHARED / "golden/shadow_bunny.safetensors")
    del codes.options["model"]
    codes.list({"id": "bunny", "target": str(path)})
    assert codes.run() == counts(encoded=1)
    ours = codes.open()["bunny"].tensors["codes"][:120]
    assert stock.differing(ours, stock.stock_codes([golden["tokens"]], **RANDOM)) < 1e-4
    encoder, rough = (Shadow(Options(eye="base", table="random", precision=each)) for each in ("auto", "int8"))
    with torch.inference_mode():
        frames = torch.from_numpy(prepare(encoder, path).arrays["frames"][:1])
        [tokens], [in_int8] = encoder.tower(CPU)(frames), rough.tower(CPU)(frames)
    assert stock.differing(stock.stock_codes([F.normalize(in_int8)], **RANDOM), ours) < 0.02
    assert error(F.normalize(tokens), golden["tokens"]) < 1e-4


def test_init_leaves_the_eye_and_table_to_be_filled_in(project):
    project.list("a")
    words = [LATENTMILL, "init", "walks.jsonl", "--encoder", "shadow"]
    assert "Fill in `eye` there: give the path" in subprocess.check_output(words, cwd=project.folder, text=True)
    path = project.folder / "latentmill.yaml"
    path.write_text(path.read_text().replace("eye:", "eye: base").replace("table:", "table: t.npz"))
    options = load_config(path, registry()).encoders["shadow"].encoder.options
    assert (options.eye, options.table) == ("base", project.folder / "t.npz")
