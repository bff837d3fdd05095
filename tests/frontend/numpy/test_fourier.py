"""`numpy.fft` gives on nodes what it gives on arrays, and raises what it raises."""

import warnings

import numpy as np
import pytest

import gorg
from gorg.types.dtypes import BF16, COMPLEX, F16, INFO

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "v": RANDOM.normal(size=6),
    "t": RANDOM.normal(size=(3, 4, 5)),
    "z": RANDOM.normal(size=(4, 5)) + 1j * RANDOM.normal(size=(4, 5)),
    "d": np.array(0.3),
}

CASES = """
np.fft.fft(v); np.fft.fft(z, 3, 0); np.fft.fft(t, n=9, axis=-2, norm='forward'); np.fft.fft(v, 1)
np.fft.ifft(z); np.fft.ifft(v, 2 * len(v), norm='ortho'); np.fft.ifft(z, len(v), 0, 'forward')
np.fft.rfft(t); np.fft.rfft(t, 7, 0, 'ortho'); np.fft.rfft(v, len(v) // 2); np.fft.rfft(v[:0], 4)
np.fft.irfft(z); np.fft.irfft(z, 5, 0); np.fft.irfft(v, 15, norm='ortho'); np.fft.irfft(z, len(v))
np.fft.hfft(z); np.fft.hfft(z, 7, 0, 'forward'); np.fft.hfft(v, norm='ortho'); np.fft.irfft(v, 1)
np.fft.ihfft(t); np.fft.ihfft(t, 6, 1, 'forward'); np.fft.ihfft(v, norm='ortho')
np.fft.fftn(t); np.fft.fftn(t, (2, 7)); np.fft.fftn(z, (3, -1, 6), (0, 1, 0))
np.fft.ifftn(t, axes=(0, 0)); np.fft.ifftn(z, np.array([2, 8]), np.array([1, 0]), 'ortho')
np.fft.rfftn(t); np.fft.rfftn(t, (4, 3), (2, 0), 'forward'); np.fft.rfftn(t, axes=(1, 1))
np.fft.irfftn(t); np.fft.irfftn(z, (-1, -1), (0, 1)); np.fft.irfftn(z, axes=(1, 1, 0))
np.fft.irfftn(v); np.fft.irfftn(z, (3, None), (0, 1)); np.fft.irfftn(np.fft.rfftn(t), t.shape)
np.fft.fft2(t); np.fft.ifft2(z, (3, 8)); np.fft.rfft2(t, axes=(0, 1)); np.fft.irfft2(z, z.shape)
np.fft.fftshift(t); np.fft.fftshift(z, 1); np.fft.fftshift(t, (0, 0, -1))
np.fft.ifftshift(t); np.fft.ifftshift(v); np.fft.ifftshift(t, axes=[2]); np.fft.ifftshift(v[:0])
np.fft.fftfreq(len(v)); np.fft.fftfreq(len(t), d); np.fft.fftfreq(5, d=d); np.fft.fftfreq(1, v)
np.fft.rfftfreq(len(v), 1 / len(v)); np.fft.rfftfreq(len(t), d); np.fft.rfftfreq(v.argmax() + 1)
np.fft.fftn(v, None, []); np.fft.fftshift(v, ())
np.fft.fft([v[0], 2, d]); np.fft.fft(v, v.argmax() + 1); np.fft.fft(ARRAYS['v'], len(t))
"""

ERRORS = """
np.fft.fft(v, 0); np.fft.irfft(v, -1); np.fft.rfft(v[:0]); np.fft.irfft(v[:1]); np.fft.hfft(v[:0])
np.fft.rfft(z); np.fft.ihfft(z); np.fft.rfft2(z); np.fft.fft(v, 2.0); np.fft.fft(v, d + 2)
np.fft.fft(v, norm='unit'); np.fft.irfft2(z, norm=1); np.fft.fft(v, axis=1); np.fft.fft(d)
np.fft.fft2(v); np.fft.fftn(z, (2, 2), (0,)); np.fft.fftn(z, (0, 2), (0, 1)); np.fft.fftn(z, 3)
np.fft.rfftn(t, (), ()); np.fft.fftshift(v, 1); np.fft.fftfreq(0, d.item()); np.fft.fftfreq(2.0, d)
np.fft.fftfreq(-2, d); np.fft.fftfreq(len(v), 0 * d.item()); np.fft.fft(v, v.argmax() * 0)
np.fft.fft(v, out=v * 2); np.fft.fft(v[:1], out=v * 1j); np.fft.fft2(z, (2, 2), out=z[:2, :2] * 2)
"""


def listed(text):
    return [x for line in text.strip().splitlines() for x in line.split("; ")]


@pytest.fixture
def as_function(tmp_path):
    """It has a source file, without which `fftfreq` would not meet the front end."""

    def made(expression):
        path = tmp_path / f"case{len(list(tmp_path.iterdir()))}.py"
        path.write_text(f"def f(v, t, z, d):\n    return {expression}\n")
        names = {"np": np, "ARRAYS": ARRAYS}
        exec(compile(path.read_text(), path, "exec"), names)
        return names["f"]

    return made


def plainly(function, *args):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return function(*args)


@pytest.mark.parametrize("line", CASES.strip().splitlines(), ids=lambda x: x.partition("(")[0])
def test_function_with_known_and_then_symbolic_sizes(as_function, line):
    for expression in listed(line):
        function = as_function(expression)
        jitted = gorg.jit(function, backend="numpy")
        for more in range(3):
            given = [np.pad(x, (0, more), "reflect") if x.ndim else x for x in ARRAYS.values()]
            expected = plainly(function, *given)
            np.testing.assert_allclose(
                jitted(*given), expected, 0, 1e-12, True, expression, strict=True
            )


