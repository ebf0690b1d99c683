"""Lists, media, archives and the store on S3: on moto, and among the slow tests on MinIO."""

import gzip
import io
import json
import random
from collections import Counter

import pandas as pd
import pytest
from torch.utils.data import DataLoader

from latentmill.errors import MachineFault, UsageError
from latentmill.locations import Location
from latentmill.s3 import client, reading
from latentmill.scratch import Scratch
from latentmill.stamps import Stamps
from latentmill.store import Store
from tests.project import counts
from tests.test_archives import pack
from tests.test_leases import before_the_first_save
from tests.toy import diary, toy_rows

pytestmark = pytest.mark.usefixtures("warm_workers")


def put_rows(toy, bucket, count, size=8, **fields):
    """The list, the media and the store all go into the bucket."""
    rows = [{"id": str(n), "target": f"clips/{n}/a.bin", **fields} for n in range(count)]
    for n, row in enumerate(rows):
        bucket.put(f"in/{row['target']}", b"%0*d" % (size, n))
    put_list(toy, bucket, rows)
    return rows


def put_list(toy, bucket, rows):
    bucket.put("in/walks.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    toy.set["samples"], toy.config["store"] = bucket.url("in/walks.jsonl"), bucket.url("store")


def expected(count):
    return {str(n): list(b"%08d" % n) for n in range(count)}


def test_videos_on_s3_give_the_members_that_they_give_on_a_disk(project, bucket):
    project.clip("in/é +%20/a.mp4"), project.clip("in/b.mp4"), (project.folder / "in/bad.mp4").write_bytes(b"no")
    targets = {"a": "../é +%20/a.mp4", "b": "./../b.mp4", "bad": "../bad.mp4", "none": "none.mp4"}
    (project.folder / "in/lists").mkdir()
    project.list(*({"id": id, "target": target} for id, target in targets.items()), name="in/lists/walks.jsonl")
    project.set["samples"] = "in/lists/walks.jsonl"
    project.mill()
    on_disk = project.features()

    bucket.upload(project.folder / "in")
    project.set["samples"] = bucket.url("lists/walks.jsonl")
    assert project.run() == counts(reused=2, failed=2)
    project.config["store"] = bucket.url("store/")
    assert project.run() == counts(encoded=2, failed=2)
    assert project.features() == on_disk and project.open()["a"].path.startswith(bucket.url("store/walks/enc/"))
    assert [sample.id for sample in DataLoader(project.open(), batch_size=None, num_workers=1)] == ["a", "b"]
    bad, none = project.json("failures")
    assert bad["message"].startswith("'../bad.mp4' cannot be decoded") and none["kind"] == "missing_media"
    assert project.json("probe", bucket.url("b.mp4"))[0]["frames"] == 12
    assert not list((project.folder / "scratch").iterdir())


def test_a_store_can_be_copied_into_a_bucket(toy, bucket):
    toy.list(*toy_rows(toy, 3))
    toy.mill()
    bucket.upload(toy.store)
    toy.config["store"] = bucket.url("")
    assert toy.features() == expected(3) and toy.mill() == counts(reused=3)


def test_an_object_is_fetched_once_and_again_only_if_its_bytes_change(toy, bucket):
    rows = put_rows(toy, bucket, 3)
    put_list(toy, bucket, [*rows, *(rows[0] | {"id": f"cut{n}", "start": n} for n in range(1, 7))])
    assert toy.json("plan")[0]["to_encode"] == 9 and not bucket.asked("GET", ".bin")
    assert toy.mill() == counts(encoded=9)
    assert len(fetches := bucket.asked("GET", ".bin")) == 3 and all("If-Match" in each.headers for each in fetches)

    bucket.put("in/clips/0/a.bin", b"00000000"), bucket.put("in/clips/1/a.bin", b"changed!")
    bucket.delete("in/clips/2/a.bin"), bucket.requests.clear()
    assert toy.mill() == counts(encoded=1, reused=8) and toy.features()["1"] == list(b"changed!")
    assert [request.key for request in bucket.asked("GET", ".bin")] == ["in/clips/1/a.bin"]
    assert toy.json("run")[0]["media_gone"] == 1


def test_an_object_that_is_replaced_in_mid_download_gives_no_tensor(toy, bucket, monkeypatch):
    def replace(request):
        if request.headers.get("Range") == "bytes=4-7":
            bucket.put(request.key, b"replaced")

    monkeypatch.setattr(reading, "PIECE", 4)
    put_rows(toy, bucket, 1)
    bucket.fault = replace
    assert toy.mill() == counts(failed=1) and "replaced or deleted" in toy.json("failures")[0]["message"]
    assert toy.mill() == counts(encoded=1) and toy.features() == {"0": list(b"replaced")}


def test_copies_stay_within_the_scratch_limit(toy, bucket, monkeypatch):
    most, new_file = [0], Scratch.new_file

    def measuring(scratch):
        most[0] = max(most[0], len(list(scratch.folder.glob("copy-*"))) + 1)
        return new_file(scratch)

    monkeypatch.setattr(Scratch, "new_file", measuring)
    rows = put_rows(toy, bucket, 12, size=100_000)
    bucket.put("in/big.bin", bytes(700_000)), put_list(toy, bucket, [*rows, {"target": "big.bin"}])
    toy.config["scratch"]["max_gb"] = 0.0006
    assert toy.mill() == counts(encoded=12, failed=1) and 2 <= most[0] <= 3
    assert "over scratch.max_gb" in toy.json("failures")[0]["message"]


def test_a_run_with_nothing_to_do_asks_by_the_page_and_not_by_the_row(toy, bucket, monkeypatch):
    def requests_for(rows):
        put_rows(toy, bucket, rows)
        toy.mill(), bucket.requests.clear()
        assert toy.mill() == counts(reused=rows)
        assert {request.method for request in bucket.requests} <= {"GET", "HEAD"}
        return len(bucket.requests)

    few = requests_for(10)
    assert requests_for(40) <= few + 1 <= 30


def test_stamps_from_listings_equal_those_of_each_object(bucket, monkeypatch):
    """Pages of 7, with wanted keys dense and sparse, present and absent, and asked for in several turns."""
    dice, page = random.Random(6), client.page
    monkeypatch.setattr("latentmill.s3.stamps.page", lambda *args, **more: page(*args, **more, MaxKeys=7))
    keys = sorted(
        {"/".join(dice.choices(["a", "a-", "ab", "é", "z z"], k=dice.randint(1, 3))) + ".x" for _ in range(150)}
    )
    for key in (there := dice.sample(keys, 60)):
        bucket.put(key, key)
    truth = {address: Location.of(address).stamp() for address in map(bucket.url, keys)}
    assert sum(map(bool, truth.values())) == len(there)
    for _ in range(6):
        stamps, _ = Stamps(), bucket.requests.clear()
        for count in (dice.randint(1, 9), 30, len(keys), 5):
            start = dice.randrange(len(keys) - count + 1)
            some = dice.choice([dice.sample(list(truth), count), list(truth)[start : start + count]])
            assert stamps.of(some, more_to_come=True) == [truth[address] for address in some]
        assert len(bucket.requests) < len(keys) / 2

    bucket.fault = lambda request: 403 if "list-type" in request.query else None
    odd = ["s3://no-such-bucket/a", "s3://no-such-bucket/b", "s3://bad name/a", bucket.url("x" * 2000), "s3://"]
    assert Stamps().of([*list(truth)[:9], *odd]) == [*list(truth.values())[:9], *[None] * 5]


def test_each_kind_of_list_gives_the_rows_that_it_gives_on_a_disk(project, bucket):
    table, folder = pd.DataFrame({"video": ["a.mp4", "b.mp4"], "caption": ["NA", "é"]}), project.folder / "in"
    for name in ("clips/x/a.mp4", "clips/x/a.txt", "clips/b.MOV", "clips/.hidden/c.mp4", "clips/y/x/d.mp4"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True), (folder / name).write_text("a dog")
    table.to_csv(folder / "a.csv", index=False), table.to_parquet(folder / "clips/a.parquet")
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(table.to_json(orient="records", lines=True).encode()))
    pack(folder / "a.zip", {"a.mp4": b"1", "a.txt": b"a cat"}), pack(folder / "clips/b.tgz", {"b.mp4": b"2"})
    bucket.upload(folder, "in/"), bucket.put("in/clips/empty/", b"")
    globs = ["*.csv", "*", "clips/*", "**/*.mp4", "*/x", "clips/**", "clips/[xy]/*.mp4", "**/*.tgz"]
    for name in ["a.csv", "clips/a.parquet", "a.jsonl.gz", "a.zip", "clips", "clips/", *globs]:
        assert project.rows(name=bucket.url(f"in/{name}")) == project.rows(name=f"in/{name}"), name
    for name, words in [("in/a.jsonl", "does not exist"), ("in/*.none", "nothing matches")]:
        with pytest.raises(UsageError, match=words):
            project.rows(name=bucket.url(name))

    project.set.update(annotations=bucket.url("in/a.csv"))
    assert project.rows(name=bucket.url("in/clips"))[1]["annotations"] == [{"video": "a.mp4", "caption": "NA"}]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_is_read_by_ranges_or_else_once(toy, bucket, name):
    members = {f"{n}.mp4": random.Random(n).randbytes(400_000) + b"%08d" % n for n in range(6)}
    bucket.put(name, pack(toy.folder / name, members).read_bytes())
    toy.set["media_root"] = bucket.url("")

    def passes(*numbers):
        bucket.requests.clear(), toy.list(*({"id": str(n), "target": f"{name}::{n}.mp4"} for n in numbers))
        toy.mill()
        assert toy.features() == {str(n): list(b"%08d" % n) for n in numbers}
        spans = (map(int, request.headers["Range"][6:].split("-")) for request in bucket.asked("GET", name))
        return sum(min(last, 2_400_000) - first for first, last in spans) / 2_400_000

    passes(0)
    assert passes(0, 5) < (1.1 if name.endswith(".gz") else 0.4)
    assert passes(*range(6)) < 1.3


