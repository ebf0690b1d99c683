"""The two samplers, against their golden plans and on any input."""

import gzip
import json
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from latentmill.sampling import (
    CanonicalSampler,
    IndexRow,
    ReaderIdentity,
    SamplingConfig,
    StrideClipSampler,
    gather_frames,
    plan_fingerprint,
    read_index,
    scatter_add_frames,
)
from tests.conftest import ROOT

STRIDE, CANONICAL = (
    json.loads((ROOT / f"tests/golden/{name}_sampler.json").read_text()) for name in ("stride", "canonical")
)


def cases(golden):
    return [case for section in golden["cases"].values() for case in section]


def stride_result(config=None, generator_seed=None, num_clips=1, **others):
    sampler = StrideClipSampler(**config) if config is not None else StrideClipSampler.from_config(*others.values())
    assert StrideClipSampler.from_config(json.loads(json.dumps(sampler.config_dict()))) == sampler
    clips = sampler.sample(num_clips=num_clips, generator=torch.Generator().manual_seed(generator_seed or 0))
    drawn = [{name: clip.to_dict()[name] for name in ("phase", "start", "frame_indices")} for clip in clips]
    return sampler.config_dict() | {"clips": drawn}


def canonical_result(config, reader, index=CANONICAL["data"]["index"], epoch=None):
    sampler = CanonicalSampler([IndexRow(**row) for row in index], SamplingConfig(**config), ReaderIdentity(**reader))
    if epoch is not None:
        return list(sampler.iter_epoch(epoch))
    next(sampler.iter_epoch(1)), next(sampler.iter_epoch(0))
    second, first = list(sampler.iter_epoch(1)), list(sampler.iter_epoch(0))
    return {
        "epoch0": plan_fingerprint(first),
        "epoch1": plan_fingerprint(second),
        "counts": [len(first), len(second)],
        "first_plans": json.loads(json.dumps([asdict(plan) for plan in first[:2]])),
    }


@pytest.mark.parametrize(("golden", "result"), [(STRIDE, stride_result), (CANONICAL, canonical_result)])
def test_every_golden_case(golden, result):
    for case in cases(golden):
        if case["expected"] == {"refused": True}:
            with pytest.raises(ValueError, match="; "):
                result(**case["input"])
        else:
            assert result(**case["input"]).items() >= case["expected"].items(), case


def test_the_defaults_are_the_goldens():
    assert asdict(StrideClipSampler()) == STRIDE["data"]["defaults"]
    assert asdict(SamplingConfig(1, 2)) == {"seed": 1, "pixel_frames": 2, **CANONICAL["data"]["config_defaults"]}


def test_scatter_is_the_gradient_of_gather():
    video, clip = torch.rand(2, 81, 3, requires_grad=True), StrideClipSampler().sample()[0]
    assert torch.equal(gather_frames(video, clip.index_tensor()), video[:, clip.frame_indices])
    upstream = torch.rand(2, 3, 3)
    gather_frames(video, [5, 0, 5]).backward(upstream)
    scatter_add_frames(target := torch.zeros(3, 81, 2), [5, 0, 5], upstream.transpose(0, 2), time_dim=-2)
    assert torch.equal(target.transpose(0, 2), video.grad)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=30),
    st.tuples(*[st.integers(1, 3)] * 3),
    st.sampled_from(["global_occurrence", "node_shard"]),
    st.integers(1, 9),
    st.integers(0, 2),
)
def test_all_readers_together_read_each_occurrence_once(rows, sizes, mode, buffer, epoch):
    index = [IndexRow(str(n), "k", f"s{shard}", n, times, {"num_frames": 9}) for n, (shard, times) in enumerate(rows)]
    (nodes, ranks, workers), read = sizes, Counter()
    for number in range(nodes * ranks * workers):
        rank, worker = divmod(number, workers)
        topology = SimpleNamespace(dp_rank=rank, dp_world_size=nodes * ranks, node_id=rank // ranks, node_count=nodes)
        topology.local_dp_rank, topology.local_dp_world_size = rank % ranks, ranks
        identity = ReaderIdentity.from_topology(topology, worker_id=worker, num_workers=workers)
        sampler = CanonicalSampler(index, SamplingConfig(3, 4, shuffle_buffer=buffer, partition_mode=mode), identity)
        try:
            read.update((plan.row_ordinal, plan.repeat_ordinal) for plan in sampler.iter_epoch(epoch))
        except ValueError as error:
            assert "nothing to read" in str(error)
    assert read == Counter((n, repeat) for n, (_, times) in enumerate(rows) for repeat in range(times))


def test_an_index_is_read_as_people_save_it_and_a_bad_line_is_named(tmp_path):
    rows = [
        {"sample_id": "é", "key": "k", "shard": "s"},
        {"sample_id": 7, "key": "k", "shard": "s", "epoch_repeats": 2},
    ]
    text = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (path := tmp_path / "index.jsonl.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert read_index(path) == [IndexRow("é", "k", "s", 0, 1, rows[0]), IndexRow("7", "k", "s", 1, 2, rows[1])]
    for line, words in [
        (json.dumps(rows[0]), "line 4: sample_id 'é' is on line 1 too"),
        ("{", "line 4: it is not JSON"),
        ('{"sample_id": "a"}', "line 4: it has no 'key'"),
        (json.dumps(rows[0] | {"sample_id": "b", "epoch_repeats": 0}), "epoch_repeats of 'b' is 0"),
    ]:
        (path := tmp_path / "index.jsonl").write_text(f"{text}\n{line}")
        with pytest.raises(ValueError, match=words):
            read_index(path)


def test_ranks_without_node_fields_share_one_node():
    assert ReaderIdentity(1, 2).local_reader == (1, 2) and ReaderIdentity(
        1, 2, node_id=1, node_count=2
    ).local_reader == (0, 1)
