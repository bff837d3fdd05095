"""Each way through the CPU's transform: by lines or folded, along any axis, and with any plan."""

import concurrent.futures

import numpy as np
import pytest

from gorg.backends.llvm import routines
from gorg.backends.llvm.routines import cases, plans
from gorg.types.dtypes import BF16, F16, NAMES
from tests.backends.llvm.routines.building import between_guards, compiled

PRIME = cases.GREATEST_PRIME
LENGTHS = [1, 2, 3, 16, 30, 34, 77, PRIME, 131, 2 * 131, 256, 360, 3 * PRIME, 1024, 1155, 4100]
LONG = [cases.LONGEST_WHOLE * 9, 2 * 20011, 3**10]


def transforms(z):
    real = np.fft.rfft(z.real)
    inverse = np.fft.irfft(z[..., : z.shape[-1] // 2 + 1], z.shape[-1])
    return (
        np.fft.fft(z),
        np.fft.ifft(z),
        real,
        inverse,
        np.fft.fft(z, axis=1),
        np.fft.ifft(z, axis=0),
    )


def check(f, shape, dtype):
    real, imag = np.random.default_rng(shape).normal(size=(2, *shape))
    z = (real + 1j * imag).astype(dtype)
    for found, expected in zip(f(z), transforms(z.astype(complex)), strict=True):
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        assert error <= 8 * np.finfo(dtype).eps, shape


@pytest.mark.sample(cpu=["host"], name=["c128"])
@pytest.mark.parametrize(("name", "dtype"), [("c64", np.complex64), ("c128", np.complex128)])
def test_every_length_in_every_position(name, dtype, cpu):
    f = between_guards(transforms, f"{name}[a, b, n]")
    for n in LENGTHS:
        for shape in (1, 1, n), (1, 19, n), (2, n, 3), (1, n, 21):
            check(f, shape, dtype)
    for n in LONG:
        check(f, (1, 1, n), dtype)
    check(f, (1, LONG[0], 9), dtype)


@pytest.mark.sample(cpu=["host"], n=[262, 1024], function=["rfft", "columns"])
@pytest.mark.parametrize("n", [1, 6, 77, 262, 256, 512, 768, 1024, 1155, 256 * 131, 4100])
@pytest.mark.parametrize("function", ["ifft", "rfft", "irfft", "columns"])
def test_known_sizes_leave_out_only_cases_that_cannot_run(function, n, cpu, monkeypatch):
    monkeypatch.setattr(routines, "_loaded", {})
    transform = {
        "ifft": np.fft.ifft,
        "rfft": np.fft.rfft,
        "irfft": lambda x: np.fft.irfft(x, n),
        "columns": lambda x: np.fft.fft(x.T, axis=0),
    }[function]
    f = compiled(transform, f"f32[m, {n}]")
    for rows in (1, 19):
        x = np.random.default_rng(n).normal(size=(rows, n)).astype(np.float32)
        expected = transform(x.astype(float))
        assert np.linalg.norm(f(x) - expected) <= 1e-6 * np.linalg.norm(expected)
    assert None not in [known for known, _ in routines._loaded.values()]


def test_a_transform_is_compiled_at_most_twice(monkeypatch):
    monkeypatch.setattr(routines, "_loaded", {})
    addresses = []
    for n in (64, 32, 15, 131, 64):
        x = np.random.default_rng(n).normal(size=n)
        np.testing.assert_allclose(compiled(np.fft.fft, f"f64[{n}]")(x), np.fft.fft(x), atol=1e-12)
        addresses += [address for _, address in routines._loaded.values()]
    assert [addresses.index(address) for address in addresses] == [0, 0, 2, 2, 2]


def test_threads_share_plans_and_outnumber_the_kept_ones():
    f = compiled(transforms, "c128[a, b, n]")
    lengths = [*range(200, 200 + 3 * plans._KEPT)] * 3
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda n: check(f, (1, 2, n), np.complex128), lengths))


@pytest.mark.parametrize("dtype", [F16, BF16], ids=NAMES.get)
def test_16_bit_floats_are_widened_first(dtype):
    x = np.random.default_rng(0).normal(size=(3, 64)).astype(dtype)
    f = between_guards(lambda x: np.fft.rfft(x.astype(np.float32)), f"{NAMES[dtype]}[m, n]")
    np.testing.assert_allclose(f(x), np.fft.rfft(x.astype(float)), atol=1e-5)
