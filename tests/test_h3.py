"""The H3 encoder equals diffusers' plain blocks, and an edit runs only the model that it concerns."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from encoders.minimax_h3 import MiniMaxH3
from encoders.minimax_h3.local import local_copy
from latentmill.devices import Devices
from latentmill.encoder import Staged
from latentmill.errors import MachineFault
from latentmill.rows import Row
from tests import stock_h3 as stock
from tests.clips import write_lossless
from tests.conftest import ROOT
from tests.make_tiny_h3 import write_pipeline
from tests.project import LATENTMILL, counts
from tests.stock import error
from tests.test_h3_rules import write_camera

pytestmark = pytest.mark.usefixtures("warm_workers")
plain = cache(stock.load)
ROW = {"id": "a", "target": "a.mov", "text": "a dog"}


def noise(project, name, frames, height=64, width=96, rate=24):
    pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (frames, height, width, 3), np.uint8)
    if frames > 1:
        return write_lossless(project.folder / name, pixels, rate) and pixels
    Image.fromarray(pixels[0]).save(project.folder / name)
    return pixels[0]


def assert_equal(ours, theirs):
    """A shorter chunk can round a sum otherwise, which moves a few latents to the next bfloat16."""
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape), name
        assert error(ours[name].float(), tensor.float()) <= (5e-4 if "latents" in name else 0), name


@pytest.fixture
def work(monkeypatch):
    """The parts that each row has had made on the device."""
    seen, encode = [], Devices.encode
    monkeypatch.setattr(
        Devices, "encode", lambda self, parcel, on: seen.append(parcel.unwrap()[0]) or encode(self, parcel, on)
    )
    return seen


def test_every_kind_of_row_equals_the_plain_blocks(h3, tiny_h3):
    a, tall = noise(h3, "a.mov", 60, rate=30), noise(h3, "tall.mov", 130, 96, 64)
    depth, short, shorter = noise(h3, "depth.mov", 50), noise(h3, "19.mov", 19), noise(h3, "13.mov", 13)
    first, strip, square = (
        noise(h3, "first.png", 1),
        noise(h3, "strip.png", 1, 20, 90),
        noise(h3, "free.mov", 30, 64, 64, 16),
    )
    aligned = [{"media": "depth.mov", "frames": "all"}, {"media": "19.mov", "frames": [*range(5, 12)], "degree": 0.5}]
    aligned += [{"media": "first.png", "frames": [3], "boxes": [[0, 0, 1, 1]]}, {"media": "13.mov", "frames": "all"}]
    free = [{"media": "strip.png"}, {"media": "free.mov", "frames": None}, {"media": "a.mov", "frames": "all"}]
    h3.options["num_frames"] = 124
    h3.list(
        ROW | {"id": "plain", "target": "tall.mov", "text": "a dog 狗"},
        ROW | {"id": "aligned", "observations": aligned},
        ROW | {"id": "free", "observations": free, "text": "a <|video_pad|> b"},
    )
    assert h3.planned_run() == counts(encoded=3)

    dataset, target = h3.open(), stock.video(a, 30)
    assert_equal(dataset["plain"].tensors, stock.stock_tensors(plain(tiny_h3), "a dog 狗", stock.video(tall), [], 124))
    references = map(stock.video, (depth[:48], short, [first] * 13, shorter))
    theirs = stock.stock_tensors(plain(tiny_h3), "a dog", target, list(references), 124)
    assert_equal(dataset["aligned"].tensors, theirs | {"observation_2_latents": theirs["observation_2_latents"][:, :1]})
    references = [stock.image(strip[:, 5:85]), stock.video(square, 16), target]
    theirs = stock.stock_tensors(plain(tiny_h3), "a <|video_pad|> b", target, references, 124)
    assert_equal(dataset["free"].tensors, theirs)
    assert dataset["free"].tensors["text_token_tags"][-len("a <|video_pad|> b") :].all()
    with safe_open(dataset["aligned"].path, "pt") as file:
        assert json.loads(file.metadata()["omni"]) == dataset["aligned"].meta
    assert [each["frames"] for each in dataset["aligned"].meta["observations"]] == [
        [*range(12)],
        [*range(5, 12)],
        [3],
        [0, 1],
    ]


def test_a_cropped_and_resized_row_has_pillows_pixels_and_the_blocks_tensors_of_them(h3, tiny_h3):
    """In two steps, since one level in one pixel moves every rounding of a bfloat16 prompt."""
    a, depth = noise(h3, "a.mov", 22, 120, 200), noise(h3, "depth.mov", 22, 60, 100)
    row = ROW | {"crop": [20, 180, 10, 100], "observations": [{"media": "depth.mov", "frames": "all"}]}
    h3.list(row), h3.mill()
    encoder, files = h3.load().encoders["enc"].encoder, {name: h3.folder / name for name in ("a.mov", "depth.mov")}
    pixels = list(encoder.prepare(Row(row), files, ["target", "observation_0"]).arrays.values())
    for ours, cut in zip(pixels, (a[:, 10:100, 32:167], depth[:, 5:50, 16:84]), strict=True):
        off = np.abs(ours.astype(int) - stock.on_canvas(cut, (64, 96)))
        assert off.max() <= 1 and off.mean() < 0.002
    target, seen = map(stock.video, pixels)
    assert_equal(h3.open()["a"].tensors, stock.stock_tensors(plain(tiny_h3), "a dog", target, [seen]))


def test_an_edit_runs_only_the_model_that_it_concerns(h3, work):
    def run(**edit):
        work.clear(), row.update(edit), h3.list(row)
        assert h3.planned_run()["failed"] == 0
        return [name for parts in work for name in parts]

    noise(h3, "a.mov", 30), noise(h3, "b.mov", 30), noise(h3, "c.png", 1), write_camera(h3.folder / "cam.npz", 30)
    shutil.copy(h3.folder / "a.mov", h3.folder / "same.mov")
    row, b, c = dict(ROW), {"media": "b.mov", "frames": "all"}, {"media": "c.png", "frames": [0]}
    assert run(observations=[b | {"media": "same.mov"}, b, c]) == ["target", "observation_1", "observation_2", "prompt"]
    before = h3.open()["a"].tensors
    assert run(observations=[c, b, b | {"media": "a.mov"}]) == run(text="a cat") == ["prompt"]
    (h3.folder / "a.mov").rename(h3.folder / "moved.mov")
    observations = [c | {"frames": [2], "degree": 0.5}, b, b | {"media": "same.mov"}]
    assert run(target="moved.mov", source=7, observations=observations, camera="cam.npz", known_mask="c.png") == []
    after = h3.open()["a"]
    for old, new in ("target", "observation_2"), ("observation_2", "observation_0"), ("observation_1", "observation_1"):
        assert torch.equal(before[f"{old}_latents"], after.tensors[f"{new}_latents"])
    assert (after.meta["target"], after.meta["source"], after.meta["text"]) == ("moved.mov", "7", "a cat")
    assert after.meta["observations"][0] == {"frames": [2], "degree": 0.5, "boxes": None}
    assert [after.tensors[name].dtype for name in ("known_degrees", "camera_K")] == [torch.float16, torch.float32]
    assert run(start=0.1) == ["target", "observation_0", "observation_1", "prompt"]


def test_a_new_caption_opens_no_file(tiny_h3):
    encoder, old, new = MiniMaxH3(MiniMaxH3.Options(model=str(tiny_h3))), Row(ROW), Row(ROW | {"text": "a cat" * 4000})
    changed = [name for name, part in encoder.parts(new).items() if part != encoder.parts(old)[name]]
    prepared = encoder.prepare(new, {}, changed)
    assert (changed, prepared.arrays, len(prepared.notes.text)) == (["prompt", "header"], {}, 20_000)
    assert len(prepared.finished["header"].meta["text"]) == 16_000


def test_a_row_whose_media_are_gone_can_change_what_needs_no_model(h3):
    noise(h3, "a.mov", 22)
    h3.list(ROW)
    assert h3.mill() == counts(encoded=1)
    (h3.folder / "a.mov").unlink()
    h3.list(ROW | {"source": "elsewhere"})
    for [result] in h3.json("plan"), h3.json("run"):
        assert (result["reused"], result["media_gone"]) == (1, 1)
    assert h3.open()["a"].meta["source"] == "elsewhere"


def test_csv_and_parquet_give_the_same_member_as_json(h3):
    noise(h3, "a.mov", 22), noise(h3, "c.png", 1)
    observations = [{"media": "c.png", "frames": [0], "degree": 0.5}, {"media": "c.png"}]
    h3.list(row := ROW | {"observations": observations, "known_mask": "c.png", "known_mask_marks_the_region": True})
    assert h3.mill() == counts(encoded=1)
    path = h3.open()["a"].path
    pd.DataFrame([row]).to_parquet(h3.folder / "a.parquet")
    sheet = pd.DataFrame([row | {"observations": json.dumps(observations)}])
    sheet.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(h3.folder / "a.csv", index=False)
    for h3.set["samples"] in "a.parquet", "a.csv":
        assert h3.mill() == counts(reused=1) and h3.open()["a"].path == path


def shard(folder, stem, file_of):
    tensors = load_file(folder / f"{stem}.safetensors")
    (folder / f"{stem}.safetensors").unlink()
    files = {name: file_of(name) for name in tensors}
    (folder / f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()) - {"absent"}:
        save_file({name: tensors[name] for name in tensors if files[name] == file}, folder / file)


def test_what_is_not_used_need_not_be_there_and_where_it_runs_changes_nothing(h3, tiny_h3):
    a = noise(h3, "a.mov", 22)
    h3.list(ROW | {"observations": [{"media": "a.mov"}]})
    folder = shutil.copytree(tiny_h3, h3.folder / "model", ignore=shutil.ignore_patterns("audio_vae"))
    unused = ("lm_head", "layers.50.", "layers.51.", "language_model.norm", "decoder", "post_quant")
    for part, stem in ("text_encoder", "model"), ("vae", "diffusion_pytorch_model"):
        shard(
            folder / part,
            stem,
            lambda name: "absent" if any(x in name for x in unused) else f"{len(name) % 2}.safetensors",
        )
    h3.options["model"] = "model"
    contract = h3.load().encoders["enc"].contract()
    h3.options.update(cpu_offload=True, local_weights="fast")
    assert h3.mill() == counts(encoded=1) and h3.open().contract == contract
    assert_equal(h3.open()["a"].tensors, stock.stock_tensors(plain(tiny_h3), "a dog", stock.video(a), [stock.video(a)]))
    [copy] = (h3.folder / "fast").glob("*/")
    assert {str(path.relative_to(copy)) for path in copy.rglob("*.*")} == contract.weights.keys()


def test_weights_are_copied_once_or_if_damaged_and_a_failed_copy_is_a_warning(tiny_h3, tmp_path, capsys):
    weights = MiniMaxH3(MiniMaxH3.Options(model=str(tiny_h3))).recipe().weights
    assert local_copy(tiny_h3, weights, tmp_path) == local_copy(Path("/absent"), weights, tmp_path) != tiny_h3
    damaged = local_copy(tiny_h3, weights, tmp_path) / weights[-1].name
    damaged.write_bytes(bytes(damaged.stat().st_size))
    assert local_copy(tiny_h3, weights, tmp_path) and damaged.read_bytes() == (tiny_h3 / weights[-1].name).read_bytes()
    (tmp_path / "file").touch()
    assert local_copy(tiny_h3, weights, tmp_path / "file") == tiny_h3 and "cannot be copied" in capsys.readouterr().err


def test_weights_that_change_before_they_are_needed_stop_the_run(tiny_h3, tmp_path):
    folder = shutil.copytree(tiny_h3, tmp_path / "model")
    model = MiniMaxH3(MiniMaxH3.Options(model=str(folder))).load(torch.device("cpu"))
    (config := folder / "vae/config.json").write_text(config.read_text().replace("0.5", "0.6"))
    with pytest.raises(MachineFault, match=r"vae/config\.json .* changed during the run"):
        model.encode([Staged(["target"], {}, None)])


def test_a_hub_cache_that_was_filled_whole_needs_no_network(h3, tiny_h3, monkeypatch):
    cache = h3.folder / "hub/models--someone--h3"
    folder = shutil.copytree(tiny_h3, cache / "snapshots" / ("a" * 40))
    shard(folder / "text_encoder", "model", lambda name: "one.safetensors")
    (cache / "refs").mkdir(), (cache / "refs/main").write_text("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache.parent)), monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    noise(h3, "a.mov", 22), h3.list(ROW), h3.options.update(model=str(folder))
    contract, h3.options["model"] = h3.load().encoders["enc"].contract().id, "someone/h3"
    assert json.loads(h3.command("plan", "--json").stdout)["contract"] == contract


def test_float16_is_close_and_a_contract_of_its_own(h3):
    noise(h3, "a.mov", 22), h3.list(ROW), h3.mill()
    exact = h3.open()["a"].tensors["target_latents"].float()
    h3.options["precision"] = "float16"
    assert h3.mill() == counts(encoded=1) and 0 < error(h3.open()["a"].tensors["target_latents"].float(), exact) < 5e-3


def without_a_tensor(folder):
    tensors = load_file(path := folder / "vae/diffusion_pytorch_model.safetensors")
    save_file({name: x.clone() for name, x in tensors.items() if name != "quant_conv.bias"}, path)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: shutil.rmtree(folder / "text_encoder"), "has no text_encoder/config.json"),
        (lambda folder: (folder / "tokenizer/tokenizer.json").unlink(), "has no tokenizer/tokenizer.json"),
        (lambda folder: (folder / "modular_model_index.json").write_text('{"_class_name": "Flux"}'), "is a Flux"),
        (without_a_tensor, "has no tensor 'quant_conv.bias'"),
    ],
)
def test_a_broken_checkpoint_stops_the_run(h3, tiny_h3, damage, words):
    noise(h3, "a.mov", 22), h3.list(ROW), damage(shutil.copytree(tiny_h3, h3.folder / "model"))
    h3.options["model"] = "model"
    result = h3.cli("run")
    assert result.exit_code == 2 and words in result.stderr and not h3.members()


@pytest.mark.parametrize("where", ["in place", "linked", "copied"])
def test_the_omni_index_names_each_current_member(h3, monkeypatch, where):
    def export():
        [done] = h3.json("export", "walks", "--format", "omni", *([] if where == "in place" else ["--to", str(to)]))
        lines = (Path(done["folder"]) / "index.00000.jsonl").read_text("utf-8").splitlines()
        return done["written"], Path(done["folder"]), list(map(json.loads, lines))

    def link(path, target, real=Path.hardlink_to):
        return real(path, target if to in target.parents else "/absent")

    noise(h3, "a.mov", 39, 96, 64)
    rows, to = (
        [ROW | {"id": "é", "source": "walks", "observations": [{"media": "a.mov"}]}, ROW, ROW | {"id": "b"}],
        h3.folder / "out",
    )
    h3.list(*rows), h3.mill()
    if where == "copied":
        monkeypatch.setattr(Path, "hardlink_to", link)
    written, folder, lines = export()
    assert (
        written and not export()[0] and folder == (Path(h3.open()["a"].path).parents[2] if where == "in place" else to)
    )
    assert [line["id"] for line in lines] == ["a", "b", "é"]
    member = folder / lines[2].pop("member")
    assert lines[2] == {"id": "é", "latent_frames": 12, "canvas": [96, 64], "source": "walks", "observations": 1}
    stored, inode = Path(h3.open()["é"].path), member.stat().st_ino
    assert member.read_bytes() == stored.read_bytes() and member.samefile(stored) == (where != "copied")

    h3.list(rows[0]), h3.mill()
    assert [line["id"] for line in export()[2]] == ["é"] and member.stat().st_ino == inode
    assert len(list(folder.rglob("*.safetensors"))) == (2 if where == "in place" else 1)
    h3.list(rows[0] | {"id": "cut"}), h3.mill(), stored.write_bytes(b"cut")
    result = h3.cli("export", "walks", "--format", "omni")
    assert result.exit_code == 1 and "the member of row 'cut' does not match" in result.stderr


@pytest.mark.slow
def test_the_released_canvas_equals_the_plain_blocks(h3):
    """28 tiles a chunk. The second row is resized, so its pixels may be one level from Pillow's."""
    write_pipeline(h3.folder / "model", full_canvas=True)
    a, b, still = noise(h3, "a.mov", 22, 768, 1344), noise(h3, "b.mov", 22, 108, 192), noise(h3, "c.png", 1, 768, 1344)
    h3.options["model"] = "model"
    h3.list(ROW | {"observations": [{"media": "c.png", "frames": [0]}]}, ROW | {"id": "b", "target": "b.mov"})
    assert h3.run() == counts(encoded=2)
    pipeline = stock.load(h3.folder / "model")
    theirs = stock.stock_tensors(pipeline, "a dog", stock.video(a), [stock.video([still] * 13)])
    assert_equal(h3.open()["a"].tensors, theirs | {"observation_0_latents": theirs["observation_0_latents"][:, :1]})
    theirs = stock.stock_tensors(pipeline, "a dog", stock.video(stock.on_canvas(b[:, :, 1:190], (768, 1344))))
    assert error(h3.open()["b"].tensors["target_latents"].float(), theirs["target_latents"].float()) < 0.01


