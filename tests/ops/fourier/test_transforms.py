"""The accuracy of the transforms on each backend, their derivatives, and their types."""

import numpy as np
import pytest

import gorg
from gorg.backends.llvm.standalone import Status
from gorg.ops.fourier.transforms import Fft, HermitianFft, RealFft
from tests.io.test_export import Library
from tests.nn.widths import doubles

WIDTHS = {"f32": (np.float32, "c64", np.complex64), "f64": (np.float64, "c128", np.complex128)}
LARGE = [1000, 1009, 2048, 4095, 30030, 65536, 65537]
# In epsilons, of the norm. NumPy's own reaches 4.4, at the largest prime here.
MOST_ERROR = 5


def noise(shape, dtype):
    rng = np.random.default_rng([0, *shape])
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def assert_accurate(found, exact, dtype):
    assert (found.dtype, found.shape) == (dtype, exact.shape)
    error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
    assert error <= MOST_ERROR * np.finfo(dtype).eps, found.shape


def check_lengths(backend, width, declared, lengths):
    real, name, whole = WIDTHS[width]
    x = gorg.input("x", f"{width}[3, {declared}]")
    z = gorg.input("z", f"{name}[3, {declared}]")
    columns = gorg.input("columns", f"{name}[2, {declared}, 3]")
    half = z[:, : x.shape[1] // 2 + 1]
    outputs = [Fft(-1, False)(z), Fft(-2, True)(columns), RealFft()(x)]
    outputs.append(HermitianFft()(half, gorg.zeros(x.shape[1], bool)))
    f = gorg.compile([x, z, columns], outputs, backend=backend)
    for n in lengths:
        given = noise((3, n), real), noise((3, n), whole), noise((2, n, 3), whole)
        a, b, c = (x.astype(np.result_type(x, np.longdouble)) for x in given)
        found = f(*given)
        assert_accurate(found[0], np.fft.fft(b), whole)
        assert_accurate(found[1], np.fft.ifft(c, axis=-2, norm="forward"), whole)
        assert_accurate(found[2], np.fft.rfft(a), whole)
        assert_accurate(found[3], np.fft.irfft(b, n, norm="forward"), real)
        assert not found[2][:, [0, 0 if n % 2 else -1]].imag.any()


@pytest.mark.opencl_sample(width=["f32"])
@pytest.mark.parametrize("width", WIDTHS)
def test_one_compile_is_accurate_at_every_length(backend, width):
    check_lengths(backend, width, "n", [*range(1, 131), *LARGE])


@pytest.mark.sample(n=[1, 60, 37], width=["f64"])
@pytest.mark.opencl_sample(n=[60], width=["f32"])
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 31, 37, 60, 77, 128, 1009, 30030, 65536, 65537])
def test_known_lengths_are_accurate(compiled_backend, width, n):
    check_lengths(compiled_backend, width, n, [n])


