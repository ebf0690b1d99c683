"""A bad row fails alone, says why, and is tried again at the right time."""

import os
from datetime import timedelta

import pytest

import latentmill
from latentmill.journey import retry_delay
from latentmill.status import is_blocked
from tests.project import counts

pytestmark = pytest.mark.usefixtures("warm_workers")


def test_each_bad_row_fails_alone_with_its_id_line_and_remedy(project):
    folder = project.folder
    project.clip("short.mp4", frames=3)
    (folder / "corrupt.mp4").write_bytes(b"not a video")
    (folder / "empty.mp4").touch()
    whole = project.clip("cut.mp4", 60, muxing={"movflags": "faststart"}, options={"g": "5"}).read_bytes()
    (folder / "cut.mp4").write_bytes(whole[:-300])
    os.mkfifo(folder / "pipe.mp4")
    expected = [
        ('{"id": "broken", ', None, "bad_row", "is not JSON"),
        ("[1, 2]", None, "bad_row", "not a JSON object"),
        ({"id": "none", "text": "x"}, "none", "bad_row", "has no target"),
        ({"target": "missing.mp4"}, "missing.mp4", "missing_media", "there is no file 'missing.mp4'"),
        ({"target": "pipe.mp4"}, "pipe.mp4", "missing_media", "there is no file"),
        ({"id": "long", "target": "x" * 5000}, "long", "missing_media", "there is no file"),
        ({"id": "nul", "target": "a\0.mp4"}, "nul", "bad_row", "NUL"),
        ({"id": "url", "target": "http://127.0.0.1:9/a.mp4"}, "url", "bad_row", "is an address"),
        ({"target": "corrupt.mp4"}, "corrupt.mp4", "bad_row", "cannot be decoded"),
        ({"target": "empty.mp4"}, "empty.mp4", "bad_row", "cannot be decoded"),
        ({"target": "cut.mp4"}, "cut.mp4", "bad_row", "cut off"),
        ({"target": "short.mp4"}, "short.mp4", "bad_row", "has 3 of the 4 frames needed"),
        ({"id": "crop", "target": "a.mp4", "crop": [0, 99, 0, 48]}, "crop", "bad_row", "outside the 64×48 picture"),
        ({"id": "late", "target": "a.mp4", "start": 1e300}, "late", "bad_row", "start 1e+300 leaves nothing"),
        ({"id": "word", "target": "a.mp4", "start": "soon"}, "word", "bad_row", "start is 'soon'"),
    ]
    project.list("a", *(row for row, *_ in expected), {"id": "../a b/é", "target": "a.mp4", "start_frame": 8})
    assert project.run() == counts(encoded=2, failed=len(expected))
    failures = project.json("failures")
    for line, (failure, (_, id, kind, words)) in enumerate(zip(failures, expected, strict=True), 2):
        assert (failure["id"], failure["line"], failure["kind"]) == (id, line, kind)
        assert words in failure["message"] and "; " in failure["message"]
    assert "walks.jsonl line 14 (crop): crop [0, 99, 0, 48] is outside" in project.cli("failures").stdout

    dataset = project.open()
    assert dataset.ids == ["a", "../a b/é"] and dataset.failed == len(expected)
    assert dataset["../a b/é"].path.startswith(str(project.store / "walks/enc"))
    assert project.planned_run() == counts(reused=2, failed=len(expected))


def test_a_bad_row_waits_for_its_time_a_change_or_a_request(project):
    (project.folder / "a.mp4").write_bytes(b"not a video")
    project.list("a", "b")

    def attempts(*words):
        project.run(*words)
        return project.manifest().attempts["a"]

    assert [attempts(), attempts()] == [1, 1]
    project.set["retry_after"] = "0s"
    assert [attempts("--retry-failed"), attempts()] == [2, 3]
    project.set["retry_after"] = "24h"
    assert [attempts(), attempts()] == [4, 4]
    project.clip("a.mp4")
    assert project.planned_run() == counts(encoded=1, reused=1)
    assert project.json("failures") == []


def test_media_that_arrive_late_are_picked_up_by_the_next_run(project):
    project.list({"id": "a", "target": "a.mp4"})
    assert project.planned_run() == counts(failed=1)
    project.clip("a.mp4")
    assert project.planned_run() == counts(encoded=1)


def test_rows_that_share_an_id_fail_until_one_is_left(project):
    project.list("a", "b", {"id": "a", "target": "b.mp4"}, {"id": "b", "target": "./b.mp4"})
    assert project.planned_run() == counts(encoded=1, failed=2)
    assert [(f["line"], f["message"][:10]) for f in project.json("failures")] == [(1, "lines 1, 3"), (3, "lines 1, 3")]
    project.list("a", "b")
    assert project.planned_run() == counts(encoded=1, reused=1)


def test_plan_tells_why_rows_would_fail_and_that_they_would_block(project):
    del project.set["max_failed_fraction"]
    project.set["shards"] = 1
    project.list("a", {"id": "b", "target": "none.mp4"}, {"id": "c", "target": "nor.mp4"})
    said = project.cli("plan").stdout
    assert "the first to fail would be row 'b': there is no file 'none.mp4'" in said
    assert "it would be blocked, since over 1% of its rows would fail" in said
    assert "is blocked, since over 1% of its rows failed" in project.cli("run").stderr


def test_too_many_failures_block_the_asset_until_they_are_mended(project):
    del project.set["max_failed_fraction"]
    project.list("a", "oops!", "{")
    assert project.run(status=1) == counts(encoded=1, failed=2)
    assert project.json("status")[0]["state"] == "blocked"
    assert not (project.store / "walks/enc/current.json").exists()
    with pytest.raises(latentmill.NotReady, match="blocked by max_failed_fraction: of 3 rows, 1 done, 2 failed"):
        project.open()
    assert project.open(partial=True).ids == ["a"]

    project.list("a", "{")
    project.run()
    assert project.open().ids == ["a"]
    project.list("a", "oops!", "{")
    project.run(status=1)
    with pytest.raises(latentmill.NotReady, match="blocked: 2 of 3 rows failed"):
        project.open()


def test_failures_are_grouped_by_cause_and_cannot_steer_the_terminal(project):
    project.list(*({"id": f"\x1b[2J[red]{n}", "target": f"{n}.mp4"} for n in range(12)), "{")
    project.run()
    text = project.cli("failures").stdout
    assert "missing_media, 12 rows" in text and "and 2 more" in text and "bad_row, 1 row" in text
    assert "(\\x1b[2J[red]0)" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("failed", "rows", "fraction", "blocked"),
    [
        (0, 1, 0, False),
        (1, 2, 0.01, False),
        (1, 1, 0.01, True),
        (1, 999, 0, True),
        (3, 300, 0.01, False),
        (4, 300, 0.01, True),
        (29, 100, 0.29, False),
    ],
)
def test_when_failures_block(failed, rows, fraction, blocked):
    assert is_blocked(failed, rows, fraction) == blocked


def test_retry_times_double():
    day = timedelta(days=1)
    assert [retry_delay("bad_row", n, day).days for n in (1, 2, 3, 10**6)] == [1, 2, 4, 3703]
    assert [retry_delay("missing_media", n, day).seconds for n in (1, 2, 6, 7, 10**6)] == [60, 120, 1920, 3600, 3600]