@pytest.mark.slow
def test_tiles_in_compiled_batches_give_the_same_latents(tiny_h3):
    """As on a GPU."""
    from encoders.minimax_h3.vae import Vae

    frames = torch.randint(0, 256, (1, 256, 1024, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    files, latents = ["vae/diffusion_pytorch_model.safetensors"], []
    for tiles, compiled in (1, False), (4, True):
        with torch.no_grad():
            latents.append(Vae(tiny_h3, files, torch.device("cpu"), torch.float32, tiles, compiled)(frames, False))
    assert error(*latents) < 1e-4 and torch._dynamo.utils.counters["inductor"]


@pytest.mark.slow
def test_the_example_runs_and_exports(tiny_h3, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/h3.py", folder := tmp_path / "set", tiny_h3], check=True)
    said = subprocess.check_output([LATENTMILL, "run"], cwd=folder, text=True)
    assert "8 rows" in said and "0 failed" in said and "rows/h3/omni: wrote 8 rows" in said
    subprocess.run([LATENTMILL, "probe", "rows/h3", "--id", "inpaint", "--sheet", "a.png"], cwd=folder, check=True)
    assert (np.abs(np.asarray(Image.open(folder / "a.png"), int) - (147, 55, 222)) < 4).all(-1).any(), (
        "the sky under a hidden patch"
    )