@pytest.mark.parametrize("declared", ["n", 48, 41])
def test_exported_code_is_accurate(tmp_path, declared):
    x = gorg.input("x", f"f64[{declared}]")
    half = gorg.fft.rfft(x)
    f = Library(gorg.compile([x], [half, gorg.fft.irfft(half, x.shape[0])]), tmp_path)
    for n in range(1, 131) if declared == "n" else [declared]:
        given = noise((n,), float)
        spectrum, back = np.empty(n // 2 + 1, complex), np.empty(n)
        assert f.run([n] if declared == "n" else [], given, spectrum, back) == Status.OK
        assert_accurate(spectrum, np.fft.rfft(given.astype(np.longdouble)), complex)
        assert_accurate(back, given, float)


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_the_imaginary_parts_of_the_ends_are_ignored(backend, n):
    half = noise((n // 2 + 1,), complex)
    expected = np.fft.irfft(half, n)
    half.imag[[0, 0 if n % 2 else -1]] = np.nan
    z = gorg.input("z", "c128[m]")
    found = gorg.compile([z], gorg.fft.irfft(z, n), backend=backend)(half)
    np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize("declared", ["n", 12])
def test_what_is_not_finite_spoils_its_own_line_alone(backend, declared):
    given = noise((3, 12), float)
    given[0, 5] = np.nan
    given[2, 1] = np.inf
    x = gorg.input("x", f"f64[3, {declared}]")
    with np.errstate(invalid="ignore"):
        found = gorg.compile([x], gorg.fft.rfft(x), backend=backend)(given)
    assert np.isnan(found[0]).all()
    assert not np.isfinite(found[2]).any()
    np.testing.assert_allclose(found[1], np.fft.rfft(given[1]), atol=1e-14)


def test_no_lines_and_no_length(backend):
    x = gorg.input("x", "c128[m, n]")
    f = gorg.compile([x], gorg.fft.fft(x), backend=backend)
    assert f(np.zeros((0, 5), complex)).shape == (0, 5)
    with pytest.raises(gorg.GorgError, match="n >= 1"):
        f(np.zeros((2, 0), complex))


def test_a_length_from_data(backend):
    x, n = gorg.input("x", "f64[m]"), gorg.input("n", "i64[]")
    f = gorg.compile([x, n], gorg.fft.irfft(gorg.fft.rfft(x, n) ** 2, n), backend=backend)
    given = noise((7,), float)
    for length in (1, 4, 7, 13, 16):
        expected = np.fft.irfft(np.fft.rfft(given, length) ** 2, length)
        np.testing.assert_allclose(f(given, length), expected, atol=1e-13, strict=True)
    for length in (0, -3):
        with pytest.raises(ValueError, match=r">= 1|negative"):
            f(given, length)


def test_a_length_from_a_loop_and_its_gradient(backend):
    def total(x):
        found = 0.0
        for k in range(1, len(x) + 1):
            found += np.sum(np.abs(np.fft.rfft(x[:k])) ** 3)
        return found

    x = noise((9,), float)
    signature = "f64[n] -> (f64[], f64[n])"
    value, slope = gorg.jit(gorg.value_and_grad(total), signature=signature, backend=backend)(x)
    steps = [(total(x + h) - total(x - h)) / 2e-6 for h in 1e-6 * np.eye(9)]
    np.testing.assert_allclose(value, total(x), 1e-13)
    np.testing.assert_allclose(slope, steps, 1e-6)


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_second_derivatives_are_those_of_the_matrices(n):
    weights = noise((n // 2 + 1,), complex)

    def linear(x):
        return np.fft.ifft(np.fft.irfft(np.fft.rfft(x) * weights, n), norm="ortho")

    def energy(x):
        z = linear(x)
        return np.sum(z.real**2 + 3 * z.imag**2)

    matrix = linear(np.eye(n))
    expected = 2 * matrix.real @ matrix.real.T + 6 * matrix.imag @ matrix.imag.T
    x = noise((n,), float)
    hessian = gorg.jit(gorg.hessian(energy), backend="numpy")(x)
    np.testing.assert_allclose(hessian, expected, atol=1e-13)
    np.testing.assert_allclose(gorg.jvp(linear, (x,), (x,))[1], linear(x), atol=1e-13)


def test_a_scan_with_its_gradient_is_saved_and_loaded(tmp_path):
    def step(u, row):
        return gorg.fft.irfft(gorg.fft.rfft(u) * gorg.fft.rfft(row), u.shape[0]), None

    rows = gorg.input("rows", "f64[t, n]")
    last, _ = gorg.scan(step, rows[0], rows)
    loss = gorg.sum(abs(gorg.fft.fft(last)) ** 2)
    gorg.save(gorg.compile([rows], [last, gorg.gradients(loss, rows)]), tmp_path / "f.gorg")
    given = noise((3, 7), float)
    found, slope = gorg.load(tmp_path / "f.gorg")(given)
    spectrum = np.fft.fft(given[0]) * np.fft.fft(given).prod(0)
    np.testing.assert_allclose(found, np.fft.ifft(spectrum).real, 1e-12)
    # The loss is homogeneous, of degree 8.
    np.testing.assert_allclose(np.sum(slope * given), 8 * np.sum(abs(spectrum) ** 2), 1e-12)


def test_f32_needs_no_f64():
    x = gorg.input("x", "f32[m, n]")
    y = gorg.fft.irfft2(gorg.fft.rfft2(x, norm="ortho") ** 2, x.shape)
    f = gorg.compile([x], gorg.gradients(gorg.sum(y * y), x), backend="numpy")
    assert list(doubles(f._frozen)) == []


def test_types_with_nothing_known():
    def inferred(function):
        return str(gorg.infer(lambda x: function(x)))

    assert inferred(np.fft.fft) == "a[..s, n] -> b[..s, n] where b = promote(a, complex), n >= 1"
    assert inferred(np.fft.rfft).startswith("forall a: Float. a[..s, n] -> b[..s, n//2 + 1] where")
    assert inferred(np.fft.irfft).startswith(
        "forall a: Complex. a[..s, n] -> b[..s, 2*n - 2] where"
    )
