"""Which reader gets which video, and which frames of it. It does no I/O."""

import hashlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, islice
from pathlib import PurePosixPath
from random import Random
from typing import Any

from latentmill.sampling.index import IndexRow
from latentmill.sampling.numbers import positive, whole
from latentmill.sampling.readers import ReaderIdentity, SamplingConfig

Occurrence = tuple[IndexRow, int]  # with its repeat_ordinal
Group = tuple[str, tuple[IndexRow, ...]]


@dataclass(frozen=True)
class SamplePlan:
    sample_id: str
    key: str
    shard: str
    row_ordinal: int
    repeat_ordinal: int
    epoch: int
    start_frame: int
    source_frame_indices: tuple[int, ...]
    reader_rank: int
    worker_id: int


def plan_fingerprint(plans: Iterable[SamplePlan]) -> str:
    hashed = hashlib.blake2s(b"solarwm.sample-plan.v1\n")
    for plan in plans:
        values = vars(plan) | {"source_frame_indices": ",".join(map(str, plan.source_frame_indices))}
        hashed.update(("\t".join(map(str, values.values())) + "\n").encode())
    return hashed.hexdigest()


class CanonicalSampler:
    def __init__(self, rows: Iterable[IndexRow], config: SamplingConfig, identity: ReaderIdentity) -> None:
        self.rows, self.config, self.identity = tuple(rows), config, identity
        if not self.rows:
            raise ValueError("the index is empty; give at least one row")
        # The reader's one generator, as it stands when each epoch begins.
        self._states = {0: Random(config.seed + 100003 * identity.global_reader[0]).getstate()}

    def iter_epoch(self, epoch: int) -> Iterator[SamplePlan]:
        """What it gives after all earlier epochs were read in full, whatever was asked before."""
        epoch, who = whole("epoch", epoch, 0), self.identity
        if not any(self._share(epoch)):
            raise ValueError(
                f"worker {who.worker_id} of rank {who.rank} has nothing to read in epoch {epoch}; "
                "use fewer readers, or more rows and shards"
            )
        for earlier in range(max(known for known in self._states if known <= epoch), epoch):
            deque(self._windows(earlier), 0)
        return (
            SamplePlan(
                row.sample_id,
                row.key,
                row.shard,
                row.ordinal,
                repeat,
                epoch,
                start,
                tuple(range(start, start + len(offsets)) if type(offsets) is range else [start + n for n in offsets]),
                who.rank,
                who.worker_id,
            )
            for row, repeat, start, offsets in self._windows(epoch)
        )

    def node_shard_groups(self, epoch: int) -> list[Group]:
        """This node's groups of neighbouring rows with one shard, in the order in which it reads them."""
        epoch, seed, who = whole("epoch", epoch, 0), self.config.seed, self.identity

        def node_of(shard: str) -> int:
            name = _within_collection(shard) if self.config.shard_partition_scope == "collection_relative" else shard
            return int.from_bytes(hashlib.sha256(f"{seed}|{epoch}|{name}".encode()).digest()[:8]) % who.node_count

        ours = [group for group in self._groups if node_of(group[0]) == who.node_id]
        dice = Random(seed + 1000003 * who.node_id + 1000000007 * epoch)
        return [ours[number] for number in _buffer_shuffle(len(ours), self.config.shuffle_buffer, dice)]

    @cached_property
    def _groups(self) -> list[Group]:
        return [(shard, tuple(rows)) for shard, rows in groupby(self.rows, lambda row: row.shard)]

    @cached_property
    def _global_share(self) -> list[Occurrence]:
        number, readers = self.identity.global_reader
        return list(islice(_occurrences(self.rows), number, None, readers))

    def _share(self, epoch: int) -> Iterator[list[Occurrence]]:
        """This reader's occurrences, in lists that are shuffled apart."""
        if self.config.partition_mode == "global_occurrence":
            yield self._global_share
            return
        (number, readers), before = self.identity.local_reader, 0
        for _, rows in self.node_shard_groups(epoch):
            occurrences = list(_occurrences(rows))
            yield occurrences[(number - before) % readers :: readers]
            before += len(occurrences)

    def _windows(self, epoch: int) -> Iterator[tuple[IndexRow, int, int, Sequence[int]]]:
        (dice := Random()).setstate(self._states[epoch])
        for share in self._share(epoch):
            order: Iterable[Occurrence] = share
            if self.config.partition_mode == "node_shard":
                dice.shuffle(share)
            elif self.config.shuffle_buffer > 1:
                order = map(share.__getitem__, _buffer_shuffle(len(share), self.config.shuffle_buffer, dice))
            for row, repeat in order:
                try:
                    start, offsets = _window(row.values, self.config, dice)
                except ValueError as error:
                    raise ValueError(f"row {row.sample_id!r}: {error}") from None
                yield row, repeat, start, offsets
        self._states[epoch + 1] = dice.getstate()


def _occurrences(rows: Iterable[IndexRow]) -> Iterator[Occurrence]:
    return ((row, repeat) for row in rows for repeat in range(row.epoch_repeats))


def _buffer_shuffle(count: int, size: int, dice: Random) -> Iterator[int]:
    """Of the numbers below `count`. Taking one out moves half the buffer, and an array's items are half a list's."""
    buffer = array("I", range(min(count, size - 1)))
    for number in range(len(buffer), count):
        buffer.append(number)
        yield buffer.pop(dice.randrange(size))
    while buffer:
        yield buffer.pop(dice.randrange(len(buffer)))


def _within_collection(shard: str) -> str:
    parts = PurePosixPath(shard).parts
    last = max((number for number, part in enumerate(parts) if part == "shards"), default=0)
    return "/".join(parts[last - 1 :]) if last else shard


def _window(values: Mapping[str, Any], config: SamplingConfig, dice: Random) -> tuple[int, Sequence[int]]:
    """The first frame, and the offsets from it."""
    frames, fps = whole("num_frames", _of_video(values, "num_frames"), 1), _of_video(values, "fps")
    rate = positive("fps", fps) if fps else config.output_fps
    offsets = _offsets(config.pixel_frames, rate / config.output_fps if rate and config.output_fps else 1)
    if (highest := frames - offsets[-1] - 1) < 0:
        raise ValueError(f"it has {frames} frames, and a window spans {offsets[-1] + 1}; leave it out of the index")
    if config.random_start:
        return dice.randint(0, highest), offsets
    start = whole("start_frame", values.get("start_frame"), 0) if config.fixed_start_from_index else 0
    if start > highest:
        raise ValueError(f"start_frame is {start}, and its window fits only from {highest} or before; start earlier")
    return start, offsets


def _of_video(values: Mapping[str, Any], name: str) -> Any:
    if values.get(name):
        return values[name]
    video = values["manifest"].get("video") if isinstance(values.get("manifest"), Mapping) else None
    return video.get(name) if isinstance(video, Mapping) else None


@lru_cache(1024)
def _offsets(count: int, step: float) -> Sequence[int]:
    return range(count) if step == 1 else tuple(round(number * step) for number in range(count))
