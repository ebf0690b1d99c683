"""How much of the CPU this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def cores(groups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """Slurm sets an affinity. Kubernetes and Docker set a quota, and leave all of the host's cores in view."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [[groups / "cpu/cpu.cfs_quota_us", groups / "cpu/cpu.cfs_period_us"]]
    with suppress(OSError):
        group = Path(own.read_text().rpartition("::/")[2].strip())
        limits += [[groups / each / "cpu.max"] for each in (group, *group.parents)]
    for files in limits:
        with suppress(OSError, ValueError):  # "max" is no number
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
