"""`probe`, and `init` on each kind of list."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from latentmill.config import load_config
from orchestration.cli import main
from tests.clips import numbered_frame
from tests.project import registry
from tests.test_archives import pack


def test_probe_tells_what_the_decoder_sees_in_a_file_or_a_member(project):
    path = project.clip("a.mp4", setup=lambda stream: stream.set_display_rotation(90))
    pack(project.folder / "a.tgz", {"x/a.mp4": path.read_bytes()})
    for name in (str(path), f"{project.folder}/a.tgz::x/a.mp4"):
        [facts] = project.json("probe", name)
        assert (
            facts.items() >= {"width": 48, "height": 64, "frames": 12, "fps": 10, "rotation": 90, "hdr": None}.items()
        )
    said = project.cli("probe", str(path), "--sheet", str(project.folder / "a.png")).stdout
    assert "48×64, 12 frames, 1.20 s at 10 fps" in said and "turned 90°" in said
    first = np.asarray(Image.open(project.folder / "a.png").crop((8, 32, 200, 288)).resize((48, 64)), int)
    assert np.abs(first - np.rot90(numbered_frame(0, tint=23))).mean() < 6


def test_probe_draws_what_the_encoder_gets_of_a_row_and_stores_nothing(project):
    project.list("a", {"id": "007", "target": "a.mp4", "start": 0.3, "end_frame": 9, "crop": [32, 64, 24, 48]})
    [facts] = project.json("probe", "walks/enc", "--id", "007", "--sheet", str(project.folder / "a.png"))
    assert (facts["start_frame"], facts["end_frame"], facts["inputs"]["pixels"][:2]) == (3, 9, [4, 3])
    sheet = np.asarray(Image.open(project.folder / "a.png"), int)
    assert (sheet[:224] == (255, 255, 0)).all(2).any()
    assert np.abs(sheet[-200:-100, 50:200] - (40, 60, 220)).mean() < 6  # the crop is the blue corner
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["walks", "--id", "short"], 1, "walks.jsonl line 2 (short): the clip has 2 of the 4 frames needed"),
        (["walks/enc", "--id", "gone"], 1, "there is no file 'gone.mp4'"),
        (["walks/enc", "--id", "b"], 2, "has no row 'b'; its ids look like"),
        (["walks/enc"], 2, "or SET/ENCODER with --id"),
        (["walks.jsonl"], 1, "cannot be decoded"),
        (["a.mp4", "--sheet", "a.mp4"], 2, "is not a .png file"),
        (["a.mp4", "--sheet", "nowhere/a.png"], 2, "cannot be written"),
    ],
)
def test_probe_says_what_is_wrong(project, monkeypatch, words, status, message):
    monkeypatch.chdir(project.folder)
    project.list("a", {"id": "short", "target": "a.mp4", "end_frame": 2}, {"id": "gone", "target": "gone.mp4"})
    result = project.cli("probe", *words)
    assert (result.exit_code, result.stdout) == (status, "") and message in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "a.csv",
        "a.json",
        "a.tar.gz",
        "*.csv",
        "clips --annotations a.csv",
        "lists/odd.csv --column target=Clip --encoding cp1252 --media-root clips",
    ],
)
def test_init_works_on_each_kind_of_list(project, monkeypatch, words):
    monkeypatch.chdir(project.folder)
    pack(project.folder / "a.tar.gz", {"a.mp4": project.clip("clips/a.mp4").read_bytes()})
    (project.folder / "a.csv").write_text("video\nclips/a.mp4\n")
    (project.folder / "a.json").write_text('[{"video": "clips/a.mp4"}]')
    (project.folder / "lists").mkdir()
    (project.folder / "lists/odd.csv").write_text("Clip;Légende\na.mp4;é\n", "cp1252")
    assert json.loads(CliRunner().invoke(main, ["init", *words.split(), "--json"]).stdout)["rows"] == 1
    [asset] = load_config(project.folder / "latentmill.yaml", registry()).assets
    project.set.update(
        asset.settings.model_dump(mode="json", exclude_defaults=True, exclude={"encoders", "retry_after"})
    )
    assert project.json("plan")[0]["to_encode"] == 1


@pytest.mark.parametrize(("name", "saved"), [("a.csv", "Clip\na.mp4\n"), ("a.jsonl", '{"Clip": "a.mp4"}\n')])
def test_init_names_the_option_that_a_list_needs(tmp_path, monkeypatch, name, saved):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(saved)
    result = CliRunner().invoke(main, ["init", name])
    assert result.exit_code == 2 and "--column target=NAME" in result.stderr
    assert not (tmp_path / "latentmill.yaml").exists()
