"""The wide set computes what its peers do, and its table sums up their times."""

import attrs
import numpy as np
import pytest

from benchmarks.agreement import require_agreement
from benchmarks.results import Results
from benchmarks.wide import GROUPS, WORKLOADS
from benchmarks.wide import __main__ as wide

SAMPLE = ["finite_elements", "demosaic", "hidden_markov"]


def test_no_two_workloads_or_groups_share_a_name():
    assert len({*WORKLOADS, *GROUPS}) == len(GROUPS) + sum(map(len, GROUPS.values()))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.sweep)
        for name, x in WORKLOADS.items()
        if x.is_numpy and not x.differentiated
    ],
)
def test_a_workload_agrees_with_numpy(name):
    calls, _ = wide.checked_calls(WORKLOADS[name], ["numpy"])
    assert list(calls) == ["gorg", "numpy"]


def test_a_different_result_is_noticed(monkeypatch):
    other = attrs.evolve(wide.warm_up, function=lambda xp, x: x.sum(axis=0))
    in_numpy = wide.PEERS["numpy"]
    monkeypatch.setitem(wide.PEERS, "numpy", lambda _, operands: in_numpy(other, operands))
    with pytest.raises(AssertionError, match="gorg and NumPy disagree on warm_up"):
        wide.checked_calls(wide.warm_up, ["numpy"])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [([np.nan], [np.nan]), (1.0, [1.0]), ([2**40], [2**40 + 1]), (np.uint8([0]), np.uint8([255]))],
)
def test_what_is_not_agreement(ours, theirs):
    with pytest.raises(AssertionError):
        require_agreement(ours, theirs)


def test_the_table_ends_with_the_mean_and_the_worst(capsys, monkeypatch, tmp_path):
    times = iter([1.0, 8.0, 2.0, 1.0, 1.0])
    monkeypatch.setattr(wide, "median_time", lambda *_: next(times))
    names = ["kernel_density", "sequence_distances", "total_variation_gradient"]
    path = tmp_path / "wide.json"
    wide.main([*names, "--peers=numpy", "--rounds=1", "--explain", f"--json={path}"])
    *_, summary, machine = capsys.readouterr().out.splitlines()
    assert summary == "all: geometric mean 2.00x, at worst 0.50x (sequence_distances)"
    results = Results.load(path)
    assert results.machine == machine
    assert [row.best_peer for row in results.rows] == ["numpy", "numpy", None]


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        wide.main(["phisics"])
    assert "no workload or group is named phisics" in capsys.readouterr().err
