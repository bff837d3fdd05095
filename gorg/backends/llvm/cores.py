"""How many cores this process may use: its affinity, within its container's quota."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def available(root: Path = Path("/")) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return min([len(affinity(0)) if affinity else os.cpu_count() or 1, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """In cores, rounded up. A control group is bound by those of all its ancestors too."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:  # Version 2.
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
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
