"""A row that crashes its worker fails alone. A machine that crashes fails no row."""

from collections import Counter

import pytest

from latentmill import on_device
from latentmill.crew import Crew
from latentmill.errors import Crash, MachineFault
from latentmill.progress import Progress
from tests.project import counts
from tests.test_loop import two_cpus
from tests.toy import diary, toy_rows


def with_trouble(toy, trouble, rows=6):
    first, *others = toy_rows(toy, rows)
    toy.list(first | {"trouble": trouble}, *others)


def tries(toy, what):
    return Counter(id for line in diary(toy, what) for id in line.get("ids", [line.get("id")]))


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("die in prepare", "the prepare worker was killed"),
        ("exhaust in encode", "MemoryError"),
        pytest.param("hang in prepare", "the prepare worker hung", marks=pytest.mark.slow),
        pytest.param("raise in prepare", "IndexError: a bug", marks=pytest.mark.slow),
        pytest.param("die in encode", "the device worker was killed", marks=pytest.mark.slow),
        pytest.param("hang in encode", "the device worker hung", marks=pytest.mark.slow),
        pytest.param("refuse in encode", "too late to say so", marks=pytest.mark.slow),
    ],
)
def test_a_row_that_crashes_its_worker_fails_alone_and_waits_like_a_bad_one(toy, trouble, words, request):
    if "hang" not in trouble:
        request.getfixturevalue("warm_workers")
    toy.options["max_batch"], toy.config["hang_after"] = 4, "15s" if "hang" in trouble else "10m"
    with_trouble(toy, trouble)
    assert toy.mill() == counts(encoded=5, failed=1)
    [failure] = toy.json("failures")
    assert (failure["id"], failure["kind"]) == ("0", "crashed") and words in failure["message"]
    seen = tries(toy, trouble.partition(" in ")[2])
    assert seen["0"] >= 3 and seen["trial"] == 2

    (toy.folder / "diary.go").touch()
    assert toy.mill() == counts(reused=5, failed=1)
    assert toy.mill(retry_failed=True) == counts(encoded=1, reused=5)


@pytest.mark.slow
def test_a_worker_that_dies_once_is_replaced_and_no_row_is_blamed(toy):
    toy.options["max_batch"] = 4
    with_trouble(toy, "die once in encode")
    assert toy.mill() == counts(encoded=6) and len(diary(toy, "load")) == 2


@pytest.mark.parametrize("trouble", ["die in prepare", "exhaust in encode", "fill the disk in prepare"])
def test_a_machine_that_fails_the_built_in_clip_too_fails_no_row(toy, warm_workers, trouble):
    toy.list(*toy_rows(toy, 4))
    (toy.folder / "diary.broken").write_text(trouble)
    with pytest.raises(MachineFault, match="No space" if "disk" in trouble else "no row is to blame"):
        toy.mill()
    assert toy.json("status")[0].items() >= {"failed": 0, "pending": 4}.items()


def test_batches_get_smaller_after_running_out_of_memory(toy, warm_workers):
    toy.options.update(max_batch=8, fits=2, seconds=0.05)
    toy.list(*toy_rows(toy, 30))
    assert toy.mill() == counts(encoded=30)
    sizes = [len(line["ids"]) for line in diary(toy, "encode")]
    assert 1 <= sum(size > 2 for size in sizes) <= 4 and len(diary(toy, "load")) == 1
    assert set(tries(toy, "encoded").values()) == {1}


@pytest.mark.slow
def test_a_long_row_that_shows_progress_has_not_hung(toy):
    toy.options["seconds"], toy.config["hang_after"] = 20, "15s"
    toy.list(*toy_rows(toy, 1))
    assert toy.mill() == counts(encoded=1) and len(diary(toy, "encode")) == 1


@pytest.mark.slow
def test_one_broken_device_of_two_is_not_taken_for_a_bad_row(toy, monkeypatch):
    monkeypatch.setattr(on_device, "choose", two_cpus)
    toy.options.update(devices=2, seconds=0.2, broken_device="cpu:1")
    toy.list(*(row | {"text": row["id"]} for row in toy_rows(toy, 20)))
    with pytest.raises(MachineFault, match="no row is to blame"):
        toy.mill()
    assert toy.json("failures") == []


@pytest.mark.parametrize("encoder", ["project", "codes", pytest.param("h3", marks=pytest.mark.slow)])
def test_each_encoder_takes_the_built_in_clip(encoder, request, warm_workers):
    project = request.getfixturevalue(encoder)
    project.options.update({"project": {"source_frames": 9}, "codes": {}, "h3": {"num_frames": 124}}[encoder])
    config = project.load()
    crew = Crew(config, config.encoders["enc"], Progress())
    request.addfinalizer(crew.close), crew.start(config.encoders["enc"].contract())
    crew.prove(Crash("a worker died", device="cpu"))
    assert crew.devices.busy_seconds > 0
