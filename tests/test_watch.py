"""Sensors and schedules, tick by tick, with the runs that they ask for carried out in this process."""

import time
from dataclasses import replace
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test
from hypothesis import given
from hypothesis import strategies as st

from assets.partitions import range_tags, shards_of_run
from latentmill import heartbeat, journey
from latentmill.errors import UsageError
from latentmill.heartbeat import Heartbeat
from latentmill.rows import shard_of
from latentmill.watch import STEADY_GROWTH, look, ranges
from orchestration import liveness, requests
from orchestration.build import build_definitions
from tests.toy import diary, toy_rows

pytestmark = pytest.mark.usefixtures("warm_workers")


class Daemon:
    def __init__(self, project, instance):
        self.project, self.instance, self.cursor = project, instance, None
        self.definitions = build_definitions(project.load())

    def tick(self, name="watch__walks"):
        self.project.save()
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=self.definitions)
        tick = self.definitions.resolve_sensor_def(name).evaluate_tick(context)
        self.cursor, self.said = tick.cursor, tick.skip_message
        return tick.run_requests

    def backfill(self):
        context = dg.build_schedule_context()
        context._instance = context._instance_ref = self.instance  # it would want one on disk
        return self.definitions.resolve_schedule_def("backfill__walks__enc").evaluate_tick(context).run_requests

    def carry_out(self, asked):
        return [
            build_definitions(self.project.load())
            .resolve_job_def(request.job_name)
            .execute_in_process(request.run_config, self.instance, tags=request.tags, raise_on_error=False)
            for request in asked
        ]

    def follow(self):
        """A list that has changed takes two ticks."""
        assert not self.tick() and "holds still" in self.said
        return self.carry_out(self.tick())

    def queue(self, shards, **tags):
        tags |= range_tags(shards, self.project.set["shards"])
        return create_run_for_test(self.instance, "walks__enc__encode", status=dg.DagsterRunStatus.STARTING, tags=tags)


@pytest.fixture
def daemon(toy):
    toy.set.update(watch=True, schedule="0 2 * * *", priority=3, shards=4)
    with dg.DagsterInstance.ephemeral() as instance:
        yield Daemon(toy, instance)


def spans(asked):
    return [shards_of_run(request.tags, 4) for request in asked]


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(requests, "time", SimpleNamespace(time=lambda: now() + seconds))


def test_the_sensor_encodes_what_is_new_and_confirms_nothing_else(toy, daemon):
    rows = toy_rows(toy, 6)
    toy.list(*rows[:5]), daemon.follow()
    assert not daemon.tick() and "is complete" in daemon.said

    (toy.folder / "0.bin").write_bytes(b"other bytes"), toy.list(*rows)
    [run] = daemon.follow()
    assert [event.partition for event in run.get_asset_materialization_events()] == [f"00{shard_of('5', 4)}-of-004"]
    assert run.dagster_run.tags["dagster/priority"] == "3" and len(toy.open()) == len(diary(toy, "encode")) == 6

    daemon.carry_out(daemon.backfill())
    assert toy.features()["0"] == list(b"er bytes") and not daemon.tick()


def test_it_comes_back_for_pending_rows_and_for_failures_that_are_due(toy, daemon, monkeypatch):
    monkeypatch.setattr(journey, "retry_delay", lambda *_: journey.timedelta(seconds=1))
    toy.list(*toy_rows(toy, 1), {"id": "late", "target": "late.bin"})
    toy.mill(limit=0)
    daemon.carry_out(daemon.tick())
    assert toy.json("status")[0].items() >= {"done": 1, "failed": 1}.items()
    (toy.folder / "late.bin").write_bytes(b"12345678"), time.sleep(1)
    asked = daemon.tick()
    assert list(map(list, spans(asked))) == [[shard_of("late", 4)]]
    daemon.carry_out(asked)
    assert len(toy.open()) == 2 and not daemon.tick()


def test_runs_do_not_stack_on_a_shard(toy, daemon):
    toy.set["shards_per_run"] = 2
    toy.list(*toy_rows(toy, 1)), daemon.queue(range(1, 2)), daemon.tick()
    assert spans(daemon.tick()) == [range(1), range(2, 4)]
    assert spans(daemon.backfill()) == [range(2), range(2, 4)]
    daemon.queue(range(2), **{"dagster/schedule_name": "backfill__walks__enc"})
    assert spans(daemon.backfill()) == [range(2, 4)]


def test_no_new_contract_is_begun_unattended_and_a_run_that_gets_nowhere_is_repeated_slowly(toy, daemon, monkeypatch):
    rows = toy_rows(toy, 3)
    toy.list(*rows[:2]), toy.mill()
    toy.options["version"] = 2
    toy.list(*rows)
    [run] = daemon.follow()
    assert "version: 1 → 2" in run.get_step_failure_events()[0].step_failure_data.user_failure_data.description
    daemon.carry_out(daemon.tick())
    assert (
        not daemon.tick()
        and "got nowhere: walks/enc would be encoded all over" in daemon.said
        and len(diary(toy, "encode")) == 2
    )
    later(monkeypatch, 61), daemon.carry_out(again := daemon.tick())
    assert again and not daemon.tick()

    toy.mill(limit=1), daemon.carry_out(daemon.tick())
    assert len(toy.open()) == 3 and toy.open().contract.settings == {"version": 2}


