"""Lists as people save them, and their versions in the store."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from latentmill.archives.archive import Archives
from latentmill.errors import UsageError
from latentmill.lists import sources
from latentmill.lists.columns import Columns
from latentmill.lists.fields import read_fields
from latentmill.lists.parse import parse
from latentmill.lists.record import Listed
from latentmill.lists.sources import Sources
from latentmill.lists.versions import parse_list
from latentmill.locations import Location
from latentmill.rows import shard_of
from tests.project import Project, counts

pytestmark = pytest.mark.usefixtures("warm_workers")
CLEAN = '{"id": "007", "target": "é.mp4", "start_frame": 12}\n{"id": "7", "target": "b.mp4", "text": "NA\u2028"}\n'


def test_shards_match_the_golden_owners():
    for case in json.loads((Path(__file__).parent / "golden/shard_owner.json").read_text("utf-8"))["cases"]["owner"]:
        assert shard_of(**case["input"]) == case["expected"]["owner"]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n  \n\n"),
        CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.rstrip("\n"),
        CLEAN + CLEAN,
        CLEAN.replace("12", '"12"').replace('"7"', "7"),
        CLEAN.replace("12", "12.0").replace('"7"', "7.0"),
        CLEAN.replace('"target"', '" Video_Path "').replace('"text"', '"CAPTION"').replace('"id"', '"sample_id"'),
        CLEAN.replace("}", ', "crop": null, "start": NaN, "end_frame": ""}'),
    ],
)
def test_a_list_as_people_save_it_gives_the_clean_rows(project, saved):
    expected = [json.loads(line) for line in CLEAN.split("\n")[:2]]
    assert project.rows(saved.encode()) == expected


def test_other_encodings_are_refused_by_line_until_they_are_named(project):
    saved = b"\n" + '{"target": "é.mp4"}\n'.encode("cp1252")
    with pytest.raises(UsageError, match=r"line 2 of 'walks.jsonl' is not utf-8 .* `encoding`"):
        project.rows(saved)
    project.set["encoding"] = "cp1252"
    assert project.rows() == [{"id": "é.mp4", "target": "é.mp4"}]


def test_a_half_written_last_line_is_reported_and_is_not_a_row(project):
    assert len(project.rows(CLEAN.encode() + '{"target": "é'.encode()[:-1])) == 2
    result = project.cli("run")
    assert result.exit_code == 0 and "2 rows" in result.stdout and "line 3 has no end" in result.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"video": "a", "path": "b"}', "'video' and 'path' could each be the target"),
        ('{"target": "a", "id": "%s"}' % ("é" * 513), "over 1024 bytes"),
        ('{"target": "a", "id": "\\ud83d"}', "not UTF-8"),
        ('{"target": ["a"]}', "must be text"),
        ('{"target": "a", "start": -1}', "0 or more"),
        ('{"target": "a", "start": Infinity}', "start is 'Infinity'; it must be a number"),
        ('{"target": "a", "start": true}', "must be a number"),
        ('{"target": "a", "start_frame": 1.5}', "whole number"),
        ('{"target": "a", "start_frame": 5, "end_frame": 5}', "keeps no frame"),
        ('{"target": "a", "crop": [0, 0, 64, 48]}', "[x0, x1, y0, y1]"),
        ('{"target": "a", "score": 1e999}', "too large"),
        ('{"target": "a", "start_frame": "1,200"}', "could be 1.2 or 1200"),
        pytest.param("[" * 100_000, "nested over 100 deep", id="very deep"),
        pytest.param('{"target": "a", "x": %s}' % ("[" * 100 + "]" * 100), "nested over 100 deep", id="deep"),
    ],
)
def test_a_bad_record_says_what_is_wrong(project, line, words):
    assert words in project.rows(line.encode() + b"\n")[0]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=5,
)
names = st.sampled_from(
    ["id", "ID", "target", "video", "file", "text", "start", "start_frame", "end_frame", "crop", "x"]
)


@given(st.lists(st.dictionaries(names, values), max_size=8), st.integers(1, 5))
@example([{"id": 1, "target": "a"}, {"id": 1, "target": "\0"}, {"id": 1}], 1)
def test_no_record_is_lost_or_crashes_the_parser(records, shards):
    columns = Columns({})
    listed = (Listed("a.jsonl", n, "", *read_fields(record, columns)) for n, record in enumerate(records, 1))
    tables = parse(listed, shards, "apply", Location.of("/"))
    kept = {row["line"]: row for table in tables for row in table.to_pylist()}
    for line, record in enumerate(records, 1):
        assert line in kept or read_fields(record, columns)[0]["id"] in {row["id"] for row in kept.values()}
    for shard, table in enumerate(tables):
        sound = [row for row in table.to_pylist() if not row["problem"]]
        assert len({row["id"] for row in sound}) == len(sound)
        for row in sound:
            assert shard_of(row["id"], shards) == shard
            assert read_fields(json.loads(row["row"]), columns) == (json.loads(row["row"]), None)


def test_a_folder_has_a_row_for_each_video_below_it(project):
    for name in ("a.mp4", "sub dir/b.v2.MOV", ".hidden.mp4", "._a.mp4", "__MACOSX/c.mp4"):
        project.clip(f"videos/{name}")
    videos = project.folder / "videos"
    (videos / "a.txt").write_bytes(b"\xef\xbb\xbfa dog\r\n")
    (videos / "itself").symlink_to("itself")
    (videos / "sub dir/loop").symlink_to(videos)
    (videos / os.fsdecode(b"\xff.mp4")).touch()
    project.set["samples"] = "videos"
    assert project.planned_run() == counts(encoded=2, failed=1)
    assert [sample.row for sample in project.open()] == [
        {"id": "a.mp4", "target": "a.mp4", "text": "a dog"},
        {"id": "sub dir/b.v2.MOV", "target": "sub dir/b.v2.MOV"},
    ]
    (videos / "sub dir/b.v2.txt").write_text("a cat")
    assert project.planned_run() == counts(reused=2, failed=1)
    assert project.open()[1].row["text"] == "a cat"


def test_videos_that_a_folder_leaves_out_are_reported(project):
    project.clip("videos/a.mp4")
    project.set["samples"] = "videos"
    assert project.cli("run", "--limit", "0").stderr == ""
    for name in ("b.MTS", "c.mpg", "notes.json"):
        (project.folder / "videos" / name).touch()
    (project.folder / "videos/disk").symlink_to("../unmounted")
    said = project.cli("run", "--limit", "0").stderr
    assert "left out 'b.MTS' and 1 more" in said and "left out 'disk', as the link leads nowhere" in said


def test_half_an_emoji_harms_no_other_row_and_no_reader(project):
    project.clip("a.mp4")
    project.list({"target": "a.mp4", "text": "🐕 cut \ud83d", "tags": ["\udc15"]}, {"id": "\ud83d", "target": "a.mp4"})
    assert project.run() == counts(encoded=1, failed=1)
    assert project.open().to_pandas()[["text", "tags"]].values.tolist() == [["🐕 cut \ufffd", ["\ufffd"]]]


def test_paths_start_at_the_lists_folder_or_the_media_root(project):
    project.clip("lists/a.mp4")
    project.list({"target": "a.mp4"}, {"id": "b", "target": str(project.folder / "lists/a.mp4")}, name="lists/l.jsonl")
    project.set["samples"] = "lists/l.jsonl"
    assert project.json("plan")[0]["failed"] == 0
    project.set["media_root"] = "."
    assert project.json("plan")[0]["failed"] == 1


def test_each_version_is_parsed_once_and_numbered(project, monkeypatch):
    project.rows(CLEAN.encode())
    first = project.read_list().version
    project.rows(CLEAN.encode() + b'{"target": "c.mp4"}\n')
    monkeypatch.setattr(Sources, "rows", lambda *_: pytest.fail("parsed again"))
    second = project.read_list().version
    assert (first.number, second.number) == (1, 2)
    assert [a != b for a, b in zip(first.digests, second.digests, strict=True)] == [
        n == shard_of("c.mp4", 2) for n in (0, 1)
    ]


def test_only_what_was_appended_is_parsed(project, monkeypatch):
    project.set["columns"] = {"text": "Says"}
    project.rows(first := '{"target": "a.mp4", "Says": "é", "end": 1}\r\n{"target": "b')
    parsed = []
    monkeypatch.setattr(sources, "read_fields", lambda *given: parsed.append(given[0]) or read_fields(*given))
    assert [row["id"] for row in project.rows(first + '.mp4"}\n{"target": "c.mp4"}')] == ["a.mp4", "b.mp4", "c.mp4"]
    assert parsed == [{"target": "b.mp4"}, {"target": "c.mp4"}]
    assert ["'end' trims nothing" in warning for warning in project.read_list().version.warnings] == [True]


PIECES = ["\n", "\r", "\ufeff", "[", '{"target": ', '"é.mp4"}', '{"id": "a", "target": "b", "start": 1}\n']
PIECES += [f'{{"target": "{name}"}}{end}' for name in "abcdefg" for end in ("", "\n", "\r\n")]
EDITS = st.tuples(st.sampled_from([0, 0, 0, 1, 20]), st.lists(st.sampled_from(PIECES), max_size=3), st.integers(0, 9))


@given(st.lists(EDITS, min_size=2, max_size=5))
def test_a_list_that_was_read_in_steps_is_as_one_read_whole(tmp_path_factory, edits):
    project, text = Project(tmp_path_factory.mktemp("steps"), "model"), '{"target": "first"}\n' * 6
    for cut, added, setting in edits:
        text = text[: len(text) - cut] + "".join(added)
        project.set.update(shards=2 if setting else 3, pixel_aspect="ignore" if setting == 1 else "apply")
        (project.folder / "walks.jsonl").write_bytes(text.encode())
        ours, settings = project.read_list().version, project.load().assets[0].settings
        whole = parse_list(Sources(settings, Archives(None, keep=False)), settings).version
        assert (ours.digests, ours.warnings, ours.mark) == (whole.digests, whole.warnings, whole.mark)


def test_a_list_that_changes_while_it_is_read_is_read_again(project, monkeypatch):
    records = Sources.rows

    def growing(*arguments):
        yield from records(*arguments)
        (project.folder / "walks.jsonl").write_text(CLEAN + '{"target": "c.mp4"}\n', "utf-8")

    with monkeypatch.context() as patch:
        patch.setattr(Sources, "rows", growing)
        assert len(project.rows(CLEAN.encode())) == 2
    assert len(project.rows()) == 3


def test_a_damaged_parsed_version_is_parsed_again(project):
    expected = project.rows(CLEAN.encode())
    [parsed] = project.store.glob("walks/samples/*.parquet")
    parsed.write_bytes(b"damage")
    assert project.rows() == project.rows() == expected


def test_a_list_that_lost_most_of_its_rows_is_refused_unless_allowed(project):
    project.list(*({"target": f"{n}.mp4"} for n in range(300)))
    project.read_list()
    project.list(*({"target": f"{n}.mp4"} for n in range(149)))
    with pytest.raises(UsageError, match=r"shrank from 300 rows to 149.*--allow-shrink"):
        project.read_list()
    assert project.read_list(allow_shrink=True).version.rows == 149