@pytest.mark.parametrize("fault", [503, 409, "stall", "cut off", "lose the answer"])
def test_a_passing_fault_of_any_request_is_retried(toy, bucket, fault, monkeypatch):
    def first_tries(request):
        tries[request[:3]] += 1
        return fault if tries[request[:3]] == 1 and (fault != "stall" or request.key.endswith(".bin")) else None

    monkeypatch.setattr(client, "READ_SECONDS", 0.5)
    put_rows(toy, bucket, 3)
    tries, bucket.fault = Counter(), first_tries
    assert toy.mill() == counts(encoded=3) and toy.features() == expected(3)
    assert len(diary(toy, "encode")) == 3 and not toy.blobs("leases/000-of-002")


@pytest.mark.parametrize(("ending", "status", "tries"), [(".bin", 503, 10), (".safetensors", 403, 1)])
def test_a_lasting_fault_is_the_machines_and_its_retries_are_bounded(toy, bucket, ending, status, tries):
    put_rows(toy, bucket, 1)
    bucket.fault = lambda request: status if request.key.endswith(ending) and request.method != "HEAD" else None
    with pytest.raises(MachineFault, match=f"s3://{bucket.name}/.*{ending}"):
        toy.mill()
    assert len(bucket.asked("GET", ending) + bucket.asked("PUT", ending)) == tries
    assert toy.json("status")[0].items() >= {"failed": 0, "pending": 1}.items()


