"""Random imperative programs do under `jit` and the transforms what they do in Python."""

import pytest

from tests.random_programs.checking import check
from tests.random_programs.drawing import drawn


def _require_lawful(seeds, backend):
    outcomes = {seed: check(drawn(seed), backend) for seed in seeds}
    for seed, outcome in outcomes.items():
        assert outcome.kind != "wrong", f"seed {seed}: {outcome.reason}\n{outcome.detail}"
    # A refusal keeps the law, but refusing everything would too.
    others = {seed: outcome for seed, outcome in outcomes.items() if outcome.kind != "agreed"}
    assert len(others) <= len(seeds) // 5, others


@pytest.mark.sample(first=[0, 10, 20])
@pytest.mark.parametrize("first", range(0, 300, 10))
def test_programs_agree_with_python_on_numpy(first):
    _require_lawful(range(first, first + 10), "numpy")


@pytest.mark.sample(first=[300])
@pytest.mark.parametrize("first", range(300, 400, 10))
def test_programs_agree_with_python_on_the_cpu(first):
    _require_lawful(range(first, first + 10), "llvm")


@pytest.mark.sweep
def test_programs_agree_with_python_on_opencl(opencl):
    _require_lawful(range(400, 410), opencl)
