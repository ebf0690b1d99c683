"""`verify` and `gc`."""

import time
from pathlib import Path

import pytest

import latentmill
from latentmill import sweep
from tests.project import counts
from tests.test_archives import pack
from tests.test_leases import leases_of
from tests.toy import diary, toy_rows

pytestmark = pytest.mark.usefixtures("warm_workers")


def flip_a_bit(project, name, at=-3):
    data = bytearray((blob := project.storage.read(name)).data)
    data[at] ^= 4
    assert project.storage.write(name, bytes(data), blob.tag)


def gc(project, *words, status=0):
    """How many of each kind were found, and deleted."""
    return {line["kind"]: (line["found"], line["deleted"]) for line in project.json("gc", *words, status=status)}


def collect(project, **options):
    return {kind: deleted for kind, (_, deleted) in gc(project, "--delete", "--older-than", "0s", **options).items()}


def test_one_flipped_bit_is_found_by_verify_and_by_the_reader_and_is_repaired(toy, anywhere):
    toy.list(*toy_rows(toy, 3))
    toy.mill()
    before, path = toy.features(), toy.open()["1"].path
    assert toy.json("verify")[0].items() >= {"members": 3, "damaged": 0}.items()
    flip_a_bit(toy, path[path.index("walks/enc") :])
    with pytest.raises(
        latentmill.DamagedMember, match=r"row '1' does not match .*latentmill verify walks/enc --repair"
    ):
        toy.open()["1"]
    for _ in range(2):
        assert toy.json("verify", status=1)[0]["damage"] == [
            {"id": "1", "path": path, "problem": "does not match its checksum"}
        ]
    assert "removed; `latentmill run walks/enc`" in toy.cli("verify", "--repair").stdout
    assert toy.json("status")[0]["pending"] == 1 and toy.json("plan")[0]["reasons"] == {"left pending": 1}
    assert toy.mill(changes_only=True)["encoded"] == 1
    assert toy.features() == before and toy.cli("verify").exit_code == 0


def test_a_member_that_cannot_be_read_is_named_and_kept_and_the_others_are_still_repaired(toy):
    toy.list(*toy_rows(toy, 3))
    toy.mill()
    unreadable, _, missing = (Path(sample.path) for sample in toy.open())
    unreadable.unlink(), unreadable.mkdir(), missing.unlink()
    assert {each["id"] for each in toy.json("verify", "--repair", status=1)[0]["damage"]} == {"0", "2"}
    assert unreadable.is_dir() and toy.mill() == counts(encoded=1, reused=2)
    said = toy.cli("verify").stdout
    assert "row '0' could not be read (Is a directory), so mend or remove it" in said and "--repair" not in said
    unreadable.rmdir(), toy.cli("verify", "--repair")
    assert toy.mill() == counts(encoded=1, reused=2) and toy.cli("verify").exit_code == 0


def test_a_missing_member_and_a_flipped_bit_in_a_manifest_are_repaired(toy):
    toy.list(*toy_rows(toy, 6))
    toy.mill()
    Path(toy.open()[next(iter(toy.manifest().index))].path).unlink()
    [verdict] = toy.json("verify", "--repair", status=1)
    assert verdict["damage"][0]["problem"] == "is missing" and toy.mill() == counts(encoded=1, reused=5)

    flip_a_bit(toy, f"walks/{toy.blobs('000-of-002.parquet')[0]}", 60)
    with pytest.raises(latentmill.LatentmillError, match="is damaged"):
        toy.open()
    assert toy.json("verify", "--repair", status=1)[0]["damage"][0]["id"] is None
    assert toy.mill() == counts(reused=6)


def test_gc_deletes_only_what_has_been_unreferenced_for_long_enough(toy, anywhere, monkeypatch):
    def days_later(days):
        monkeypatch.setattr(sweep, "time", type("Clock", (), {"time": lambda: time.time() + days * 86400}))

    rows = toy_rows(toy, 3)
    toy.list(*rows), toy.mill()
    assert toy.cli("gc").stdout == "Nothing is unreferenced.\n"
    toy.list(rows[0]), toy.mill()
    assert gc(toy, "--delete").items() >= {"member": (2, 0), "part record": (4, 0), "old list file": (2, 0)}.items()

    toy.list(*rows[:2]), toy.mill(), days_later(6), gc(toy, "--delete")
    toy.list(rows[0]), toy.mill(), days_later(8)
    assert gc(toy)["member"] == (2, 0) and len(toy.blobs(".safetensors")) == 3
    assert gc(toy, "--delete")["member"] == (2, 1), "the one that was listed again waits anew"
    days_later(16), gc(toy, "--delete")
    assert gc(toy) == {} and len(toy.blobs(".safetensors")) == 1 and not toy.blobs("unreferenced.parquet")
    assert toy.mill() == counts(reused=1) and len(diary(toy, "encode")) == 3
    assert toy.cli("gc", "--older-than", "7").exit_code == 2


