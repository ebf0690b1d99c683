"""Reading for training: joined sets, selections, snapshots and the stream."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import latentmill
from latentmill.reader import stream as streaming
from latentmill.reader.order import Occurrences
from tests.conftest import ROOT
from tests.project import Project
from tests.test_upkeep import collect
from tests.toy import toy_rows, use_toy

pytestmark = [pytest.mark.usefixtures("warm_workers"), pytest.mark.filterwarnings("ignore:This DataLoader will create")]
ROWS = 40


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Rows of three shapes, of which every seventh occurs twice."""
    with pytest.MonkeyPatch.context() as patch:
        use_toy(toy := Project(tmp_path_factory.mktemp("whole"), None), patch)
        rows = toy_rows(toy, ROWS)
        for n, row in enumerate(rows):
            (toy.folder / row["target"]).write_bytes(b"%0*d" % (4 + n % 3, n))
        toy.list(*(row | ({"epoch_repeats": "2"} if n % 7 == 0 else {}) for n, row in enumerate(rows)))
        toy.mill()
    return toy.open()


def occurrences(ids):
    return Counter({id: 1 + (int(id) % 7 == 0) for id in ids})


def ids_of(items):
    return [[sample.id for sample in item] if isinstance(item, list) else [item.id] for item in items]


def through_workers(stream, workers):
    """As a loader takes them, without its processes."""
    shares = []
    with pytest.MonkeyPatch.context() as patch:
        for worker in range(workers):
            patch.setattr(streaming, "get_worker_info", lambda id=worker: SimpleNamespace(id=id, num_workers=workers))
            shares.append(ids_of(stream))
    return [shares[step % workers][step // workers] for step in range(sum(map(len, shares)))]


readers = st.tuples(st.integers(1, 4), st.integers(1, 3), st.none() | st.integers(1, 3), st.floats(0, 1))


@given(
    st.lists(readers, min_size=1, max_size=3),
    st.lists(st.integers(0, 4), min_size=ROWS, max_size=ROWS),
    st.booleans(),
    st.integers(0, 3),
)
def test_no_sample_is_repeated_or_skipped_however_a_job_is_resumed_and_its_set_grows(whole, jobs, ages, shuffle, epoch):
    """Each job but the last stops at some step. A row is there from the job whose number is its age less two."""
    state, used = None, Counter()
    for number, (ranks, workers, batch, share) in enumerate(jobs):
        dataset = whole.select(id for id, age in zip(whole.ids, ages, strict=True) if age - 2 <= number)
        assume(len(dataset) > 3 * ranks * (batch or 1))
        streams = [dataset.stream(7, shuffle, rank, ranks, batch) for rank in range(ranks)]
        for stream in streams:
            stream.load_state_dict(state) if state else None
            stream.set_epoch(epoch)
        items = [through_workers(stream, workers) for stream in streams]
        assert {len(each) for each in items} == {len(streams[0])} and items[0] == ids_of(streams[0])
        steps = [list(chain(*step)) for step in zip(*items, strict=True)]
        assert all(len(step) == ranks * (batch or 1) for step in steps)
        assert not batch or all(len({int(id) % 3 for id in step}) == 1 for step in steps)
        taken = len(steps) if number == len(jobs) - 1 else round(share * len(steps))
        used.update(id for step in steps[:taken] for id in step)
        states = [stream.state_dict((state["consumed"] if state else 0) + taken) for stream in streams]
        assert all(each == states[0] for each in states)
        state = json.loads(json.dumps(states[0]))
    assert not used - occurrences(dataset.ids)
    sat_out = occurrences(id for id, age in zip(whole.ids, ages, strict=True) if age <= 2) - used
    by_shape = Counter(int(id) % 3 if batch else 0 for id in sat_out.elements())
    assert max(by_shape.values(), default=0) < ranks * (batch or 1)


def test_the_order_depends_on_the_seed_the_epoch_and_the_rows_only(whole):
    def order(dataset, seed=0, epoch=0, **options):
        (stream := dataset.stream(seed, **options)).set_epoch(epoch)
        return [sample.id for sample in stream]

    backwards = replace(whole, table=whole.table.take(np.arange(ROWS)[::-1]))
    assert order(whole) == order(backwards) and Counter(order(whole)) == occurrences(whole.ids)
    assert len({tuple(order(whole, seed, epoch)) for seed in range(3) for epoch in range(3)}) == 9
    assert order(whole, shuffle=False) == list(occurrences(whole.ids).elements())
    read = [chain(*(order(whole, 0, epoch, rank=rank, world_size=4) for rank in range(4))) for epoch in range(4)]
    assert len({tuple(sorted(each)) for each in read}) == 4, "other samples sit out each epoch"


def test_each_row_is_as_likely_in_each_place():
    all = Occurrences.of(list(map(str, range(8))), np.ones(8, int), np.zeros(8, int))
    places = np.array([all.keys(0, epoch).argsort() for epoch in range(4000)])
    assert np.abs((places[:, :, None] == np.arange(8)).mean(0) - 1 / 8).max() < 0.02


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_lasting_workers_follow_set_epoch_and_a_state_that_is_loaded(whole, start):
    stream = whole.stream(batch_size=2)
    loader = DataLoader(stream, None, num_workers=2, persistent_workers=True, multiprocessing_context=start)
    first, state = ids_of(loader), stream.state_dict(5)
    with pytest.raises(ValueError, match="needs the number `consumed`"):
        stream.state_dict()
    stream.set_epoch(1)
    assert ids_of(loader) == ids_of(stream) != first
    stream.load_state_dict(state)
    assert ids_of(loader) == first[5:]


@pytest.fixture
def no_worker_left():
    """A traceback keeps its loaders for the garbage collector, which then waits 5 s for each of their workers."""
    before = set(multiprocessing.active_children())
    yield
    for worker in set(multiprocessing.active_children()) - before:
        worker.terminate(), worker.join()


@pytest.mark.parametrize("workers", [0, 3])
def test_it_resumes_under_torchdatas_loader_on_a_set_that_has_grown(whole, workers, no_worker_left):
    def loader(dataset, state=None, epoch=1, **options):
        made = StatefulDataLoader(stream := dataset.stream(), num_workers=workers, **{"batch_size": None} | options)
        made.load_state_dict(state or {}), stream.set_epoch(epoch)
        return made

    early = whole.select(whole.ids[:30])
    used = ids_of(islice(first := loader(early), 7))
    used += ids_of(islice(second := loader(whole, first.state_dict()), 4))
    used += ids_of(third := loader(whole, second.state_dict()))
    used = Counter(id for [id] in used)
    assert not used - occurrences(whole.ids) and not occurrences(early.ids) - used
    assert len(ids_of(loader(whole, third.state_dict(), epoch=2))) == occurrences(whole.ids).total()
    with pytest.raises(ValueError, match="middle of epoch 1, and set_epoch chose 2"):
        next(iter(loader(whole, first.state_dict(), epoch=2)))
    if workers:
        list(islice(batching := loader(whole, batch_size=4, collate_fn=list), 2))
        with pytest.raises(ValueError, match="give the loader batch_size=None"):
            next(iter(loader(whole, batching.state_dict(), batch_size=4, collate_fn=list)))


@pytest.mark.parametrize(("workers", "stop"), [(0, 1), (3, 2), pytest.param(4, 5, marks=pytest.mark.slow)])
def test_a_checkpoint_on_an_epochs_last_step_leaves_the_next_epoch_whole(whole, workers, stop):
    def loader(state, epoch):
        made = StatefulDataLoader(
            stream := whole.select(whole.ids[1:7] + whole.ids[8:13]).stream(), None, num_workers=workers
        )
        made.load_state_dict(state), stream.set_epoch(epoch)
        return made

    list(islice(first := loader({}, 3), 11))
    assert not list(loader(first.state_dict(), 3))
    used = ids_of(islice(second := loader(first.state_dict(), 4), stop))
    assert used + ids_of(loader(second.state_dict(), 4)) == ids_of(loader({}, 4).dataset)


def test_a_state_after_an_epochs_last_item_stays_in_that_epoch(whole):
    (stream := whole.stream()).set_epoch(3), list(stream)
    (other := whole.stream()).load_state_dict(stream.state_dict()), other.set_epoch(3)
    assert (other.epoch, list(other)) == (3, [])


def test_a_wrong_state_or_setting_is_refused_by_name(whole, monkeypatch):
    state = whole.stream(1).state_dict(3)
    for other, words in [({}, "seed 1, and this stream has 0"), ({"seed": 0, "contract": "abc"}, "contract abc")]:
        with pytest.raises(ValueError, match=words):
            whole.stream().load_state_dict(state | other)
    (stream := whole.stream(1)).load_state_dict(state)
    for mistake, words in [
        (lambda: stream.state_dict(2), "consumed is 2"),
        (lambda: stream.set_epoch(-1), "epoch is -1"),
        (lambda: stream.load_state_dict({}), "the state has no"),
        (lambda: whole.stream(rank=2, world_size=2), "rank is 2"),
        (lambda: whole.stream(rank=1), "world_size is None"),
        (lambda: whole.stream(batch_size=30), "no step can be filled"),
        (lambda: whole.select([]).stream(), "no step can be filled"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()
    with pytest.raises(ValueError, match="joined False"):
        replace(whole, joined=True).stream(1).load_state_dict(state)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="call init_process_group before"):
        whole.stream()


def test_a_stream_reads_ahead_and_never_skips_a_member_that_is_gone(toy, anywhere, monkeypatch):
    def slowly(*args, read=streaming.Sample.read):
        threads.add(threading.current_thread()), time.sleep(0.01)
        return read(*args)

    toy.list(*toy_rows(toy, 12)), toy.mill()
    threads = set()
    monkeypatch.setattr(streaming.Sample, "read", slowly)
    stream = toy.open().stream(shuffle=False)
    assert {sample.id: sample.tensors["features"].tolist() for sample in stream} == toy.features()
    assert len(threads) > 2
    path = toy.open()["7"].path
    toy.storage.delete(path[path.index("walks/enc") :])
    with pytest.raises(latentmill.DamagedMember, match=r"row '7' is missing.*latentmill verify walks/enc --repair"):
        list(stream)


def test_a_sample_that_is_kept_is_untouched_by_later_reads_and_by_changes_to_its_twin(toy):
    toy.list(*toy_rows(toy, 12)), toy.mill()
    stream = toy.open().stream()
    kept = {sample.id: sample.tensors["features"][:] for sample in stream}
    for sample in chain(stream, stream):
        sample.tensors["features"].fill_(7)
    assert {id: features.tolist() for id, features in kept.items()} == toy.features()


def test_a_sample_holds_only_plain_values_so_that_a_framework_can_walk_it_to_move_its_tensors(toy):
    toy.list(*toy_rows(toy, 1)), toy.mill()
    assert {type(value) for value in vars(toy.open()[0]).values()} == {str, bytes, dict}


def test_sets_of_one_contract_are_joined_and_rows_selected(toy):
    rows = toy_rows(toy, 3)
    toy.list(*rows[:2]), toy.list(*rows[1:], name="drives.jsonl")
    toy.config["sets"]["drives"] = toy.set | {"samples": "drives.jsonl"}
    toy.mill("walks"), toy.mill("drives")
    both = toy.open(["walks", "drives"])
    assert both.ids == ["walks/0", "walks/1", "drives/1", "drives/2"] and both["drives/2"].row["id"] == "2"
    table = both.to_pandas()
    chosen = both.select(table[table.target != "1.bin"].id)
    assert [(sample.id, sample.path.split("/")[-6]) for sample in chosen] == [
        ("walks/0", "walks"),
        ("drives/2", "drives"),
    ]
    with pytest.raises(KeyError, match="'1' is not among"):
        both.select(["1"])
    toy.options["version"] = 2
    toy.mill("drives")
    with pytest.raises(latentmill.NotReady, match="version: 1 → 2"):
        toy.open(["walks", "drives"])
    assert len(toy.open(["walks", "drives"], contract=both.contract)) == 4


def test_a_snapshot_outlasts_its_rows_its_contract_and_gc_until_it_is_deleted(toy, anywhere):
    rows = toy_rows(toy, 3)
    toy.list(*rows[:2]), toy.mill()
    before = toy.features()
    assert (
        toy.json("snapshot", "walks/enc", "v1.0")
        == toy.json("snapshot", "walks", "v1.0")
        == toy.json("snapshot", "walks")
    )
    toy.list(rows[2]), toy.mill(), collect(toy)
    assert "of other rows" in toy.cli("snapshot", "walks/enc", "v1.0").stderr
    toy.options["version"] = 2
    toy.mill(), collect(toy)
    assert toy.features(snapshot="v1.0") == before and toy.json("verify")[0]["members"] == 3
    path = toy.open(snapshot="v1.0")["0"].path
    toy.storage.delete(path[path.index("walks/enc") :])
    assert "the snapshot v1.0 keeps it" in toy.cli("verify").stdout
    assert toy.cli("snapshot", "walks/enc", "../up").exit_code == 2
    with pytest.raises(latentmill.NotReady, match=r"did you mean 'v1\.0'"):
        toy.open(snapshot="v1")
    toy.json("snapshot", "walks/enc", "v1.0", "--delete")
    assert collect(toy) == {"old contract": 1}


def torchrun(*command, cwd):
    """The processes meet through files, since torch's TCP store listens on every address."""
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={cwd}/agents", "--rdzv-conf=store_type=file"]
    launcher = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    command = [*launcher, *command, "--init-method", f"file://{cwd}/ranks"]
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


@pytest.mark.slow
def test_the_example_stops_on_two_processes_and_resumes_on_one(project):
    project.list(*(f"c{n}" for n in range(14))), project.mill()
    command = [ROOT / "examples/train.py", "store", "walks", "enc"]
    said = torchrun(*command, "--stop-after", "2", cwd=project.folder)
    assert sorted(line.split()[3] for line in said.splitlines()) == ["0", "0", "1", "1"]
    said += subprocess.check_output([sys.executable, *command], cwd=project.folder, text=True)
    for epoch in "01":
        read = [id for line in map(str.split, said.splitlines()) if line[1] == epoch for id in line[7:]]
        assert sorted(read) == sorted(project.open().ids)


@pytest.mark.slow
def test_ranks_that_opened_different_rows_all_use_rank_zeros(toy):
    toy.list(*toy_rows(toy, 8)), toy.mill()
    (toy.folder / "job.py").write_text(
        "import os, sys, psutil, latentmill, torch.distributed as dist\n"
        "dist.init_process_group('gloo', sys.argv[-1], rank=int(os.environ['RANK']), world_size=2)\n"
        "sockets = psutil.Process().net_connections() + psutil.Process().parent().net_connections()\n"
        "assert {each.laddr.ip for each in sockets} == {'127.0.0.1'}\n"
        "ds = latentmill.open('store', 'walks', 'enc')\n"
        "ds = ds if dist.get_rank() else ds.select(ds.ids[:4])\n"
        "print(''.join(f'{sample.id} ' for sample in ds.stream()), end='')\n"
        "try: ds.stream(seed=dist.get_rank())\n"
        "except ValueError as error: print(str(error).split()[4] + ' ', end='')\n"
        "dist.destroy_process_group()\n"
    )
    assert sorted(torchrun("job.py", cwd=toy.folder).split()) == [*"0123", "seed", "seed"]
