"""The scientific examples, each against a computation that does not use gorg."""

import re
import runpy
import sys

import matplotlib.image
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import curve_fit
import gorg
import hmc
import kalman
import ode_fit
import options


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Runs an example as a program, checks its plot, and gives the numbers after each `=`."""

    def run(module, backend):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [module.__file__, "--backend", backend])
        runpy.run_path(module.__file__, run_name="__main__")
        pixels = matplotlib.image.imread(tmp_path / f"{module.__name__}.png")
        assert np.mean(np.ptp(pixels[..., :3], axis=-1) > 0.2) > 0.002, "nothing is in colour"
        found = re.findall(r" = (\S+)(?: \+- (\S+))?", capsys.readouterr().out)
        return np.array([[float(number) for number in row if number] for row in found]).T

    return run


def test_the_curve_fit_and_its_errors_are_those_of_scipy(run_script, backend):
    def model(t, amplitude, lifetime, frequency, phase, offset):
        return (
            amplitude * np.exp(-t / lifetime) * np.cos(2 * np.pi * frequency * t + phase) + offset
        )

    best, covariance = optimize.curve_fit(model, *curve_fit.measure(0), curve_fit.TRUTH)
    values, errors = run_script(curve_fit, backend)
    np.testing.assert_allclose([values, errors], [best, np.sqrt(np.diag(covariance))], atol=1e-4)
    assert (abs(values - curve_fit.TRUTH) < 3 * errors).all()


def populations(rates):
    def slope(t, y):
        return rates[0] * y[0] - rates[1] * y[0] * y[1], rates[3] * y[0] * y[1] - rates[2] * y[1]

    return integrate.odeint(slope, ode_fit.START, ode_fit.TIMES, tfirst=True, rtol=1e-12)[1:]


def test_the_fitted_rates_are_those_of_an_adaptive_solver(run_script, compiled_backend):
    counts = np.random.default_rng(0).lognormal(np.log(populations(ode_fit.TRUTH)), 0.1)
    np.testing.assert_allclose(ode_fit.observe(0, "llvm"), counts, rtol=1e-4)
    best = optimize.least_squares(
        lambda rates: np.log(populations(rates) / counts).ravel(), ode_fit.TRUTH, diff_step=1e-5
    )
    (values,) = run_script(ode_fit, compiled_backend)
    np.testing.assert_allclose(values, best.x, atol=1e-4)
    np.testing.assert_allclose(values, ode_fit.TRUTH, rtol=0.1)


def joint_likelihood(log_noise, sightings):
    """With no filter: along each axis, the sightings are one draw of a multivariate normal."""
    t = np.arange(1, len(sightings) + 1)
    leverage = np.tril(t[:, None] - t + 0.5)  # How far each push has moved the target by then.
    parts = np.array([leverage @ leverage.T, np.eye(len(t))]) * np.exp(2 * log_noise)[:, None, None]
    covariance = 1 + np.outer(t, t) + parts.sum(axis=0)
    weights, inverse = np.linalg.solve(covariance, sightings), np.linalg.inv(covariance)
    gradient = np.sum((weights @ weights.T - 2 * inverse) * parts, axis=(1, 2))
    return stats.multivariate_normal(cov=covariance).logpdf(sightings.T).sum(), gradient


def test_the_kalman_likelihood_and_gradient_have_their_closed_forms(backend):
    f = gorg.jit(gorg.value_and_grad(kalman.track, has_aux=True), backend=backend)
    log_noise, (_, sightings) = np.array([-0.5, 1.0]), kalman.simulate(1, steps=20)
    (value, _), gradient = f(log_noise, sightings)
    expected, slopes = joint_likelihood(log_noise, sightings)
    np.testing.assert_allclose([value, *gradient], [expected, *slopes], rtol=1e-9)


def test_the_fitted_noise_is_where_the_gradient_vanishes(run_script, compiled_backend):
    _, sightings = kalman.simulate(0)
    best = optimize.fsolve(lambda x: joint_likelihood(x, sightings)[1], np.log(kalman.TRUTH))
    (values,) = run_script(kalman, compiled_backend)
    np.testing.assert_allclose(values, np.exp(best), atol=1e-4)


def posterior_moments():
    """The mean and deviation of mu, tau and each theta. Given tau, the rest are normal."""

    def weighted(tau):
        variances = hmc.ERRORS**2 + tau**2
        precision = 1 / 25 + np.sum(1 / variances)
        mu, pull = np.sum(hmc.EFFECTS / variances) / precision, hmc.ERRORS**2 / variances
        means = np.array([mu, tau, *(pull * mu + (1 - pull) * hmc.EFFECTS)])
        spreads = np.array([1 / precision, 0, *(pull * tau**2 + pull**2 / precision)])
        marginal = stats.multivariate_normal(cov=25 + np.diag(variances)).pdf(hmc.EFFECTS)
        return marginal / (25 + tau**2) * np.array([np.ones(10), means, spreads + means**2])

    total, first, second = integrate.quad_vec(weighted, 0, 500)[0]
    return first / total, np.sqrt(second / total - (first / total) ** 2)


def test_hmc_finds_the_posterior_that_quadrature_gives(run_script):
    means, deviations = posterior_moments()
    mu, tau, theta, accepted = hmc.sample(0, "llvm")
    draws = np.dstack([mu, tau, theta])
    assert 0.8 < accepted.mean() < 1
    assert len(np.unique(mu[:, -1])) == hmc.CHAINS

    # Long batches are nearly independent, so their scatter gives the error of the whole.
    batches = draws.reshape(40, -1, 10)
    for found, exact in [(batches, means), ((batches - means) ** 2, deviations**2)]:
        estimates = found.mean(axis=1)
        assert (abs(estimates.mean(axis=0) - exact) < 4 * stats.sem(estimates)).all()
        assert (stats.sem(estimates) < 0.05 * exact).all()
    np.testing.assert_allclose(run_script(hmc, "llvm"), [means[:2], deviations[:2]], atol=0.15)


def test_hmc_takes_the_same_path_on_every_backend(backend, monkeypatch):
    monkeypatch.setattr(hmc, "WARM_UP", 2)
    monkeypatch.setattr(hmc, "DRAWS", 5)
    for found, expected in zip(hmc.sample(1, backend), hmc.sample(1, "llvm"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("mistake", ["--seed=-1", "--plot=no/such.png", "--plot=a.txt"])
def test_a_bad_option_is_named_before_any_work(mistake, capsys):
    with pytest.raises(SystemExit):
        options.run(hmc.main, "hmc.png", [mistake])
    output = capsys.readouterr()
    assert f"error: {mistake.partition('=')[0]}" in output.err
    assert not output.out
