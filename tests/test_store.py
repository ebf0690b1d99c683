"""The storage seam, members, and the reader."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from torch.utils.data import DataLoader

import latentmill
from latentmill.contract import member_key
from latentmill.errors import BadRow, UsageError
from latentmill.member import Member, Part
from latentmill.store import ContractFolder
from latentmill.store.folder import _PIECE as PIECE
from latentmill.store.folder import FolderStorage
from latentmill.store.storage import update

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture
def storage(project, anywhere):
    return project.storage


def test_writes_are_conditional(storage):
    assert storage.read("a/b") is None and storage.stat("a/b") is None and not list(storage.list("a"))
    assert storage.write("a/b", b"1") and not storage.write("a/b", b"2")
    first = storage.read("a/b")
    assert first.data == b"1" and first.tag == storage.stat("a/b")
    assert storage.write("a/b", b"3", first.tag) and not storage.write("a/b", b"4", first.tag)
    storage.link("a/b", "a/c/d", b"3")
    storage.delete("a/b")
    assert list(storage.list("a")) == ["c/d"] and list(storage.folders("")) == ["a"]
    assert storage.read("a/c/d").data == b"3"
    assert not list(storage.leftovers("a"))


def test_blobs_are_listed_read_from_the_end_and_cleared(storage):
    for name, data in {"a/x": b"", "a/b/é y": b"12345", "a/.hidden": b"1", "ab/z": b"1"}.items():
        storage.write(name, data)
    assert sorted(storage.scan("a")) == [("b/é y", 5, storage.stat("a/b/é y")), ("x", 0, storage.stat("a/x"))]
    assert [blob.name for blob in storage.scan("a", deep=False)] == ["x"]
    assert [blob.name for blob in storage.scan("a", wanted=lambda name: "/" in name)] == ["b/é y"]
    assert list(storage.leaves("a")) == [("b", ["é y"])] and not list(storage.leaves("none"))
    assert [storage.read("a/b/é y", last).data for last in (2, 99)] == [b"45", b"12345"]
    assert storage.read("a/x", 2).data == b""
    storage.clear("a"), storage.clear("none"), storage.delete("none")
    assert list(storage.folders("")) == ["ab"]


def test_racing_updates_lose_nothing(storage):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: update(storage, "a/n", lambda old: b"%03d" % (int(old or 0) + 1)), range(24)))
    assert storage.read("a/n").data == b"024"


@pytest.mark.parametrize("size", [None, 0, 1, 4, 5, 6, 1 << 20])
def test_a_view_is_of_the_whole_blob_whatever_size_was_expected(storage, size):
    storage.write("a/b", b"12345"), storage.write("a/empty", b"")
    assert [storage.view(f"a/{name}", size) for name in ("b", "empty", "gone", "b/c")] == [b"12345", b"", None, None]


@pytest.mark.parametrize("size", [None, 5])
def test_a_read_that_fails_names_the_file(tmp_path, size):
    (tmp_path / "member").mkdir()
    with pytest.raises(IsADirectoryError, match=f"{tmp_path}/member"):
        FolderStorage(tmp_path).view("member", size)


@pytest.mark.parametrize("count", [0, 6])
def test_any_flipped_bit_or_lost_tail_of_a_member_is_found(count):
    part = Part(
        {"x": np.arange(count, dtype=np.float32).reshape(2, -1).T}, {"text": '"latentmill_xxh128":"' + "0" * 32}
    )
    data, key = Member.pack({"p": part}, {"p": "d"}, "meta").data, member_key({"p": "d"})
    assert np.array_equal(Member.check(data, key).part("p").tensors["x"], part.tensors["x"])
    assert Member.check(data, key).meta == part.meta
    for at in range(len(data)):
        for damaged in (data[:at], bytes([*data[:at], data[at] ^ 1 << at % 8, *data[at + 1 :]])):
            with pytest.raises(latentmill.DamagedMember, match="does not match its checksum"):
                Member.check(memoryview(damaged), key)
    with pytest.raises(latentmill.DamagedMember, match="another row"):
        Member.check(data, member_key({"p": "other"}))


@pytest.mark.parametrize("length", [PIECE - 1, PIECE, PIECE + 1, 4 * PIECE - 1, 4 * PIECE, 4 * PIECE + 99])
def test_a_member_that_is_read_in_pieces_is_checked_whole_whatever_size_was_expected(tmp_path, length):
    def pack(size):
        return Member.pack({"p": Part({"x": values[:size]})}, {"p": "d"}, "meta")

    values, key = np.random.default_rng(0).integers(256, size=length, dtype=np.uint8), member_key({"p": "d"})
    data, folder = bytes(pack(length - pack(length).start).data), ContractFolder(FolderStorage(tmp_path), "contract")
    (path := tmp_path / folder.member_name(key)).parent.mkdir(parents=True)
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in (1, 7, 50, 500, PIECE - 2, length - 1)]
    for size in (length, None, 1, PIECE, length - 1, length + 1):
        path.write_bytes(data)
        assert len(data) == length and folder.member(key, size).data.tobytes() == data
        for damaged in (*flipped, data[:-1], data + b"\0", b""):
            path.write_bytes(damaged)
            with pytest.raises(latentmill.DamagedMember, match="does not match its checksum"):
                folder.member(key, size)


@pytest.mark.parametrize("names", [[], ["x"], ['"},"', "A\n", "é\\", "z"]])
def test_a_member_gives_back_its_tensors_whatever_they_and_its_meta_are_named(names):
    tensors = {name: np.arange(3 * n, dtype=["<f4", "u1"][n % 2]).reshape(n, 3) for n, name in enumerate(names)}
    meta = {'"},"': {"latentmill_key": "other", "a": {"b": '"},\n'}}}
    member = Member.check(Member.pack({"p": Part(tensors, meta)}, {"p": "d"}, "meta").data, member_key({"p": "d"}))
    np.testing.assert_equal(member.part("p").tensors, tensors)
    np.testing.assert_equal(safetensors.numpy.load(bytes(member.data)), tensors)
    assert member.data == Member.pack({"p": Part(tensors, meta)}, {"p": "d"}, "meta").data
    assert member.meta == meta
    with pytest.raises(latentmill.DamagedMember, match="another row"):
        Member.check(member.data, "other")


def test_a_member_gives_back_its_tensors_whatever_the_length_of_its_header():
    for length in range(0, 70_000, 61):
        part = Part({"x": np.arange(3)}, {"text": "a" * length})
        member = Member.check(Member.pack({"p": part}, {"p": "d"}, "meta").data, member_key({"p": "d"}))
        assert member.tensor("x").tolist() == [0, 1, 2] and member.meta == part.meta


def test_a_type_that_could_not_be_read_back_is_not_stored():
    with pytest.raises(BadRow, match="'x' is float8_e4m3fn, which a member cannot hold"):
        Member.pack({"p": Part({"x": np.zeros(2, ml_dtypes.float8_e4m3fn)})}, {"p": "d"}, "meta")


def test_the_reader_serves_what_it_saw_and_refuses_damage(project):
    with pytest.raises(latentmill.NotReady, match="no run has begun a set 'walks'"):
        project.open()
    project.list("a", {"id": "b", "target": project.clip("b.mp4").name, "text": "NA"})
    project.run()
    dataset = project.open()
    project.list("a")
    project.run()

    assert len(dataset) == 2 and dataset.ids == ["a", "b"] and "b" in dataset and dataset[-1].id == "b"
    table = dataset.to_pandas()
    assert table.id.tolist() == ["a", "b"] and table.text[1] == "NA" and table.features_shape[0] == (8, 32)
    assert [sample.id for sample in DataLoader(dataset, batch_size=None, num_workers=1)] == ["a", "b"]
    with pytest.raises(KeyError):
        dataset["c"]
    with pytest.raises(latentmill.NotReady, match="did you mean 'enc'"):
        latentmill.open(project.store, "walks", "encs")
    with pytest.raises(latentmill.NotReady, match="never completed a contract"):
        project.open(contract="0123")

    path = Path(dataset["a"].path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(latentmill.DamagedMember, match="row 'a' does not match its checksum"):
        dataset["a"]
    path.unlink()
    with pytest.raises(latentmill.DamagedMember, match="row 'a' is missing"):
        dataset["a"]


def test_a_store_of_a_later_format_is_left_alone(project):
    project.list("{")
    project.run()
    (project.store / "walks/format.json").write_text(json.dumps({"format": 2}))
    assert "store format 2" in project.cli("run").stderr
    with pytest.raises(UsageError, match="upgrade latentmill"):
        project.open()


@pytest.mark.parametrize("pattern", ["manifests/*", "latest.json", "current.json", "samples/*.json"])
def test_a_damaged_record_is_named_and_deleting_it_mends_the_store(project, pattern):
    project.list("{")
    project.run()
    path = next(project.store.rglob(pattern))
    path.write_bytes(b"")
    result = project.cli("run")
    assert result.exit_code == 1 and f"{path} is damaged" in result.stderr
    path.unlink()
    assert project.run()["failed"] == project.open().failed == 1
