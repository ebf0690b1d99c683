"""Videos in zip and tar archives, and annotations joined to them."""

import hashlib
import io
import json
import random
import tarfile
import zipfile
from collections import Counter

import pandas as pd
import pytest

from latentmill.archives import formats, listing
from latentmill.locations import Location
from latentmill.rows import shard_of
from latentmill.scratch import Scratch
from tests.project import counts
from tests.toy import use_toy

pytestmark = pytest.mark.usefixtures("warm_workers")


def entries_of(path):
    return listing.Listing.of(Location.of(str(path)), "").entries


def pack(path, members):
    """A member is bytes, or in a tar the name that it links to."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:" + {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def noise(count, size=20_000, name="{}.mp4"):
    return {name.format(n): random.Random(name.format(n)).randbytes(size) for n in range(count)}


@pytest.fixture
def toy(project, monkeypatch):
    use_toy(project, monkeypatch)
    return project


@pytest.fixture
def passes(monkeypatch):
    """How often each archive is listed, and how often its reader starts from the top."""
    seen, of, tar_open = Counter(), listing.Listing.of, formats.Tar.open
    monkeypatch.setattr(listing.Listing, "of", lambda path, at: seen.update([f"list {path.name}"]) or of(path, at))

    def counting(tar, place):
        seen["read"] += place <= getattr(tar, "last", place)
        tar.last = place
        return tar_open(tar, place)

    monkeypatch.setattr(formats.Tar, "open", counting)
    return seen


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_gives_the_tensors_of_the_files_in_it(project, name):
    a, b = (project.clip(f"loose/{clip}").read_bytes() for clip in ("a.mp4", "b.mkv"))
    members = {"./é/a.MP4": a, "é/a.txt": b"\xef\xbb\xbfa dog\r\n", "../../out.mkv": b, "bad.mp4": b"no video"}
    pack(project.folder / name, members | dict.fromkeys(["__MACOSX/é/a.mp4", "é/._a.mp4", ".git/a.mp4", "x.json"], b""))
    project.set["samples"] = name
    assert project.run() == counts(encoded=2, failed=1)
    assert project.open()[f"{name}::é/a.MP4"].row == {
        "id": f"{name}::é/a.MP4",
        "target": f"{name}::é/a.MP4",
        "text": "a dog",
    }
    assert project.json("failures")[0]["message"].startswith(f"'{name}::bad.mp4' cannot be decoded")
    assert not list(project.folder.parent.rglob("out.mkv")) and not list((project.folder / "scratch").iterdir())
    project.set["samples"] = "loose"
    assert project.planned_run() == counts(reused=2)


def test_a_compressed_tar_is_listed_once_for_each_version_and_read_once(toy, passes):
    pack(toy.folder / "data/a.tgz", noise(30))
    toy.set.update(samples="data/*", shards=4)
    assert toy.mill() == counts(encoded=30, reused=0)
    assert passes == {"list a.tgz": 1, "read": 1}
    [manifest] = [path for path in toy.store.rglob("manifests/*") if path.name.startswith(f"{shard_of('a.tgz', 4):03}")]
    assert len(toy.manifest()) == len(pd.read_parquet(manifest))

    pack(toy.folder / "data/b.tgz", noise(3, name="b{}.mp4"))
    assert toy.mill() == counts(encoded=3, reused=30)
    (toy.folder / "data/a.tgz").touch()
    assert toy.mill() == counts(reused=33)
    assert passes == {"list a.tgz": 2, "list b.tgz": 1, "read": 2}


@pytest.mark.parametrize("max_gb", [1, 0.0002], ids=["roomy", "tight"])
def test_a_list_may_name_members_in_any_order_and_scratch_stays_within_its_limit(toy, passes, monkeypatch, max_gb):
    members, rooms, set_aside = noise(40), [], Scratch.set_aside
    monkeypatch.setattr(Scratch, "set_aside", lambda self, size: (set_aside(self, size), rooms.append(self._room)))
    pack(toy.folder / "a.tar.gz", members)
    toy.config["scratch"]["max_gb"] = max_gb
    rows = [
        {"id": f"{name} {start}", "target": f"a.tar.gz::{name}", "start": start} for name in members for start in (1, 2)
    ]
    random.Random(0).shuffle(rows)
    toy.list(*rows, {"target": "a.tar.gz::absent.mp4"}, {"target": "b.zip::0.mp4"})
    assert toy.mill() == counts(encoded=80, failed=2)
    assert toy.mill() == counts(reused=80, failed=2)
    assert passes == {"list a.tar.gz": 1, "read": 1} and min(rooms) >= 0
    assert toy.features() == {row["id"]: list(members[row["id"].split()[0]][-8:]) for row in rows}
    assert [(f["kind"], f["message"].partition(";")[0]) for f in toy.json("failures")] == [
        ("missing_media", "'a.tar.gz' has no member 'absent.mp4'"),
        ("missing_media", "there is no file 'b.zip'"),
    ]


@pytest.mark.parametrize(("max_gb", "once"), [(1, True), (0.00005, False)], ids=["roomy", "tight"])
def test_a_rows_other_members_may_lie_anywhere_in_the_tar(toy, passes, max_gb, once):
    pack(toy.folder / "a.tgz", noise(12, name="masks/{}.png") | noise(12))
    toy.config["scratch"]["max_gb"] = max_gb
    toy.list(*({"target": f"a.tgz::{n}.mp4", "mask": f"a.tgz::masks/{11 - n}.png"} for n in range(12)))
    assert toy.mill() == counts(encoded=12)
    assert (passes["read"] == 1) == once


def test_a_changed_member_is_encoded_again_and_no_other(toy):
    members = noise(3)
    toy.set["samples"] = pack(toy.folder / "a.zip", members).name
    toy.mill()
    pack(toy.folder / "a.zip", members | {"1.mp4": b"12345678"})
    assert toy.mill(limit=0) == counts(pending=3)
    assert len(toy.open(partial=True)) == 3
    assert toy.planned_run() == counts(encoded=1, reused=2)
    assert toy.features()["a.zip::1.mp4"] == list(b"12345678")


def test_a_row_that_moves_to_another_tar_is_served_once_and_as_it_is_now(toy):
    names = [next(name for name in (f"{n}.tgz" for n in range(9)) if shard_of(name, 2) == shard) for shard in (0, 1)]
    for name, shards in zip(names, ([0, 1], [1]), strict=True):
        pack(toy.folder / name, {"a.mp4": name.encode()})
        toy.list({"id": "a", "target": f"{name}::a.mp4"})
        toy.mill(shards=shards)
    assert [sample.tensors["features"].tolist() for sample in toy.open()] == [list(names[1].encode())]


def test_a_link_reaches_only_the_archives_own_members(toy):
    (private := toy.folder / "private.mp4").write_bytes(b"private!")
    members = {
        "x/a.mp4": b"12345678",
        "x/b.mp4": "link",
        "x/link": "a.mp4",
        "out.mp4": str(private),
        "up.mp4": "../private.mp4",
    }
    toy.set["samples"] = f"data/{pack(toy.folder / 'data/a.tar', members).name}"
    assert toy.planned_run() == counts(encoded=1, reused=1, failed=2)
    assert list(toy.features().values()) == [list(b"12345678")] * 2
    assert all("not in the archive" in failure["message"] for failure in toy.json("failures"))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz", "a.tar.bz2"])
@pytest.mark.parametrize("harm", ["cut", "cut between members", "hole"])
def test_a_damaged_archive_is_a_failure_and_gives_no_wrong_bytes(toy, name, harm):
    members = noise(6, size=512 * 40)
    whole, middle = pack(toy.folder / name, members).read_bytes(), 3 * 512 * 41
    rest = bytes(range(256)) * 2 + whole[middle + 512 :] if harm == "hole" else b""
    (toy.folder / name).write_bytes(whole[: middle - 99 * (harm == "cut")] + rest)
    toy.set["samples"] = name
    assert toy.mill()["failed"]
    assert all("copy the archive again" in failure["message"] for failure in toy.json("failures"))
    assert all(found == list(members[id.split("::")[1]][-8:]) for id, found in toy.features(partial=True).items())
    (toy.folder / name).write_bytes(whole)
    assert toy.mill()["failed"] == 0 and len(toy.open()) == 6


def test_a_compressed_tar_whose_end_is_zeros_gives_no_wrong_bytes(project):
    members = {name: data.hex().encode() for name, data in noise(4, size=2000).items()}
    whole = (path := pack(project.folder / "a.tgz", members)).read_bytes()
    for size in range(len(whole) // 4, len(whole) - 99, 97):
        path.write_bytes(whole[:size].ljust(len(whole), b"\0"))
        for name, entry in entries_of(path).items():
            assert entry.problem or entry.sha256 == hashlib.sha256(members[name]).hexdigest()


def test_a_hard_link_keeps_what_it_was_linked_to(tmp_path):
    with tarfile.open(pack(tmp_path / "a.tar", {"a.mp4": b"old"}), "a") as archive:
        link = tarfile.TarInfo("b.mp4")
        link.type, link.linkname = tarfile.LNKTYPE, "a.mp4"
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("a.mp4"))
    assert {name: entry.size for name, entry in entries_of(tmp_path / "a.tar").items()} == {
        "a.mp4": 0,
        "b.mp4": 3,
    }


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_only_captions_are_kept_in_a_listing(tmp_path, name):
    members = {"a.txt": b"x" * 99_999, "a.mp4": b"", "poses.txt": b"x" * 99_999, "readme.txt": b"x"}
    entries = entries_of(pack(tmp_path / name, members))
    assert {name: entry.text for name, entry in entries.items() if entry.text} == {"a.txt": members["a.txt"]}


def test_many_rows_of_one_big_member_unpack_it_once(toy, passes):
    pack(toy.folder / "a.tgz", noise(1))
    toy.config["scratch"]["max_gb"] = 0.00003
    toy.list(*({"id": str(n), "target": "a.tgz::0.mp4", "start": n} for n in range(9)))
    assert toy.mill() == counts(encoded=9) and passes["read"] == 1


@pytest.mark.parametrize(
    ("key", "joined"),
    [
        ("train/1.mp4", True),
        ("/data/set/train/1.mp4", True),
        ("train\\1.avi", True),
        ("1.mp4", True),
        ("val/1.mp4", False),
        ("val.zip::set/train/1.mp4", False),
    ],
)
def test_a_record_never_lands_on_a_video_in_another_folder(project, key, joined):
    pack(project.folder / "a.zip", {"set/train/1.mp4": b"", "other.mp4": b""})
    project.list({"id": key}, {"id": "other"}, name="notes.jsonl")
    project.set["annotations"] = "notes.jsonl"
    assert len(project.rows(name="a.zip")) == 1 + joined


def test_a_member_larger_than_scratch_is_refused_by_name(toy):
    toy.set["samples"] = pack(toy.folder / "a.zip", {"big.mp4": bytes(3_000_000), "a.mp4": b"12345678"}).name
    toy.config["scratch"]["max_gb"] = 0.001
    assert toy.mill() == counts(encoded=1, failed=1)
    assert "over scratch.max_gb" in toy.json("failures")[0]["message"]


def test_zip_names_as_macos_and_windows_write_them(toy):
    whole = pack(toy.folder / "a.zip", {"XX.mp4": b"1", "dir\\Y.mp4": b"2"}).read_bytes()
    rows = toy.rows(whole.replace(b"XX.mp4", "é.mp4".encode()).replace(b"Y.mp4", b"\x81.mp4"), "a.zip")
    assert [row["id"] for row in rows] == ["a.zip::dir/%81.mp4", "a.zip::é.mp4"]
    assert toy.mill() == counts(encoded=2)


def test_annotations_are_joined_by_id_path_or_stem_and_what_is_left_out_is_counted(project):
    names = ["x/a.mp4", "x/b.v2.mp4", "x/twin.mp4", "y/twin.mp4", "x/alone.mp4"]
    pack(project.folder / "a.zip", dict.fromkeys(names, project.clip("a.mp4").read_bytes()))
    records = [
        {"id": "a.zip::x/a.mp4", "caption": "whole", "start": 999},
        {"video": "x/a.mp4", "caption": "path", "crop": "none"},
        {"id": "a", "caption": "stem"},
        {"id": "b.v2"},
        {"id": "twin"},
        {"id": "elsewhere/a.mp4"},
        {"id": "nobody"},
    ]
    project.list(*records, "{broken", name="notes.jsonl")
    project.set.update(samples="a.zip", annotations="notes.jsonl")
    result = project.cli("run", "--json")
    assert json.loads(result.stdout).items() >= counts(encoded=1, reused=1, failed=3).items()
    assert (
        "videos without a record, left out: 1" in result.stderr
        and "records without a video, left out: 2" in result.stderr
    )
    assert [sample.row["annotations"] for sample in project.open()] == [records[:3], records[3:4]]
    said = project.cli("failures").stdout
    assert said.count("line 5 names 'twin', which fits 'a.zip::x/twin.mp4', 'a.zip::y/twin.mp4'") == 2
    assert "notes.jsonl line 8: '{broken' is not JSON" in said

    (project.folder / "notes.csv").write_text("Name;Words\nalone;a dog\n")
    project.set.update(annotations="notes.csv", columns={"id": "Name"})
    assert project.planned_run() == counts(reused=1)
    (project.folder / "notes.csv").write_text("Name;Words\nalone;a cat\n")
    assert project.rows()[0]["annotations"] == [{"Name": "alone", "Words": "a cat"}]
