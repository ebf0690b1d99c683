"""Who reads, and which rows all of them read."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch.distributed as dist
import xxhash

from latentmill.reader.dataset import Dataset
from latentmill.sampling.numbers import index_within


def agreed(
    dataset: Dataset, rank: int | None, world_size: int | None, settings: Mapping[str, Any]
) -> tuple[Dataset, int, int]:
    """Ranks open the store at different moments, and a run may add rows in between. Then all take rank 0's."""
    if rank is not None or world_size is not None:
        index_within("rank", rank, "world_size", world_size)
        return dataset, int(rank or 0), int(world_size or 1)
    if not (dist.is_available() and dist.is_initialized()):
        if os.environ.get("WORLD_SIZE", "1") != "1":
            raise ValueError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']} and there is no process group yet, so every rank would read "
                "every row; call init_process_group before `stream`, or pass rank and world_size"
            )
        return dataset, 0, 1
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, {**settings, "rows": _digest(dataset)})
    for name in settings:
        if len(values := {each[name] for each in ranks}) > 1:
            raise ValueError(f"the ranks differ in {name} ({values}); give all the same, and each gets rows of its own")
    if len({each["rows"] for each in ranks}) > 1:
        dist.broadcast_object_list(first := [dataset if not dist.get_rank() else None], 0)
        assert first[0] is not None
        storage = dataset.folders[0].storage  # each node may have the store in a place of its own
        dataset = replace(first[0], folders=[replace(folder, storage=storage) for folder in first[0].folders])
    return dataset, dist.get_rank(), dist.get_world_size()


def _digest(dataset: Dataset) -> str:
    """Equal rows may be laid out differently, which only costs the broadcast."""
    hashed = xxhash.xxh3_128(dataset.contract.id.encode())
    for name in ("id", "row", "member"):
        for buffer in filter(None, dataset.table[name].combine_chunks().buffers()):
            hashed.update(buffer)
    return hashed.hexdigest()
