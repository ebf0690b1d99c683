"""The assets, checks and retries, through Dagster's own interfaces."""

import base64
import io
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pytest
from PIL import Image

from assets import encoded, steps
from assets.partitions import range_tags
from latentmill.rows import shard_of
from latentmill.shelf import Shelf
from orchestration.build import build_definitions
from orchestration.cli.terminal import Bars
from tests.clips import numbered_frame
from tests.conftest import ROOT
from tests.project import counts
from tests.toy import diary, toy_rows, use_toy

KEY = dg.AssetKey(["walks", "enc"])
PER_SHARD, WHOLE_SET = dg.AssetCheckKey(KEY, "rows_encoded"), dg.AssetCheckKey(KEY, "all_shards")
FIRST, SECOND = ([id for id in "abcdefgh" if shard_of(id, 2) == shard] for shard in (0, 1))


def dagster(project, *words):
    project.save()
    return subprocess.run([sys.executable, "-m", "dagster", *words], cwd=project.folder, capture_output=True, text=True)


def materialize(project, *words):
    return dagster(project, "asset", "materialize", "-m", "orchestration.definitions", "--select", "walks/enc", *words)


@pytest.fixture
def instance(project):
    (home := project.folder / ".latentmill").mkdir()
    shutil.copy(ROOT / "dagster.yaml", home)
    with dg.DagsterInstance.from_config(str(home)) as instance:
        yield instance


def latest(instance, partition):
    return instance.fetch_materializations(dg.AssetRecordsFilter(KEY, asset_partitions=[partition]), limit=1).records[0]


@pytest.mark.slow
def test_dagsters_own_command_encodes_a_partition_and_a_range(project):
    (project.folder / "assets").mkdir()  # a user's plain folder of that name does no harm
    project.list(*FIRST[:2], *SECOND[:2])
    assert materialize(project, "--partition", "001-of-002").returncode == 0
    assert project.open(partial=True).ids == SECOND[:2]
    assert materialize(project, "--partition-range", "000-of-002...001-of-002").returncode == 0
    assert len(project.open()) == 4

    project.set["max_failed_fraction"] = 0
    project.list(*FIRST[:2], "{")
    assert materialize(project, "--partition-range", "000-of-002...001-of-002").returncode == 1


@pytest.mark.slow
def test_the_workspace_loads_as_it_is_and_a_module_that_hides_ours_is_named(project):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(ROOT / name, project.folder)
    assert dagster(project, "definitions", "validate", "-w", "workspace.yaml").returncode == 0
    (project.folder / "encoders.py").touch()
    assert (
        "encoders.py hides latentmill's `encoders` package" in materialize(project, "--partition", "000-of-002").stderr
    )


def test_the_graph_follows_the_configuration(project):
    project.config["sets"]["big-set"] = project.set | {"shards": 1000, "shards_per_run": 8}
    definitions = build_definitions(project.load())
    dg.Definitions.validate_loadable(definitions)
    walks, big = (definitions.resolve_assets_def([name, "enc"]) for name in ("walks", "big-set"))
    assert walks.dependency_keys == {dg.AssetKey(["walks", "samples"])}
    assert walks.partitions_def.get_partition_keys() == ["000-of-002", "001-of-002"]
    assert big.partitions_def.get_partition_keys()[7] == "0007-of-1000"
    assert [asset.backfill_policy.max_partitions_per_run for asset in (walks, big)] == [None, 8]
    assert walks.op.retry_policy.backoff == dg.Backoff.EXPONENTIAL


