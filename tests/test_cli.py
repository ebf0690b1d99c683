"""The commands, their settings, and what a mistake looks like."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from latentmill.config import load_config
from latentmill.errors import UsageError
from tests.project import LATENTMILL, Project, registry

CONFIG = """\
store: ./store
encoders:
  enc: {type: vjepa2}
sets:
  walks:
    samples: walks.jsonl
    encoders: [enc]
"""


@pytest.mark.slow
def test_init_run_status_from_a_folder_with_modules_named_like_ours(project):
    folder = project.folder
    project.clip("My clips (2)/a.mp4")
    (folder / "assets").mkdir()
    for name in ("assets/__init__.py", "encoders.py", "numpy.py"):
        (folder / name).write_text("raise SystemExit('hidden')")

    def command(*words):
        return subprocess.run([LATENTMILL, *words], cwd=folder, capture_output=True, text=True)

    assert "set My_clips_2, with 1 row" in command("init", "My clips (2)").stdout
    assert command("init", "My clips (2)").returncode == 2
    config = yaml.safe_load((folder / "latentmill.yaml").read_text())
    config["encoders"]["vjepa2"] = project.options
    (folder / "latentmill.yaml").write_text(yaml.safe_dump(config))
    assert command("status").stdout.splitlines()[1].split()[1:5] == ["not", "started", "-", "-"]
    assert "1 to encode" in command("plan").stdout and not (folder / "store").exists()
    assert json.loads(command("run", "--json").stdout)["encoded"] == 1
    assert command("status").stdout.splitlines()[1].split()[:6] == ["My_clips_2/vjepa2", "complete", "1", "1", "0", "0"]
    assert "enabled: false" in (folder / ".latentmill/dagster.yaml").read_text()

    project.clip("My clips (2)/b.mp4")
    plan = json.loads(command("plan", "--json").stdout)
    assert plan["reasons"] == {"new": 1} and plan["device_hours"] > 0 and plan["bytes"] > 8 * 32 * 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("samples:", "sample:", "line 6 (sets.walks.sample): unknown setting; did you mean 'samples'?"),
        ("vjepa2}", "vjepa2, layers: 3}", "line 3 (encoders.enc.layers): unknown setting; did you mean 'layer'?"),
        ("vjepa2}", "vjepa2, tokens: some}", "'some' is not allowed; it should be a number above 0, 'all' or 'mean'"),
        ("vjepa2}", "vjepa2, sampling: first}", "it should be 'last', 'center', 'uniform' or"),
        ("vjepa2}", "vjepa}", "there is no encoder type 'vjepa'; did you mean 'vjepa2'?"),
        ("type: vjepa2", "layer: 1", "line 3 (encoders.enc): add `type`"),
        ("[enc]", "[encc]", "line 7 (sets.walks.encoders): there is no encoder 'encc'; did you mean 'enc'?"),
        ("[enc]", "[enc]\n    shards: 10001", "line 8 (sets.walks.shards): '10001' is not allowed; it should be less"),
        ("[enc]", "[enc]\n    shards: 2\n    shards: 3", "line 9 (sets.walks.shards): this name is given twice"),
        ("[enc]", "[enc]\n    retry_after: 24", "a number and a unit"),
        ("[enc]", "[enc]\n    encoding: utf9", "must be a text encoding"),
        ("[enc]", "[enc", "is not valid YAML"),
        ("walks:", "../up:", "line 5 (sets.../up): '../up' is not allowed; a name is"),
        ("enc:", "samples:", "clashes with 'samples'"),
        ("store: ./store\n", "", "(store): this setting is required"),
        ("./store", "s3:/bucket/store", "it must be a local path or s3://bucket/key"),
        ("./store", "./store\nwatch: true", "line 2 (watch): this setting belongs to a set"),
        ("[enc]", "[enc]\n    hang_after: 1h", "move it to the top level"),
        ("[enc]", "[enc]\n    schedule: */5 * * * *", "put quotes around"),
        ("./store", "gs://bucket/store", "it must be a local path or s3://bucket/key"),
        (
            "[enc]",
            "[enc]\n    watch: maybe",
            "line 8 (sets.walks.watch): 'maybe' is not allowed; it must be true, false",
        ),
        ("[enc]", "[enc]\n    schedule: nightly", "it must be the five fields of cron"),
        ("walks.jsonl", "[walks.jsonl]", "it must be a local path"),
        ("./store", "./store\ndevices: [gpu0]", "it must be auto, cpu, or a list"),
        (CONFIG, "- a list", "it should be a mapping"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_place_and_remedy(tmp_path, old, new, message):
    (path := tmp_path / "latentmill.yaml").write_text(CONFIG.replace(old, new))
    with pytest.raises(UsageError) as refusal:
        load_config(path, registry())
    assert message in str(refusal.value)


def test_names_stay_text_and_paths_start_at_the_file(tmp_path):
    text = CONFIG.replace("walks:", "007: &base") + "  no: {<<: *base, shards: 3}\n"
    (path := tmp_path / "latentmill.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    config = load_config(path, registry())
    assert [(asset.set, asset.settings.shards) for asset in config.assets] == [("007", 8), ("no", 3)]
    assert (
        str(config.store) == f"{tmp_path}/store" and str(config.assets[1].settings.samples) == f"{tmp_path}/walks.jsonl"
    )


def cut_weights(project):
    project.options["model"] = str(shutil.copytree(project.options["model"], project.folder / "cut"))
    os.truncate(project.folder / "cut/model.safetensors", 9999)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda p: (p.folder / "walks.jsonl").unlink(), "walks.jsonl does not exist"),
        (lambda p: p.list(), "walks.jsonl has no rows"),
        (lambda p: p.set.update(samples="latentmill.yaml"), "is of no known kind"),
        (lambda p: p.set.update(samples="*.csv"), "nothing matches"),
        (lambda p: p.set.update(annotations="notes.csv"), "notes.csv cannot be read"),
        (lambda p: p.set.update(columns={"text": "Captoin"}), "names 'Captoin' as the text, but no record has it"),
        (lambda p: p.set.update(columns={"tagret": "Clip"}), "did you mean 'target'?"),
        (lambda p: p.options.update(model="./nowhere"), "nowhere does not exist"),
        (lambda p: p.options.update(model="."), "has no config.json"),
        (lambda p: p.options.update(layer=3), "layer is 3, but this model's layers are 0 to 2"),
        (lambda p: p.options.update(frames=3), "needs a multiple of 2"),
        (lambda p: p.options.update(tokens=33), "4 frames give 32"),
        (lambda p: p.config.update(devices=["cuda:99"]), "`devices` names cuda:99"),
        (lambda p: p.config.update(store="a.mp4"), "it must be a folder"),
        (lambda p: p.config.update(scratch={"path": "a.mp4"}), "a.mp4 cannot be used (File exists)"),
        (lambda p: p.config.update(scratch={"path": "a.mp4/x"}), "x cannot be used (Not a directory)"),
        (lambda p: p.options.update(source_frames=2), "source_frames allows only 2"),
        (cut_weights, "is not a whole safetensors file"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(project, mistake, words):
    project.list("a")
    mistake(project)
    result = project.cli("run", "--json")
    [message] = [line for line in result.stderr.splitlines() if not line.startswith(("Loading", "walks/enc: 0"))]
    assert (result.exit_code, result.stdout) == (2, "") and words in message
    assert "bad_row" not in project.cli("failures").stdout


def test_weights_that_cannot_be_had_are_one_message(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project.options["model"] = "nobody/nothing"
    project.list("a")
    result = project.command("run")
    assert result.returncode == 2 and result.stderr.count("\n") == 1
    assert "'nobody/nothing' cannot be had from the Hugging Face Hub" in result.stderr


@pytest.mark.parametrize("name", ["a%20b", "what?"])
def test_a_folder_that_dagsters_database_cannot_lie_in_is_named(tmp_path, tiny, name):
    (tmp_path / name).mkdir()
    result = Project(tmp_path / name, tiny).cli("run")
    assert result.exit_code == 2 and "set DAGSTER_HOME" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_unknown_target_gets_the_nearest_name(project):
    result = project.cli("status", "walk/enc")
    assert result.exit_code == 2 and "did you mean 'walks/enc'?" in result.stderr


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import latentmill; latentmill.open", {"torch", "dagster", "av", "pydantic"}),
        ("main(['--help'], standalone_mode=False)", {"torch", "dagster", "pyarrow", "numpy"}),
        (
            "[main([c], standalone_mode=False) for c in ('plan', 'status', 'failures')]",
            {"torch", "dagster", "av", "ml_dtypes"},
        ),
        ("import orchestration.definitions", {"torch", "av", "huggingface_hub"}),
    ],
)
def test_nothing_imports_more_than_it_needs(project, code, unwanted):
    project.list("a")
    project.save()
    script = f"import sys\nfrom orchestration.cli import main\n{code}\nprint(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", script], cwd=project.folder, text=True).split()
    )