def test_a_server_that_ignores_conditions_is_refused(toy, bucket):
    put_rows(toy, bucket, 1)
    for header in ("If-None-Match", "If-Match"):
        bucket.fault = lambda request, header=header: "ignore conditions" if header in request.headers else None
        result = toy.cli("run")
        assert result.exit_code == 2 and "does not honour If-None-Match and If-Match" in result.stderr
        assert not toy.blobs()


def test_a_wrong_bucket_or_no_credentials_is_one_message(toy, bucket, monkeypatch):
    toy.list(*toy_rows(toy, 1))
    toy.config["store"] = "s3://no-such-bucket/store"
    assert "there is no bucket 'no-such-bucket'" in toy.cli("status").stderr
    toy.config["store"], toy.set["media_root"] = "store", "s3://no-such-bucket"
    assert "there is no bucket 'no-such-bucket'" in toy.cli("plan").stderr
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY"), client._connect.cache_clear()
    result = toy.cli("run")
    assert result.exit_code == 2 and "needs AWS credentials" in result.stderr


@pytest.mark.slow
def test_omni_is_exported_from_a_bucket_in_place_and_to_a_folder(h3, bucket):
    h3.clip("a.mp4", 24, size=(96, 64), rate=24), h3.list({"id": "a", "target": "a.mp4", "text": "a dog"})
    h3.config["store"] = bucket.url("store")
    assert h3.mill() == counts(encoded=1)
    [done], [again] = (h3.json("export", "walks", "--format", "omni") for _ in range(2))
    index = json.load(io.BytesIO(Store.at(done["folder"]).storage.read("index.00000.jsonl").data))
    assert done["written"] and not again["written"] and f"{done['folder']}/{index['member']}" == h3.open()["a"].path
    h3.json("export", "walks", "--format", "omni", "--to", str(h3.folder / "out"))
    assert (h3.folder / "out" / index["member"]).read_bytes() == Store.at(done["folder"]).storage.read(
        index["member"]
    ).data


def test_one_forbidden_object_fails_the_run_only_after_all_other_rows(toy, bucket):
    put_rows(toy, bucket, 6)
    bucket.fault = lambda request: 403 if request.key == "in/clips/0/a.bin" else None
    with pytest.raises(MachineFault, match=r"S3 refused .*in/clips/0/a\.bin"):
        toy.mill()
    assert toy.json("status")[0].items() >= {"done": 5, "failed": 0, "pending": 1}.items()


def test_a_merge_does_not_bring_back_the_member_of_an_objects_old_bytes(toy, bucket, monkeypatch):
    put_rows(toy, bucket, 2)
    toy.set["shards"] = 1
    before_the_first_save(monkeypatch, lambda: (bucket.put("in/clips/0/a.bin", b"replaced"), toy.mill()))
    toy.mill()
    assert toy.features()["0"] == list(b"replaced")


def test_a_zip_that_could_not_be_read_is_not_remembered_as_damaged(toy, bucket, monkeypatch):
    def archived(address, stamp, start, length):
        raise FileNotFoundError(2, "it is archived, and must be restored", address)

    bucket.put("a.zip", pack(toy.folder / "a.zip", {"a.mp4": b"12345678"}).read_bytes())
    toy.list({"target": bucket.url("a.zip::a.mp4")})
    with monkeypatch.context() as patch:
        patch.setattr(reading, "_read", archived)
        assert toy.mill() == counts(failed=1) and toy.json("failures")[0]["kind"] == "missing_media"
    assert toy.mill() == counts(encoded=1)
