"""The spectral solver against an exact solution, and the recovery of its start."""

import re

import numpy as np
import pytest

import gorg
import options
import spectral_pde


def test_the_solver_follows_an_exact_solution(compiled_backend):
    def exact(t):
        """The Cole-Hopf transform of a decaying cosine."""
        height = 0.9 * np.exp(-spectral_pde.VISCOSITY * t)
        x = spectral_pde.GRID
        return 2 * spectral_pde.VISCOSITY * height * np.sin(x) / (1 + height * np.cos(x))

    found = gorg.jit(spectral_pde.solve, backend=compiled_backend)(exact(0))
    np.testing.assert_allclose(found, exact(spectral_pde.DURATION), atol=1e-6)


def test_the_adjoint_recovers_the_start(tmp_path, capsys):
    options.run(spectral_pde.main, str(tmp_path / "plot.png"), [])
    printed = map(float, re.findall(r" = (\S+)", capsys.readouterr().out))
    adjoint, difference, before, after, error = printed
    assert adjoint == pytest.approx(difference, rel=1e-6)
    assert after < spectral_pde.NOISE**2 < before / 1000
    assert error < 0.05
    assert (tmp_path / "plot.png").stat().st_size
