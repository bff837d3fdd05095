"""How many threads may work at once."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gorg.errors import BadValueError

MAX_THREADS = 256


def thread_count() -> int:
    """`GORG_NUM_THREADS`, or else the number of cores that this process may use."""
    setting = os.environ.get("GORG_NUM_THREADS")
    if not setting:
        return min(available_cores(), MAX_THREADS)
    if not setting.strip().isdecimal() or int(setting) < 1:
        raise BadValueError(f"GORG_NUM_THREADS must be a whole number from 1 up, not {setting!r}")
    return min(int(setting), MAX_THREADS)


def available_cores(root: Path = Path("/")) -> int:
    """The affinity of this process, within its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([allowed, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """In cores, rounded up. A control group is bound by those of all its ancestors too."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:  # Version 2.
            mount = root / "sys/fs/cgroup"
            names = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup/cpu"
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may be told its group's whole path, and yet have that group as its root.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # No quota is "max", or else -1.
                text = " ".join((mount / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield -(-quota // period)
