"""Each kind of list file gives the rows that JSON Lines gives."""

import csv
import gzip
import io
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentmill.errors import UsageError
from latentmill.lists.columns import Columns
from latentmill.lists.delimited import delimited
from latentmill.locations import Location
from tests.project import counts

pytestmark = pytest.mark.usefixtures("warm_workers")
ROWS = [
    {"id": "007", "target": "é.mp4", "text": 'a "dog",\nrunning; fast', "start": 1.5, "crop": [0, 32, 0, 24]},
    {"id": "NA", "target": "b.mp4", "text": "null", "start_frame": 12},
    {"id": "1e5", "target": "c d.mp4", "text": "NA", "start": 0.35},
]
CSV = (
    "id,target,text,start,start_frame,crop\n"
    '007,é.mp4,"a ""dog"",\nrunning; fast",1.5,,"[0, 32, 0, 24]"\n'
    "NA,b.mp4,null,,12,\n"
    "1e5,c d.mp4,NA,0.35,,\n"
)
WRITERS = {
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: frame.to_json(path, orient="records"),
    "pretty.JSON": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "a.csv": lambda frame, path: frame.to_csv(path),
    "a.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "german.csv": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_ALL, na_rep=""),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "a.parquet": lambda frame, path: (
        frame.astype({"start": np.float32}).set_index(pd.Index([5, 3, 9])).to_parquet(path)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_as_pandas_writes_it(project, name):
    WRITERS[name](pd.DataFrame(ROWS), project.folder / name)
    assert project.rows(name=name) == ROWS


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        CSV.rstrip("\n"),
        "Walks, March\n\nFile,walks.csv\n,,,,,\n" + CSV + ",,,,,\n\n",
        "sep=,\nVideo\n" + CSV,
        CSV + "\ufeff" + CSV,
        CSV.replace(",,\n", "\n").replace("12,\n", "12.0\n"),
        CSV.replace("id,target,text", " Sample_ID ,VIDEO, Caption").replace(",b.mp4,null", ", b.mp4 ,  null"),
        CSV.replace(",,12,", ",NA,12,null"),
        CSV.replace("start_frame", "Start Frame"),
        CSV.replace("1.5", '"1,5"'),
        CSV.replace("crop\n", "crop,,\n"),
    ],
)
def test_a_csv_file_as_people_save_it_gives_the_clean_rows(project, saved):
    assert project.rows(saved, "a.csv") == ROWS


cells = st.text(st.sampled_from('ab ,;\t"\n\\|é#0'), max_size=8)


@given(st.lists(cells, max_size=6), st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_caption_survives_csv(tmp_path_factory, captions, delimiter, quoting):
    text = io.StringIO()
    rows = [[f"{n}.mp4", caption] for n, caption in enumerate(captions)]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["video", "text"], *rows])
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(text.getvalue().encode())
    read = [list(record.values.values()) for record in delimited(Location.of(str(path)), "utf-8", Columns({}))]
    assert read == [[target, caption if caption.strip() else ""] for target, caption in rows]


@given(
    st.lists(st.text(st.sampled_from('ab ,"'), max_size=6), max_size=8), st.permutations(["{n}.ts", "{caption}", "7"])
)
def test_no_stray_quote_swallows_another_line(tmp_path_factory, captions, order):
    path = tmp_path_factory.getbasetemp() / "stray.csv"
    line = ",".join(order) + "\n"
    captions = [c.replace(",", "") if order.index("{caption}") < order.index("{n}.ts") else c for c in captions]
    header = line.replace("{n}.ts", "video").replace("7", "start").format(caption="text")
    path.write_text(header + "".join(line.format(n=n, caption=caption) for n, caption in enumerate(captions)))
    assert [record.line for record in delimited(Location.of(str(path)), "utf-8", Columns({}))] == list(
        range(2, len(captions) + 2)
    )


def test_a_malformed_csv_line_fails_alone(project):
    rows = project.rows('video,text\na.mp4,"open\nb.mp4,one, two\nc.mp4,5" nail\nTotal: 3,\n,lost\n', "a.csv")
    assert "stray quote" in rows[0] and "3 cells for 2 columns" in rows[1] and "has no target" in rows[4]
    assert rows[2]["text"] == '5" nail'
    assert project.rows('video\ttext\na.mp4\t"Hi" she said\n', "a.tsv")[0]["text"] == '"Hi" she said'


def test_a_line_break_in_a_caption_between_two_paths_is_no_stray_quote(project):
    [row] = project.rows('id,video,text,mask\na,a.mp4,"one\ntwo",m.mp4\n', "a.csv")
    assert row["text"] == "one\ntwo"


def test_lists_in_other_csv_columns_are_json_and_the_rest_stays_text(project):
    [row] = project.rows('video,text,media,score,note\na.mp4,[1],"[{""a"": 1}]",007,[x]\n', "a.csv")
    assert row == {"id": "a.mp4", "target": "a.mp4", "text": "[1]", "media": [{"a": 1}], "score": "007", "note": "[x]"}


def test_parquet_values_become_json(project):
    values = {
        "video": b"a.mp4",
        "day": date(2020, 1, 2),
        "score": Decimal("1.5"),
        "thumb": b"\xff",
        "xs": [1.0, np.nan],
    }
    pd.DataFrame([values]).to_parquet(project.folder / "a.parquet")
    assert project.rows(name="a.parquet") == [
        {"id": "a.mp4", "target": "a.mp4", "day": "2020-01-02", "score": 1.5, "xs": [1, None]}
    ]
    assert "left out the column 'thumb'" in project.read_list().version.warnings[0]


