"""The compose file's cluster, on real PostgreSQL, Redis and MinIO."""

import shutil
from collections import Counter

import psutil
import pytest

from latentmill.rows import shard_of
from tests.compose import Cluster, kill, services
from tests.conftest import ROOT
from tests.project import counts, wait_until
from tests.toy import diary, toy_rows

pytestmark = pytest.mark.slow
BACKFILL = """mutation($shards: [String!]) {
  launchPartitionBackfill(backfillParams: {assetSelection: [{path: ["walks", "enc"]}], partitionNames: $shards}) {
    ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
STATE = "query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"
RUNS = "{ runsOrError { ... on Runs { results { id status parentRunId } } } }"
TERMINATE = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"


def test_the_compose_file_publishes_on_loopback_only():
    found = services("compose.yaml", "compose.cuda.yaml", PROJECT="/")
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert found["worker"]["gpus"] and found["worker"]["build"]["args"] == {"DEVICE": "cuda"}


def test_a_backfill_spreads_over_two_workers_and_outlives_one(toy, _new_bucket, tmp_path_factory):
    def soon(condition):
        return wait_until(condition, 400, 1)

    def backfill(*shards):
        return cluster.ask(BACKFILL, shards=[f"00{shard}-of-004" for shard in shards])["backfillId"]

    def runs():
        return cluster.ask(RUNS)["results"]

    def holding(row):
        """The processes that have begun to encode it."""
        return [line["pid"] for line in diary(toy, "encode") if line["ids"] == [row["id"]]]

    rows = [row | {"text": row["id"]} for row in toy_rows(toy, 40)]
    held = [[row for row in rows if shard_of(row["id"], 4) == shard][-1] for shard in (1, 3)]
    for row in held:
        row["trouble"] = "wait in encode"
    toy.list(*rows), toy.set.update(shards=4, shards_per_run=2)
    toy.config["store"] = _new_bucket("minio").url("store")
    go = toy.save().with_name("diary.go")
    shutil.copytree(ROOT / "tests", toy.folder / "site/tests")

    with Cluster(tmp_path_factory.mktemp("cluster"), toy.folder) as cluster:
        cluster.up()
        workers = [cluster.start("worker", "--hostname", name) for name in ("first", "second")]
        soon(lambda: cluster.ask(RUNS))
        whole = backfill(0, 1, 2, 3)
        [one], [other] = soon(lambda: all(found := [holding(row) for row in held]) and found)
        [lost], [left] = ([w for w in workers if w in psutil.Process(pid).parents()] for pid in (one, other))
        assert lost != left
        soon(lambda: sum("/members/" in name for name in toy.blobs(".safetensors")) == len(diary(toy, "encoded")))
        kill(lost), go.touch()
        assert (
            soon(lambda: (now := cluster.ask(STATE, id=whole)["status"]) != "REQUESTED" and now) == "COMPLETED_SUCCESS"
        )
        assert Counter(run["status"] for run in runs()) == {"SUCCESS": 2, "FAILURE": 1}
        times = Counter(id for line in diary(toy, "encode") for id in line["ids"])
        assert times == Counter(row["id"] for row in [*rows, held[0]])
        together = toy.features(), toy.blobs(".safetensors")

        # A run that a person stops stays stopped. One on a worker that is told to go is saved, and queued again.
        go.unlink(), toy.list(*(row | {"text": "again"} if row is held[0] else row for row in rows))
        backfill(1), soon(lambda: len(holding(held[0])) == 3)
        assert cluster.ask(TERMINATE, id=runs()[0]["id"]) == {"__typename": "TerminateRunSuccess"}
        soon(lambda: runs()[0]["status"] == "CANCELED")
        backfill(1), soon(lambda: len(holding(held[0])) == 4)
        left.terminate(), left.wait(60)
        soon(lambda: runs()[0]["parentRunId"])
        assert [run["status"] for run in runs()[1:3]] == ["FAILURE", "CANCELED"] and len(runs()) == 6

    go.touch(), toy.list(*rows), toy.config.update(store="alone")
    assert toy.mill() == counts(encoded=40) and (toy.features(), toy.blobs(".safetensors")) == together
