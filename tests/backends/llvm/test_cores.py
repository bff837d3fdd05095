import os

import pytest

from gorg.backends.llvm import cores


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": "100000\n"}


MACHINES = {
    "no control groups": (None, {}, 16),
    "v2 without a quota": ("0::/", {"cpu.max": "max 100000\n"}, 16),
    "v2 in a container": ("0::/", {"cpu.max": "400000 100000\n"}, 4),
    "a part of a core": ("0::/", {"cpu.max": "10000 100000\n"}, 1),
    "rounded up": ("0::/", {"cpu.max": "125000 50000\n"}, 3),
    "more than the affinity": ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
    "a stricter ancestor": (
        "0::/pod/a:b",
        {"pod/cpu.max": "200000 100000\n", "pod/a:b/cpu.max": "800000 100000\n"},
        2,
    ),
    "a sibling's quota": ("0::/ours", {"theirs/cpu.max": "200000 100000\n"}, 16),
    "v1 without a quota": ("1:cpu:/", version_1(".", "-1\n"), 16),
    "v1 on the host": ("4:memory:/x\n2:cpu,cpuacct:/job\n0::/", version_1("job", "300000\n"), 3),
    "v1 in a container": ("2:cpu,cpuacct:/docker/1f", version_1(".", "500000\n"), 5),
    "another controller's group": ("3:cpuset:/job\n1:cpu:/", version_1("job", "300000\n"), 16),
    "nonsense": ("what\n0::/", {"cpu.max": "1 0 many"}, 16),
}


@pytest.mark.parametrize(("groups", "files", "expected"), MACHINES.values(), ids=MACHINES)
def test_quotas_limit_the_cores(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.available_cores(tmp_path) == expected


def test_the_thread_count_follows_the_affinity_unless_it_is_set(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    monkeypatch.delenv("GORG_NUM_THREADS", raising=False)
    assert cores.thread_count() == 1
    monkeypatch.setenv("GORG_NUM_THREADS", "3")
    assert cores.thread_count() == 3
