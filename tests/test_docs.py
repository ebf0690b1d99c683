"""The examples of README.md and docs/, taken from the pages themselves."""

import json
import re
import shlex
import tarfile

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from safetensors.numpy import save_file

import latentmill
from latentmill.config import load_config
from orchestration.cli import main
from tests.clips import write_clip
from tests.conftest import ROOT
from tests.project import Project, registry

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCKS = [(page, *block) for page, path in PAGES.items() for block in FENCE.findall(path.read_text("utf-8"))]
# By page and a piece of the block.
NOT_RUN = {
    ("README", "make demo"): "it downloads weights; test_install.py runs it",
    ("reading", "pip install --no-deps"): "it needs a new environment; test_install.py runs it",
    ("encoders", "pip install ./examples/colours"): "it installs a package; test_cluster.py runs that",
    ("cluster", "docker build"): "it needs Docker",
    ("cluster", "docker compose up"): "it needs Docker",
    ("cluster", "--no-deps worker"): "it needs Docker and a second host",
    ("operating", "[Service]"): "it needs systemd",
    ("store", "<store>/<set>/format.json"): "it is a diagram",
}


def blocks(language, page=None):
    return [text for where, kind, text in BLOCKS if kind == language and page in (None, where)]


def commands(*texts):
    """The words of each `latentmill` line."""
    return [shlex.split(line, comments=True)[1:] for line in re.findall(r"^latentmill .*", "".join(texts), re.M)]


def run(*lines):
    for words in lines:
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)


def execute(page, **names):
    """A page's Python blocks in turn, and the names that they leave."""
    for text in blocks("python", page):
        exec(compile(text, f"<{page}.md>", "exec"), names)
    return names


def write_stand_in(folder):
    """A V-JEPA 2 that just fits the default options. `write_checkpoint` would add ten seconds of imports."""
    sizes = {"num_hidden_layers": 16, "hidden_size": 8, "num_attention_heads": 1, "patch_size": 1, "tubelet_size": 2}
    config = {"model_type": "vjepa2", "hidden_act": "gelu", "layer_norm_eps": 1e-6, "crop_size": 6, **sizes}
    config |= {"size": {"shortest_edge": 6}, "image_mean": [0] * 3, "image_std": [1] * 3}
    block = ["norm1", "norm2", "mlp.fc1", "mlp.fc2", *(f"attention.{x}" for x in ("query", "key", "value", "proj"))]
    shapes = {f"layer.{n}.{name}": [8] if "norm" in name else [8, 8] for n in range(16) for name in block}
    shapes["embeddings.patch_embeddings.proj"] = [8, 3, 2, 1, 1]
    weights = {f"encoder.{name}.weight": np.ones(shape, "f4") for name, shape in shapes.items()}
    folder.mkdir(parents=True)
    save_file(weights | {f"encoder.{name}.bias": np.zeros(8, "f4") for name in shapes}, folder / "model.safetensors")
    for name in ("config.json", "video_preprocessor_config.json"):
        (folder / name).write_text(json.dumps(config))


def test_every_block_is_tested_or_has_a_reason_not_to_be():
    others = [block for block in BLOCKS if block[1] not in ("python", "yaml", "json") and not commands(block[2])]
    reasons = [next((key for key in NOT_RUN if key[0] == page and key[1] in text), text) for page, _, text in others]
    assert len(reasons) == len(NOT_RUN) and set(reasons) == set(NOT_RUN)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_quick_start_makes_a_store_on_which_the_other_examples_run(tmp_path, monkeypatch, warm_workers):
    import dagster as dg

    monkeypatch.chdir(tmp_path)
    write_stand_in(tmp_path / "facebook/vjepa2-vitl-fpc64-256")  # a folder hides the hub's model of its name
    row = json.loads(re.search(r"\{.*\}", "".join(blocks("sh", "README")))[0])
    write_clip(tmp_path / row["target"], 81)
    (tmp_path / "walks.jsonl").write_text("".join(json.dumps(row | {"id": f"a{n}"}) + "\n" for n in range(10, 18)))
    run(*(words for words in commands(*blocks("sh", "README")) if words != ["ui"]))
    for page in ("media", "reading", "operating", "sampling"):
        run(*commands(*blocks("sh", page)))

    pages = [page for page in PAGES if blocks("python", page) and page != "shadow"]
    left = {page: execute(page, our_defs=dg.Definitions(), consumed=1) for page in pages}
    assert left["README"]["ds"]["a17"].tensors["features"].shape == (1024, 8)
    assert len(left["reading"]["samples"]) == 8 and left["reading"]["state"]["consumed"] == 1
    assert left["media"]["frames"].shape == (3, 48, 64, 3)
    assert len(left["sampling"]["clip"].frame_indices) == 16
    assert dg.AssetKey(["video", "walks", "vjepa2"]) in left["cluster"]["defs"].resolve_all_asset_keys()


@pytest.mark.slow
def test_the_shadow_page_leads_from_a_tar_to_each_frames_codes(tmp_path, monkeypatch, warm_workers):
    from tests.stock_shadow import write_eye, write_model, write_table

    monkeypatch.chdir(tmp_path)
    write_eye(tmp_path / "eye_int8.safetensors", write_model(tmp_path / "google/embeddinggemma-2"))
    write_table(tmp_path / "shadow_table_v1.npz")
    with tarfile.open("walks.tar", "w") as tar:
        tar.add(write_clip(tmp_path / "a17.mp4", 20), "a17.mp4")
    (tmp_path / "questions.jsonl").write_text('{"id": "a17"}\n')
    (tmp_path / "latentmill.yaml").write_text("".join(blocks("yaml", "shadow")))
    run(["run"], *commands(*blocks("sh", "shadow")))
    frames, [sample] = execute("shadow")["frames"], latentmill.open("store", "walks", "codes")
    assert [code.tolist() for frame in frames for code in frame] == sample.tensors["codes"].tolist()


@pytest.mark.parametrize("words", commands(*blocks("sh")), ids=" ".join)
def test_a_command_line_parses(words):
    assert main.commands[words[0]].make_context(words[0], words[1:]).args == []


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text.split("\n")[0])
def test_a_configuration_loads(text, tmp_path):
    """A block may show only some sections, or only some settings of a set."""
    if "sets" not in yaml.safe_load(text):
        text = "sets:\n  walks:\n    encoders: [vjepa2]\n" + re.sub(r"(?m)^(?=.)", "    ", text)
    for name, value in {"store": "store", "encoders": "{vjepa2: {type: vjepa2}}"}.items():
        text += "" if name in yaml.safe_load(text) else f"{name}: {value}\n"
    (tmp_path / "latentmill.yaml").write_text(text)
    assert {asset.set for asset in load_config(tmp_path / "latentmill.yaml", registry()).assets} == {"walks"}


@pytest.mark.parametrize("text", blocks("json"), ids=lambda text: text[:40])
def test_a_row_is_read_as_it_is_written(text, tmp_path):
    assert Project(tmp_path, None).rows(text.replace("\n ", " ")) == [json.loads(text)]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"