@pytest.mark.parametrize(
    ("name", "saved", "words"),
    [
        ("a.csv", "video,path\na,b\n", "line 1: 'video' and 'path' could each be the target"),
        ("a.csv", "Clip;Words\na.mp4;b\n", "has no target, only ['Clip', 'Words']; call that column 'target', or"),
        ("a.csv", "a.mp4,a dog\nb.mp4,a cat\n", "line 1 is a row, with no header above it"),
        ("a.csv", "a.mp4,a dog\nvideo,text\nz.mp4,a cat\n", "line 1 is a row"),
        ("a.csv", "video,x,x\na.mp4,1,2\n", "two columns called 'x'"),
        ("a.csv", "video\né.mp4".encode("cp1252"), "line 2 of 'a.csv' is not utf-8"),
        ("a.csv", "video\na.mp4\n".encode("utf-16"), "line 1 of 'a.csv' is not utf-8"),
        ("a.json", '{"video": {"0": "a.mp4"}}', "orient='records'"),
        ("a.json", '{\n"videos": []\n}', "not an array of records"),
        ("a.json", '[{"video": "a.mp4"},\n{"vid', "line 2 column 2"),
        ("a.json", "[" * 9999, "nested over 100 deep"),
        ("a.jsonl.gz", gzip.compress(b'{"video": "a.mp4"}\n', mtime=0)[:-9], "cannot be unpacked"),
        ("a.parquet", "video\na.mp4\n", "cannot be read as Parquet"),
        ("a.xlsx", "", "is of no known kind"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_ambiguous_or_unreadable_list_is_refused_with_the_cause(project, name, saved, words):
    with pytest.raises(UsageError) as refusal:
        project.rows(saved, name)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "saved"),
    [("a.csv", "File,id,Clip\nx,y,a.mp4\n"), ("a.jsonl", '{"File": "x", "id": "y", "clip": "a.mp4"}')],
)
def test_columns_names_any_column_and_what_it_displaces_is_kept(project, name, saved):
    project.set["columns"] = {"target": "Clip", "id": "file"}
    assert project.rows(saved, name) == [{"id": "x", "target": "a.mp4", "original_id": "y"}]


def test_a_column_that_seems_to_trim_is_pointed_out(project):
    project.rows("video,start,End\na.mp4,1,2\n", "a.csv")
    assert "the column 'end' trims nothing" in project.cli("plan").stderr


def test_a_glob_reads_each_list_from_its_own_folder(project):
    for folder in ("one", "two"):
        project.clip(f"[lists]/{folder}/a.mp4")
    lists = project.folder / "[lists]"
    (lists / "one/list.csv").write_text("id,video\nfirst,a.mp4\nboth,../two/a.mp4\nclash,a.mp4\n")
    project.list(*({"id": id, "video": "a.mp4"} for id in ("second", "both", "clash")), name="[lists]/two/list.jsonl")
    (lists / "two/list.bak").touch()
    project.set["samples"] = "[lists]/*/list.*"
    assert project.planned_run() == counts(encoded=2, reused=1, failed=2)
    features = project.features()
    assert list(features) == ["first", "both", "second"] and features["first"] != features["both"] == features["second"]
    said = project.cli("failures").stdout
    assert "two/list.jsonl line 3 (clash): one/list.csv line 4, two/list.jsonl line 3 share this id" in said
    assert "left out 'two/list.bak'" in project.cli("plan").stderr

    (lists / "one/list.csv").write_text("id,video\n")
    project.list({"id": "first", "video": "a.mp4"}, name="[lists]/two/list.jsonl")
    assert project.planned_run() == counts(reused=1)
    assert project.features() == {"first": features["second"]}


def test_a_glob_of_videos(project):
    for name in ("x/a.mp4", "x/b.mov", "y/a.mp4"):
        project.clip(f"clips/{name}")
    (project.folder / "clips/y/a.txt").write_text("a dog")
    expected = [{"id": "x/a.mp4", "target": "x/a.mp4"}, {"id": "y/a.mp4", "target": "y/a.mp4", "text": "a dog"}]
    assert project.rows(name="clips/**/*.mp4") == expected
    assert project.json("plan")[0]["to_encode"] == 2


@pytest.mark.parametrize(
    ("name", "top", "row"), [("a.jsonl.gz", b"", b'{"video": "a.mp4"}'), ("a.csv.gz", b"video\n", b"a.mp4")]
)
def test_a_line_over_the_limit_fails_alone_and_takes_little_memory(project, name, top, row):
    (project.folder / name).write_bytes(
        gzip.compress(top) + gzip.compress(b"x" * 2**24, 1) * 32 + gzip.compress(b"\n" + row)
    )
    project.set["samples"] = name
    project.save()
    peak = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
    )
    command = [sys.executable, "-c", f"{peak}; from orchestration.cli import main; main()", "plan", "--json"]
    plan, kilobytes = subprocess.check_output(command, cwd=project.folder, text=True).splitlines()
    assert json.loads(plan)["rows"] == 2 and int(kilobytes) < 400_000
    assert "over 16 MiB" in project.rows()[0]


def test_an_array_may_be_one_long_line_but_a_record_has_the_limit(project):
    big, small = project.rows(json.dumps([{"video": "a.mp4", "text": "x" * 2**24}, {"video": "b.mp4"}]), "a.json")
    assert "over 16 MiB" in big and small["id"] == "b.mp4"
