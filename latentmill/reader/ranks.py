"""Who reads, and which rows all of them read."""

from dataclasses import replace
from typing import Any

import torch.distributed as dist
import xxhash

from latentmill.reader.dataset import Dataset
from latentmill.sampling.numbers import index_within


def agreed(dataset: Dataset, rank: int | None, world_size: int | None) -> tuple[Dataset, int, int]:
    """Ranks open the store at different moments, and a run may add rows in between. Then all take rank 0's."""
    if rank is not None or world_size is not None:
        index_within("rank", rank, "world_size", world_size)
        return dataset, int(rank or 0), int(world_size or 1)
    if not (dist.is_available() and dist.is_initialized()):
        return dataset, 0, 1
    digests: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(digests, _digest(dataset))
    if len(set(digests)) > 1:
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
