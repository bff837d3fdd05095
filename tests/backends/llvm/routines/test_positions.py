"""The positions at which a mask is true."""

import numpy as np
import pytest

import gorg
from tests.random_graphs.checking import cpus
from tests.random_graphs.guards import guarded


@pytest.mark.sample(cpu=cpus()[:1])
@pytest.mark.parametrize("cpu", cpus())
def test_each_length_and_density_gives_numpys_positions(monkeypatch, cpu):
    monkeypatch.setenv("GORG_CPU", cpu)
    mask = gorg.input("mask", "bool[n]")
    with guarded():
        f = gorg.compile([mask], gorg.nonzero(mask)[0])
    assert "= nonzero(" in f.explain()
    rng = np.random.default_rng(0)
    for length in (0, 1, 63, 64, 65, 1000, 500_003):
        for density in (0, 0.01, 0.5, 1):
            # Any byte but 0 is true.
            given = ((rng.random(length) < density) * np.uint8(6)).view(bool)
            np.testing.assert_array_equal(f(given), np.flatnonzero(given), strict=True)
