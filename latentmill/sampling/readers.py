"""What all readers agree on, and who each one is."""

from dataclasses import dataclass
from typing import Any

from latentmill.sampling.numbers import flag, index_within, positive, whole

_UNSET: Any = None
_CHOICES = {
    "partition_mode": ("global_occurrence", "node_shard"),
    "shard_partition_scope": ("complete", "collection_relative"),
}


@dataclass(frozen=True)
class SamplingConfig:
    seed: int
    pixel_frames: int
    random_start: bool = True
    fixed_start_from_index: bool = False
    clip_seconds: float | None = None
    output_fps: float | None = None
    shuffle_buffer: int = 4096
    partition_mode: str = "global_occurrence"
    shard_partition_scope: str = "complete"

    def __post_init__(self) -> None:
        settle = vars(self).update
        settle(seed=whole("seed", self.seed))
        settle({name: whole(name, getattr(self, name), 1) for name in ("pixel_frames", "shuffle_buffer")})
        settle({name: flag(name, getattr(self, name)) for name in ("random_start", "fixed_start_from_index")})
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; it must be {' or '.join(choices)}")
        if self.random_start and self.fixed_start_from_index:
            raise ValueError("random_start and fixed_start_from_index are both set; set random_start=False")
        if (self.clip_seconds is None) != (self.output_fps is None):
            raise ValueError("only one of clip_seconds and output_fps is set; give both or neither")
        if self.clip_seconds is not None:
            seconds, fps = positive("clip_seconds", self.clip_seconds), positive("output_fps", self.output_fps)
            settle(clip_seconds=seconds, output_fps=fps)
            if (frames := round(seconds * fps) + 1) != self.pixel_frames:
                raise ValueError(
                    f"clip_seconds {seconds} at output_fps {fps} is {frames} frames, "
                    f"and pixel_frames is {self.pixel_frames}; make them agree"
                )


@dataclass(frozen=True)
class ReaderIdentity:
    rank: int
    world_size: int
    worker_id: int = 0
    num_workers: int = 1
    node_id: int = 0
    node_count: int = 1
    local_rank: int = _UNSET  # on a single node, the rank
    local_world_size: int = _UNSET

    def __post_init__(self) -> None:
        defaults = (self.rank, self.world_size) if self.node_count == 1 else (0, 1)
        for name, default in zip(("local_rank", "local_world_size"), defaults, strict=True):
            vars(self)[name] = default if getattr(self, name) is _UNSET else getattr(self, name)
        names = list(vars(self))
        for index, count in zip(names[::2], names[1::2], strict=True):
            index_within(index, getattr(self, index), count, getattr(self, count))
        vars(self).update({name: whole(name, value) for name, value in vars(self).items()})

    @classmethod
    def from_topology(cls, topology: Any, *, worker_id: int = 0, num_workers: int = 1) -> "ReaderIdentity":
        """By its data-parallel ranks, so that sequence-parallel peers get one plan."""
        t = topology
        local = t.local_dp_rank, t.local_dp_world_size
        return cls(t.dp_rank, t.dp_world_size, worker_id, num_workers, t.node_id, t.node_count, *local)

    @property
    def global_reader(self) -> tuple[int, int]:
        """Its number, and how many there are."""
        return self.rank * self.num_workers + self.worker_id, self.world_size * self.num_workers

    @property
    def local_reader(self) -> tuple[int, int]:
        return self.local_rank * self.num_workers + self.worker_id, self.local_world_size * self.num_workers