def test_each_shard_of_a_range_has_its_own_metadata_and_check(project, warm_workers, instance):
    project.list({"id": FIRST[0], "target": "missing.mp4"}, *SECOND[:2])
    project.run()
    [run] = instance.get_runs()
    assert run.is_success
    first, second = (latest(instance, partition) for partition in ("000-of-002", "001-of-002"))
    values = {name: value.value for name, value in second.asset_materialization.metadata.items()}
    assert first.asset_materialization.metadata["failed"].value == 1
    assert {name: values[name] for name in counts()} == counts(encoded=2)
    assert values["contract"] == project.open().contract.id and 0 < values["device_busy_share"] <= 1
    assert values["bytes"] == sum(path.stat().st_size for path in project.members()) and values["rows_per_hour"] > 0

    # The sheet's first picture is the first frame that was encoded, cut to the central square.
    sheet = Image.open(io.BytesIO(base64.b64decode(values["contact_sheet"].split(",")[1].rstrip(")")))).convert("RGB")
    seen = Image.fromarray(numbered_frame(8)[3:45, 11:53]).resize((96, 96))
    assert sorted(values["contact_sheet_rows"]) == SECOND[:2] and sheet.height == 2 * 96 + 2
    assert np.abs(np.asarray(sheet, int)[:40, :96] - np.asarray(seen)[:40]).mean() < 12

    history = instance.event_log_storage.get_asset_check_execution_history(PER_SHARD, limit=9)
    checks = {record.partition: record.evaluation for record in history}
    failed, passed = checks["000-of-002"], checks["001-of-002"]
    assert passed.passed and not failed.passed and failed.severity == dg.AssetCheckSeverity.WARN
    assert [check.target_materialization_data.storage_id for check in (failed, passed)] == [
        first.storage_id,
        second.storage_id,
    ]
    [row] = failed.metadata["failed_rows"].records
    assert (row.data["id"], row.data["line"], row.data["kind"]) == (FIRST[0], 1, "missing_media")


def test_a_failure_stays_visible_after_a_later_shard_passes(project, warm_workers, instance):
    project.set.update(shards_per_run=1, max_failed_fraction=0)
    project.list({"id": FIRST[0], "target": "missing.mp4"})
    project.run(status=1)
    assert len(instance.get_runs()) == 2
    badge = instance.event_log_storage.get_latest_asset_check_execution_by_key([PER_SHARD, WHOLE_SET])
    assert badge[PER_SHARD].evaluation.passed
    assert (
        not badge[WHOLE_SET].evaluation.passed and badge[WHOLE_SET].evaluation.severity == dg.AssetCheckSeverity.ERROR
    )


def test_a_run_of_the_check_alone_encodes_nothing(project, warm_workers):
    project.list({"id": FIRST[0], "target": "missing.mp4"})
    project.run()
    project.list(*FIRST)
    job = build_definitions(project.load()).resolve_implicit_global_asset_job_def()
    result = job.get_subset(asset_selection=set(), asset_check_selection={PER_SHARD}).execute_in_process(
        partition_key="000-of-002"
    )
    assert [check.passed for check in result.get_asset_check_evaluations()] == [False]
    assert not result.get_asset_materialization_events() and not project.members()


def test_the_retry_policy_resumes_after_a_machines_fault(project, warm_workers, monkeypatch):
    monkeypatch.setattr(encoded, "RETRIES", dg.RetryPolicy(max_retries=1))
    use_toy(project, monkeypatch)
    rows = toy_rows(project, 8)
    project.set["shards"] = 1
    project.list(*rows[:-1], rows[-1] | {"trouble": "fill the disk in encode"})
    monkeypatch.setattr(Bars, "say", lambda _, text: "trying again" in text and (project.folder / "diary.go").touch())
    result = project.run()
    assert result["encoded"] + result["reused"] == 8 and result["reused"] > 0
    assert len(diary(project, "load")) == 2


def test_a_fault_that_lasts_fails_the_run_and_no_row(project, warm_workers, monkeypatch):
    for module in (encoded, steps):
        monkeypatch.setattr(module, "RETRIES", dg.RetryPolicy(max_retries=1))
    monkeypatch.setattr(Shelf, "add", lambda _, member: Path("/dev/full").write_bytes(member.data))
    project.list("a")
    result = project.cli("run")
    assert result.exit_code == 1 and "error: walks/enc: [Errno 28] No space left on device" in result.stderr
    [status] = project.json("status")
    assert (status["failed"], status["pending"], status["finished_shards"]) == (0, 1, 1)
    with dg.DagsterInstance.from_config(str(project.folder / ".latentmill")) as instance:
        assert instance.get_runs()[0].tags["dagster/retry_on_asset_or_op_failure"] == "true"


def test_a_callers_instance_gets_every_event_and_is_left_as_it_was(project, instance, monkeypatch):
    use_toy(project, monkeypatch)
    project.list(*toy_rows(project, 2))
    project.save()
    connect, definitions = instance.event_log_storage._connect, build_definitions(project.folder / "latentmill.yaml")
    job = definitions.resolve_job_def("walks__enc__encode")
    run = job.execute_in_process(instance=instance, tags=range_tags(range(2), 2))
    assert instance.event_log_storage._connect == connect
    with dg.DagsterInstance.from_config(str(project.folder / ".latentmill")) as another:
        assert len(another.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)) == 2
