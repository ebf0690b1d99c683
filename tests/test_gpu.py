"""The CUDA path. These need no Dagster, no install and no download: see benchmarks/gpu.sh."""

import json

import numpy as np
import pytest
import torch

from encoders.shadow.table import Table
from latentmill.media import open_video
from tests import stock_h3, stock_shadow
from tests.clips import write_lossless
from tests.project import counts
from tests.stock import TINY, error, stock_tokens, write_checkpoint
from tests.toy import diary, toy_rows, use_toy

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.05)])
def test_features_equal_the_stock_models_on_the_cpu(project, monkeypatch, precision, tolerance):
    """Wide enough for tensor cores, with the variable set that turns TF32 on. TF32 would miss by 1e-4 or more."""
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    model = write_checkpoint(project.folder / "model", sizes=TINY | {"hidden_size": 256, "num_attention_heads": 4})
    project.config["devices"] = "auto"
    project.options.update(model=str(model), tokens="all", precision=precision)
    project.list(*(f"clip{n}" for n in range(12)))
    assert project.mill() == counts(encoded=12)
    for sample in project.open():
        frames = open_video(project.folder / sample.row["target"]).frames_at(range(8, 12))
        assert error(sample.tensors["features"], stock_tokens(model, frames, 1)) < tolerance
    recorded = {json.loads(path.read_text())["device"] for path in project.store.rglob("environments/*")}
    assert torch.cuda.get_device_name(0) in recorded


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 3e-3)])
def test_codes_equal_the_stock_models_on_the_cpu(codes, gemma, monkeypatch, precision, tolerance):
    """Videos of several sizes and lengths, which share batches."""
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    codes.config["devices"] = "auto"
    module = stock_shadow.load(gemma)
    module.auto_model.load_state_dict(stock_shadow.write_eye(codes.folder / "eye", gemma), strict=False)
    codes.options.update(eye="eye", precision=precision)
    for n in range(12):
        codes.clip(f"clip{n}.mp4", 10 + 10 * (n % 4), size=[(64, 48), (48, 64), (640, 360)][n % 3])
    codes.list(*(f"clip{n}" for n in range(12)))
    assert codes.mill() == counts(encoded=12)
    for sample in codes.open():
        video = open_video(codes.folder / sample.row["target"])
        frames = video.frames_at(range(5, len(video), 10))
        tokens = stock_shadow.stock_tokens(module, frames, 140 if video.width == 640 else 70)
        theirs = stock_shadow.stock_codes(tokens, **vars(Table.of("random")))
        assert stock_shadow.differing(sample.tensors["codes"], theirs) < tolerance


@pytest.mark.parametrize("options", [{}, {"cpu_offload": True}, {"precision": "float16"}])
def test_h3_equals_the_plain_blocks_on_the_gpu(h3, tiny_h3, options):
    """TF32 convolutions, compiled and in batches, round otherwise than the blocks'. The free still has three tiles."""
    frames = np.random.default_rng(0).integers(0, 256, (39, 64, 96, 3), np.uint8)
    write_lossless(h3.folder / "a.mov", frames), write_lossless(h3.folder / "b.mov", frames[:1, :48])
    h3.config["devices"] = "auto"
    h3.options.update(options)
    h3.list({"target": "a.mov", "text": "a dog", "observations": [{"media": "b.mov"}, {"media": "a.mov"}]})
    assert h3.mill() == counts(encoded=1)
    references = [stock_h3.image(frames[0, :48]), stock_h3.video(frames)]
    for name, theirs in stock_h3.stock_tensors(
        stock_h3.load(tiny_h3, "cuda"), "a dog", references[1], references
    ).items():
        assert error(h3.open()[0].tensors[name].float(), theirs.float()) <= (5e-3 if "latents" in name else 0)


def test_each_row_reaches_the_device_whole_and_every_device_loads_once(project, monkeypatch):
    use_toy(project, monkeypatch, max_batch=4, seconds=0.3, ballast=50_000_000)
    project.config["devices"] = "auto"
    rows = 64 * torch.cuda.device_count()
    project.list(*toy_rows(project, rows))
    assert project.mill() == counts(encoded=rows)
    assert project.features() == {str(n): list(f"{n:08}".encode()) for n in range(rows)}
    assert project.open()["0"].meta["device"] == "cuda"
    assert max(len(line["ids"]) for line in diary(project, "encode")) == 4
    assert len(diary(project, "load")) == torch.cuda.device_count()
