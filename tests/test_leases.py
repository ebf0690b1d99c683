"""Runs that overlap divide the work, and lose nothing even if their leases fail them."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from latentmill import heartbeat, helping, leases, mill, rota
from latentmill.heartbeat import Heartbeat
from latentmill.leases import Leases
from latentmill.ledger import Ledger
from latentmill.store import Store
from tests.project import counts
from tests.toy import diary, toy_rows

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    for module in (mill, leases, rota, helping):
        monkeypatch.setattr(module, "POLL", 0.05)


def leases_of(project):
    return Leases(Store.at(project.store).set("walks").asset("enc"))


def plant(project, name, **beat):
    lease = {"holder": "another", "heartbeat": asdict(replace(Heartbeat.now(), **beat))}
    project.storage.write(f"walks/enc/leases/{name}", json.dumps(lease).encode())


def before_the_first_save(monkeypatch, action):
    """As if the run's lease had expired, and another run came meanwhile."""
    save = Ledger.save

    def interrupted(ledger):
        monkeypatch.setattr(Ledger, "save", save), monkeypatch.setattr(heartbeat, "LASTS", -1)
        action()
        return save(ledger)

    monkeypatch.setattr(Ledger, "save", interrupted)


def test_runs_side_by_side_encode_each_row_once_and_each_ends_with_all_finished(toy, anywhere, monkeypatch):
    toy.options["seconds"], toy.set["shards"] = 0.03, 4
    toy.list(*toy_rows(toy, 16))
    path = toy.save()
    monkeypatch.setattr(toy, "save", lambda: path)
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda _: toy.mill(helps=False), range(2)))
    assert sum(result["encoded"] for result in results) == len(diary(toy, "encode")) == 16
    assert [result["encoded"] + result["reused"] for result in results] == [16, 16]
    assert not [name for name in toy.blobs() if "leases" in name]


def test_a_held_shard_waits_until_its_lease_expires_while_free_ones_go_first(toy):
    toy.list(*toy_rows(toy, 6))
    plant(toy, "000-of-002", machine="elsewhere", at=(expiry := time.time() + 2) - heartbeat.LASTS)
    assert toy.mill(max_seconds=0) == counts(pending=6)
    assert toy.mill(helps=False) == counts(encoded=6) and time.time() > expiry
    free = set(Store.at(toy.store).set("walks").asset("enc").contracts()[0].manifest(1, 2).table["id"].to_pylist())
    assert {line["ids"][0] for line in diary(toy, "encode")[: len(free)]} == free


def test_the_lease_of_a_dead_process_on_this_machine_is_free_at_once(project):
    script = "from latentmill.heartbeat import *; print(Heartbeat.now().to_text(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        plant(project, "0", **json.loads(other.stdout.readline()))
        assert leases_of(project).take("0").pid == other.pid
        other.kill()
    assert leases_of(project).take("0") is None
    plant(project, "1", process="an earlier one with this id"), project.storage.write("walks/enc/leases/2", b"{")
    assert leases_of(project).take("1") is leases_of(project).take("2") is None


def test_a_lease_is_renewed_and_gc_and_runs_exclude_each_other(project, anywhere, monkeypatch):
    monkeypatch.setattr(heartbeat, "EVERY", 0.05), monkeypatch.setattr(heartbeat, "LASTS", 0.8)
    with leases_of(project).kept() as run, leases_of(project).kept() as gc:
        assert run.take("0") is None
        time.sleep(1)
        assert gc.take("0") and gc.take(leases.ALL)
        run.release("0")
        assert gc.take(leases.ALL) is None and run.take("0")
    assert not project.blobs()


def test_the_later_list_decides_the_rows_and_the_slower_run_finishes_them(toy, monkeypatch):
    rows, toy.set["shards"] = toy_rows(toy, 4), 1
    toy.list(*rows[:3])
    before_the_first_save(
        monkeypatch, lambda: (toy.list(rows[1], rows[2] | {"text": "new"}, rows[3]), toy.mill(limit=0))
    )
    assert toy.mill().items() >= {"failed": 0, "pending": 0}.items()
    assert {sample.id: sample.meta["text"] for sample in toy.open()} == {"1": "", "2": "new", "3": ""}
    assert sum("latents" in line["parts"][0] for line in diary(toy, "encode")) == 4


def test_for_the_same_inputs_a_member_beats_a_failure(toy, monkeypatch):
    toy.set["shards"] = 1
    toy.list(*toy_rows(toy, 1, trouble="refuse in prepare"))
    before_the_first_save(monkeypatch, lambda: ((toy.folder / "diary.go").touch(), toy.mill()))
    assert toy.mill() == counts(reused=1) and toy.open().ids == ["0"]


def test_a_slow_runs_member_of_older_bytes_is_not_served(toy, monkeypatch):
    toy.set["shards"] = 1
    toy.list(*toy_rows(toy, 1))
    before_the_first_save(monkeypatch, lambda: ((toy.folder / "0.bin").write_bytes(b"new bytes"), toy.mill()))
    toy.mill()
    assert toy.features() == {"0": list(b"ew bytes")} and len(diary(toy, "encode")) == 2


def test_a_run_that_stops_early_keeps_what_another_finished_meanwhile(toy, monkeypatch):
    toy.set["shards"] = 1
    toy.list(*toy_rows(toy, 4))
    before_the_first_save(monkeypatch, toy.mill)
    assert toy.mill(limit=1) == counts(encoded=1, reused=3) and len(toy.open()) == 4