def test_an_old_contract_goes_only_once_readers_have_left_it(project, anywhere):
    project.list("a", "b"), project.mill()
    old = project.open().contract.id
    project.options["layer"] = 0
    project.mill(limit=1)
    assert collect(project) == {} and len(project.open()) == 2
    project.mill()
    assert collect(project) == {"old contract": 1} and not [name for name in project.blobs() if old in name]
    with pytest.raises(latentmill.NotReady, match="never completed a contract"):
        project.open(contract=old)


def test_gc_keeps_what_an_unfinished_run_will_want(toy):
    rows = toy_rows(toy, 4)
    toy.list(*rows), toy.mill()
    toy.set["shards"] = 3
    toy.list(*(row | {"text": "new"} for row in rows)), toy.mill(shards=[0], limit=0)
    assert set(collect(toy)) <= {"old list file"}
    toy.mill()
    assert sum("latents" in line["parts"][0] for line in diary(toy, "encode")) == 4
    assert collect(toy) == {"member": 4, "part record": 1, "old manifest": 2}

    for manifest in toy.store.rglob("*-of-003.parquet"):
        manifest.unlink()
    assert not any(collect(toy).values()) and "is kept" in toy.cli("gc").stdout
    assert toy.mill() == counts(reused=4)


def test_gc_deletes_nothing_while_a_run_holds_a_lease(toy):
    rows = toy_rows(toy, 2)
    toy.list(*rows), toy.mill(), toy.list(rows[0]), toy.mill()
    with leases_of(toy).kept() as run:
        run.take("000-of-002")
        assert collect(toy, status=1)["member"] == 0
    assert collect(toy)["member"] == 1


def test_an_in_place_export_is_a_reference_until_it_is_replaced_or_deleted(toy):
    rows = toy_rows(toy, 2)
    toy.list(*rows), toy.mill()
    member = Path(toy.open()["1"].path)
    (index := member.parents[2] / "index.00000.jsonl").write_text(
        f'{{"member": "{member.relative_to(member.parents[2])}"}}'
    )
    toy.list(rows[0]), toy.mill(), collect(toy)
    assert member.exists()
    toy.options["version"] = 2
    toy.mill(), collect(toy)
    assert member.exists()
    index.unlink()
    assert collect(toy) == {"old contract": 1}


def test_old_archive_listings_and_unfinished_writes_go(toy, anywhere):
    toy.set["samples"] = "a.zip"
    for content in (b"11111111", b"22222222"):
        pack(toy.folder / "a.zip", {"a.mp4": b"00000000", "b.mp4": content}), toy.mill()
    if anywhere:
        anywhere.direct.create_multipart_upload(Bucket=anywhere.name, Key="the store/walks/enc/half")
    else:
        (toy.store / "walks/enc/.1.tmp").write_bytes(b"half")
    lists_uploads = any(toy.storage.leftovers("walks/enc"))  # MinIO lists those of a whole key only
    assert collect(toy).items() >= {"archive listing": 1, **({"unfinished write": 1} if lists_uploads else {})}.items()
    assert not any(toy.storage.leftovers("walks")) and sum("archives/" in name for name in toy.blobs()) == 1


def test_rows_whose_media_are_gone_survive_a_list_that_is_briefly_short(toy):
    rows = toy_rows(toy, 4)
    toy.list(*rows), toy.mill()
    before = toy.features()
    for row in rows:
        (toy.folder / row["target"]).unlink()
    toy.list(rows[0]), toy.mill(), gc(toy, "--delete"), toy.list(*rows)
    assert toy.planned_run() == counts(reused=4) and toy.features() == before


def test_a_missing_manifest_is_damage_and_so_is_a_missing_store(toy):
    assert toy.cli("verify").exit_code == 1
    toy.list(*toy_rows(toy, 1)), toy.mill()
    next(toy.store.rglob("000-of-002.parquet")).unlink()
    assert toy.json("verify", status=1)[0]["damage"][0]["problem"] == "is missing"


def test_gc_stops_if_its_lease_has_lapsed(toy, monkeypatch):
    rows = toy_rows(toy, 2)
    toy.list(*rows), toy.mill(), toy.list(rows[0]), toy.mill()
    monkeypatch.setattr("latentmill.heartbeat.LASTS", -1)
    assert "lost its lease" in toy.cli("gc", "--delete", "--older-than", "0s").stderr and len(toy.members()) == 2