@pytest.mark.parametrize("expression", listed(ERRORS))
def test_error(as_function, expression):
    function = as_function(expression)
    kinds = (ZeroDivisionError, IndexError, TypeError, ValueError)
    with pytest.raises(kinds) as theirs:
        plainly(function, *ARRAYS.values())
    with pytest.raises(next(x for x in kinds if isinstance(theirs.value, x))) as ours:
        gorg.jit(function, backend="numpy")(*ARRAYS.values())
    assert isinstance(ours.value, gorg.GorgError)


@pytest.mark.parametrize("dtype", [x for x in INFO if x != BF16], ids=str)
def test_dtypes_whether_known_early_or_late(dtype):
    """NumPy cannot normalise bf16, and for f16 it rounds the factor to that."""
    x = np.random.default_rng(0).uniform(0, 5, (3, 4)).astype(dtype)
    names = ["fft", "ifft2", "irfft", "irfft2", "hfft", "fftshift"]
    for name in names + ["rfft", "ihfft", "rfftn"] * (dtype not in COMPLEX):
        function = getattr(np.fft, name)
        expected = function(x)
        early = gorg.jit(lambda x, f=function: f(x), backend="numpy")(x)
        unknown = gorg.input("x", "a[3, 4]")
        late = gorg.evaluate(function(unknown), {unknown: x})
        for found in (early, late):
            assert found.dtype == expected.dtype, name
            tolerance = 0.05 if dtype == F16 else 1e-4
            np.testing.assert_allclose(
                found.astype(complex), expected.astype(complex), 0, tolerance
            )


@pytest.mark.parametrize("name", ["fft", "irfft", "hfft", "ihfft", "fft2", "ifft2", "irfft2"])
def test_out(name):
    function = getattr(np.fft, name)

    def into(x, out):
        return function(x, out=out) is out

    ours, theirs = (np.zeros_like(function(ARRAYS["t"])) for _ in range(2))
    assert gorg.jit(into, backend="numpy")(ARRAYS["t"], ours) == into(ARRAYS["t"], theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-13)


def test_out_is_a_node():
    with pytest.raises(gorg.TypeCheckError, match="cannot be stored in an array"):
        np.fft.fft(gorg.input("x", "f64[3]"), out=np.zeros(3, complex))


def derivative(u):
    k = 2j * np.pi * np.fft.rfftfreq(len(u), 1 / len(u))
    return np.fft.irfft(k * np.fft.rfft(u), len(u))


def of_even_length(u):
    return u + np.fft.irfft(np.fft.rfft(u) * np.arange(len(u) // 2 + 1))


def blurred(u):
    image = np.outer(u, u[1:])
    rows, columns = np.fft.fftfreq(image.shape[0]), np.fft.fftfreq(image.shape[1])
    window = np.fft.fftshift(np.exp(-9 * (rows[:, None] ** 2 + columns**2)))
    return np.fft.ifft2(np.fft.ifftshift(np.fft.fftshift(np.fft.fft2(image)) * window)).real


def convolved(u):
    length = 2 * len(u) - 3
    padded = 1
    while padded < length:
        padded *= 2
    return np.fft.irfft(np.fft.rfft(u, padded) * np.fft.rfft(u[2:], padded), padded)[:length]


def burgers(u):
    k = np.fft.rfftfreq(len(u), 1 / len(u))
    spectrum = np.fft.rfft(u)
    for _ in range(50):
        flux = np.fft.rfft(np.fft.irfft(spectrum) ** 2 / 2)
        spectrum = (spectrum - 0.01j * k * flux) * np.exp(-0.001 * k**2)
    return np.sum((np.fft.irfft(spectrum) - u) ** 2)


@pytest.mark.sample(backend=["llvm"])
@pytest.mark.parametrize("program", [derivative, of_even_length, blurred, convolved, burgers])
def test_programs_as_sizes_change(backend, program):
    jitted = gorg.jit(program, backend=backend)
    for n in (8, 12, 10, 32, 74):
        u = np.random.default_rng(n).normal(size=n)
        np.testing.assert_allclose(jitted(u), program(u), 1e-11, 1e-11, strict=True)


def test_an_odd_length_does_not_pass_for_an_even_one():
    jitted = gorg.jit(of_even_length, backend="numpy")
    for n in (4, 6, 8):
        jitted(np.ones(n))
    with pytest.raises(gorg.GorgError):
        jitted(np.ones(7))


def test_the_gradient_of_a_time_loop_as_sizes_change():
    slope = gorg.jit(gorg.grad(burgers))
    for n in (8, 12, 10):
        u, direction = np.random.default_rng(n).normal(size=(2, n))
        difference = (burgers(u + 1e-6 * direction) - burgers(u - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(slope(u) @ direction, difference, 1e-6)


def test_a_length_that_is_an_argument():
    def resampled(u, n):
        return np.fft.irfft(np.fft.rfft(u), n) * np.fft.fftfreq(n)

    jitted = gorg.jit(resampled, backend="numpy")
    for n in (4, 9, 12, 1):
        np.testing.assert_allclose(jitted(ARRAYS["v"], n), resampled(ARRAYS["v"], n), atol=1e-14)


def test_frequencies_in_a_given_dtype():
    found = gorg.evaluate(gorg.fft.fftfreq(5, 0.1, dtype=gorg.float32))
    np.testing.assert_allclose(found, np.fft.fftfreq(5, 0.1).astype(np.float32), 1e-6, strict=True)
    with pytest.raises(gorg.TypeCheckError):
        gorg.fft.rfftfreq(5, dtype=gorg.int32)
