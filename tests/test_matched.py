"""The export `matched-cache`."""

import hashlib
import json
import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
from safetensors import safe_open

from encoders.vjepa2.cache_file import CacheFile
from latentmill.manifest import Manifest
from tests.conftest import ROOT
from tests.test_archives import pack

pytestmark = pytest.mark.usefixtures("warm_workers")
GOLDEN = json.loads((ROOT / "tests/golden/feature_cache.json").read_text())
TINY = {
    "feature": {"output_shape": [8, 32], "layer_index": 1, "frame_indices": [8, 11], "expected_source_frame_count": 12},
    "decoder": {"backend_version": "13.1.0", "selection": "last_contiguous"},
}


def test_every_golden_case(tmp_path):
    def file(model_sha256, contracts, sample, tensor=None):
        return CacheFile(model_sha256, GOLDEN["data"]["contracts"][contracts], sample)

    for case in GOLDEN["cases"]["errors"]:
        with pytest.raises(ValueError, match="; "):
            file(**case["input"])
    for case in GOLDEN["cases"]["entries"]:
        made, t = file(**case["input"]), case["input"]["tensor"]
        r, c = np.indices(t["shape"])
        features = (((t["a"] * r + t["b"] * c) % t["m"] - t["m"] // 2) / 8).astype(np.float32)
        (path := tmp_path / "file").write_bytes(made.to_bytes(features))
        with safe_open(path, "np") as written:
            assert case["expected"] == {
                **{name: made.identity[name] for name in ("feature_contract_sha256", "decoder_contract_sha256")},
                "cache_key": made.key,
                "relative_path": made.name,
                "tensor_keys": list(written.keys()),
                "tensor_sha256": hashlib.sha256(written.get_tensor("features").tobytes()).hexdigest(),
                "header_metadata": written.metadata(),
            }
    assert json.loads((ROOT / "encoders/vjepa2/published.json").read_text()) == GOLDEN["data"]["contracts"]["default"]


def words(project, contract=TINY):
    (project.folder / "contract.json").write_text(json.dumps(contract))
    paths = ["--contract", str(project.folder / "contract.json"), "--to", str(project.folder / "cache")]
    return ["export", "walks/enc", "--format", "matched-cache", *paths]


def where(project, tiny, name, size, mtime):
    """As a trainer finds it."""
    model = hashlib.sha256((tiny / "model.safetensors").read_bytes()).hexdigest()
    sample = {"sample_id": name, "video_name": name, "video_size_bytes": size, "video_mtime_ns": mtime}
    return project.folder / "cache" / CacheFile(model, TINY, sample).name


def test_a_trainer_finds_each_row_that_it_would_decode_alike_and_the_others_are_listed(project, tiny):
    def turn(stream):
        stream.set_display_rotation(90)

    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = 2

    for name in ("in/a", "in/b", "x/twin", "y/twin", "trim", "crop", "float"):
        project.clip(f"{name}.mp4")
    project.clip("long.mp4", 13), project.clip("turn.mp4", setup=turn), project.clip("wide.mp4", setup=stretch)
    pack(project.folder / "a.zip", dict.fromkeys(["c.mp4", "d.mp4"], project.clip("c.mp4").read_bytes()))
    stated = {"video_size_bytes": "5", "video_mtime_ns": 1700000000123456789}
    reasons = {"x/twin.mp4": "another row", "y/twin.mp4": "another row", "a.zip::d.mp4": "video_size_bytes is None"}
    reasons |= {"long.mp4": "13 frames", "turn.mp4": "turned", "wide.mp4": "stretched"}
    project.list(
        {"target": "in/a.mp4"},
        {"video_name": "in/b.mp4"},
        {"target": "a.zip::c.mp4", "video_name": "named", **stated},
        {"target": "trim.mp4", "start_frame": 1},
        {"target": "crop.mp4", "crop": [0, 40, 0, 40]},
        {"target": "float.mp4", "video_mtime_ns": 1.7e18},
        *({"target": target} for target in reasons),
    )
    reasons |= {"trim.mp4": "trimmed", "crop.mp4": "cropped", "float.mp4": "lost digits"}
    project.mill()
    [done] = project.json(*words(project))
    assert done["rows"] == 3 and done["left_out"].keys() == reasons.keys()
    assert all(reasons[id] in why for id, why in done["left_out"].items())

    a, b = ((info.st_size, info.st_mtime_ns) for info in (os.stat(project.folder / f"in/{n}.mp4") for n in "ab"))  # noqa: PTH116
    found = {"in/a.mp4": ("a.mp4", *a), "in/b.mp4": ("in/b.mp4", *b), "a.zip::c.mp4": ("named", 5, 1700000000123456789)}
    for id, sample in found.items():
        features = safetensors.numpy.load_file(where(project, tiny, *sample))["features"]
        assert features.tolist() == project.features()[id]
    assert len(list(project.folder.glob("cache/*/*/*"))) == 3
    assert "left out 'turn.mp4': the trainer would decode it differently" in project.cli(*words(project)).stdout


def test_it_only_adds_and_a_file_with_other_features_is_an_error(project):
    project.list("a"), project.mill()
    assert project.json(*words(project))[0]["written"] and not project.json(*words(project))[0]["written"]
    [path] = project.folder.glob("cache/*/*/*")
    path.write_bytes(changed := path.read_bytes()[:-1] + b"\1")
    project.list("a", "b"), project.mill()
    result = project.cli(*words(project))
    assert result.exit_code == 1 and f"{path} holds other features" in result.stderr and path.read_bytes() == changed
    assert len(list(project.folder.glob("cache/*/*/*"))) == 2

    path.unlink()
    project.set["exports"] = [{"encoder": "enc", "format": "matched-cache", "to": "cache", "contract": "contract.json"}]
    assert project.json("run")[1].items() >= {"rows": 2, "written": True, "left_out": {}}.items()


def test_an_id_in_two_shards_is_named_and_a_run_mends_it(project):
    project.list(*"abcd"), project.mill()
    first, second = sorted(project.store.rglob("manifests/*.parquet"))
    twice, manifest = Manifest.from_bytes(first.read_bytes()).table[:1], Manifest.from_bytes(second.read_bytes())
    second.write_bytes(replace(manifest, table=pa.concat_tables([manifest.table, twice])).to_bytes())
    result, place = project.cli(*words(project)), f"in shard 000-of-002 and again in 001-of-002 of {first.parents[1]}"
    assert result.exit_code == 1 and f"row '{twice['id'][0]}' is {place}; `latentmill run walks/enc`" in result.stderr
    project.mill()
    assert project.json(*words(project))[0]["rows"] == 4


def test_a_stray_copy_of_a_member_does_not_stop_an_export(project):
    project.list("a"), project.mill()
    [member] = project.members()
    (stray := member.parent.with_name("zz")).mkdir()
    (stray / member.name).write_bytes(member.read_bytes())
    assert project.json(*words(project))[0]["rows"] == 1


def test_a_contract_of_other_numbers_is_refused_by_name(project):
    project.list("a"), project.mill()
    for contract, message in [
        (TINY | {"feature": TINY["feature"] | {"layer_index": 2}}, "feature layer_index is 2 in it and 1 in the asset"),
        (TINY | {"decoder": {"selection": "uniform"}}, "decoder selection is 'uniform' in it"),
        (TINY | {"feature": TINY["feature"] | {"layer_index": 1.0}}, "layer_index is 1.0"),
        ({"feature": {}}, "holds no pair of contracts"),
    ]:
        result = project.cli(*words(project, contract))
        assert result.exit_code == 2 and message in result.stderr
    assert (
        "crop_size is 256 in it and 32 in the asset" in project.cli(*words(project), "--contract", "published").stderr
    )
    project.list({"target": "a.mp4", "start_frame": 1}), project.mill()
    assert "every row is left out, as 'a.mp4' is" in project.cli(*words(project)).stderr
    project.options["precision"] = "bfloat16"
    project.mill()
    assert "precision bfloat16" in project.cli(*words(project)).stderr and not list(project.folder.glob("cache/*/*"))


def test_the_published_decoder_takes_bt601_only(project):
    def tag(stream):
        stream.codec_context.colorspace = 1

    project.clip("hd.mp4", setup=tag), project.list("hd", "plain"), project.mill()
    contract = TINY | {"decoder": {"backend": "pyav", "backend_version": "13.1.0"}}
    assert not project.json(*words(project))[0]["left_out"]
    assert "BT.709" in project.json(*words(project, contract))[0]["left_out"]["hd"]
    project.options["color_matrix"] = "bt601"
    project.mill()
    assert not project.json(*words(project, contract))[0]["left_out"]
