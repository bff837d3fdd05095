"""The loop nests are the same algorithms as their C."""

import attrs
import pytest

from benchmarks import loops
from benchmarks.loop_nests import NESTS


@pytest.mark.parametrize("nest", NESTS, ids=lambda nest: nest.name)
def test_a_nest_agrees_with_its_c(nest):
    function = loops.in_gorg(nest)
    few, more = (loops.checked_turns(nest, function, loops.drawn(nest, n)) for n in (4, 70))
    assert 0 < few < more


def test_a_different_algorithm_is_noticed():
    nest = attrs.evolve(NESTS[0], in_c="insertion_sort")
    with pytest.raises(AssertionError, match="recurrence"):
        loops.checked_turns(nest, loops.in_gorg(nest), loops.drawn(nest, 9))


def test_each_ratio_is_summed_up(capsys, monkeypatch):
    monkeypatch.setattr(loops, "median_times", lambda calls, **_: [1.0, 2.0, 3.0][: len(calls)])
    monkeypatch.setattr(loops, "NESTS", [attrs.evolve(nest, size=9) for nest in NESTS])
    monkeypatch.setattr(loops, "peak_bytes", lambda *_: 1)
    loops.main(["recurrence_cond"])
    summary = [line for line in capsys.readouterr().out.splitlines() if "mean" in line]
    assert summary[0] == "over C: geometric mean 2.00x, at worst 2.00x (recurrence_cond)"
    assert len(summary) == 7