def test_a_list_that_is_being_rewritten_takes_no_row_away(toy, daemon):
    rows = [*toy_rows(toy, 1), *(f"bad line {n}" for n in range(220))]
    toy.list(*rows), toy.mill(), toy.list(*rows[:9])
    [run] = daemon.follow()
    assert not run.success and toy.json("status")[0]["rows"] == 221
    toy.list(*rows)
    assert daemon.follow()[0].success and not daemon.tick()
    toy.set["shards"] = 2
    with pytest.raises(UsageError, match="reload the definitions"):
        daemon.tick()


def test_an_export_follows_its_encoder(codes):
    codes.set["exports"] = [{"encoder": "enc", "format": "shadow-shards", "to": "out"}]
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(codes, instance)
        for names in ("a", "ab"):
            codes.list(*names), codes.mill(limit=0)
            assert not daemon.tick("exports__walks")
            codes.mill()
            [run] = daemon.carry_out(daemon.tick("exports__walks"))
            assert run.success and not daemon.tick("exports__walks")
            assert len(next(codes.folder.glob("out/walks/*.jsonl")).read_text().splitlines()) == len(names)


def test_only_runs_whose_process_or_heartbeat_is_gone_are_failed(daemon, monkeypatch):
    def run_with(**beat):
        run = daemon.queue(range(1))
        daemon.instance.add_run_tags(run.run_id, {liveness.HEARTBEAT: f"{run.run_id} {replace(now, **beat).to_text()}"})
        return run.run_id

    now, long_ago = Heartbeat.now(), time.time() - heartbeat.LASTS - 1
    dead = {run_with(process="an earlier one with this id"), run_with(machine="elsewhere", at=long_ago)}
    run_with(at=long_ago), run_with(machine="elsewhere"), daemon.queue(range(1))
    job = daemon.definitions.resolve_job_def("walks__enc__encode")
    starting = daemon.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTING).run_id
    daemon.tick("latentmill_dead_runs")
    assert {run.run_id for run in daemon.instance.get_runs() if run.is_failure} == dead
    monkeypatch.setattr(liveness, "_TO_START", -9)
    assert liveness.fail_dead_runs(daemon.instance) == [starting]


def test_a_schedule_that_is_no_time_is_one_message(toy):
    toy.set["schedule"] = "0 25 * * *"
    result = toy.cli("run")
    assert result.exit_code == 2 and "(sets.walks.schedule): '0 25 * * *' is not a time in cron" in result.stderr


def test_a_list_that_never_holds_still_is_read_every_ten_minutes():
    last, read = None, []
    for now in range(0, 1900, 30):
        last, may_read = look(last, f"stamp {now}", "known", now)
        read += [now] * may_read
    assert read == [STEADY_GROWTH, 2 * STEADY_GROWTH, 3 * STEADY_GROWTH]


@given(st.sets(st.integers(0, 19)), st.sets(st.integers(0, 19)), st.none() | st.integers(1, 20))
def test_ranges_hold_each_wanted_shard_once_and_no_busy_one(wanted, busy, most):
    found = list(ranges(SimpleNamespace(settings=SimpleNamespace(shards=20, shards_per_run=most)), wanted, busy))
    held = [shard for span in found for shard in span]
    assert held == sorted(set(held)) and wanted - busy <= set(held) and not busy & set(held)
    assert all(len(span) <= (most or 20) and {span[0], span[-1]} <= wanted for span in found)


def test_an_edited_row_and_a_moved_root_are_confirmed(toy, daemon):
    [row] = toy_rows(toy, 1)
    toy.list(row), toy.mill()
    (toy.folder / "0.bin").write_bytes(b"replaced"), toy.list(row | {"note": "a better take"})
    daemon.follow()
    assert toy.features() == {"0": list(b"replaced")}
    (toy.folder / "v2").mkdir(), (toy.folder / "v2/0.bin").write_bytes(b"moved!!!")
    toy.set["media_root"] = "v2"
    daemon.carry_out(daemon.tick())
    assert toy.features() == {"0": list(b"moved!!!")} and not daemon.tick()


def test_an_asset_that_only_needs_unblocking_or_publishing_gets_a_run(toy, daemon):
    toy.set["max_failed_fraction"] = 0
    toy.list(*toy_rows(toy, 1), "{"), toy.mill()
    assert not daemon.tick()
    toy.set["max_failed_fraction"] = 1
    daemon.carry_out(daemon.tick())
    assert len(toy.open()) == 1 and not daemon.tick()
    (toy.store / "walks/enc/current.json").unlink()
    assert daemon.tick() or "got nowhere" in daemon.said
    toy.mill(changes_only=True)
    assert len(toy.open()) == 1
