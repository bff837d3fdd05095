"""The Gaussian process against SciPy's density, and its fit."""

import re

import numpy as np
import pytest
import scipy.stats

import gaussian_process
import gorg
import options


def test_the_cost_and_its_gradient_are_those_of_the_density(compiled_backend):
    x, y = np.random.default_rng(0).normal(size=(2, 150))

    def expected(logs):
        covariance = gaussian_process.covariance(logs, x, x) + np.exp(2 * logs[2]) * np.eye(len(x))
        return -scipy.stats.multivariate_normal(cov=covariance).logpdf(y) / len(x)

    logs = np.array([0.2, -0.5, -1])
    slope = gorg.jit(gorg.value_and_grad(gaussian_process.cost), backend=compiled_backend)
    value, grad = slope(logs, x, y)
    assert value == pytest.approx(expected(logs), rel=1e-11)
    slopes = [(expected(logs + step) - expected(logs - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(grad, slopes, atol=1e-7)


def test_the_fit_finds_the_noise(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(gaussian_process, "POINTS", 500)
    options.run(gaussian_process.main, str(tmp_path / "plot.png"), [])
    (noise,) = re.findall(r"noise = (\S+)", capsys.readouterr().out)
    assert float(noise) == pytest.approx(gaussian_process.NOISE, rel=0.1)
    assert (tmp_path / "plot.png").stat().st_size
