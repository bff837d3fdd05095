"""Each way through the CPU's transform: by lines or folded, along any axis, and with any plan."""

import concurrent.futures

import numpy as np
import pytest

from gorg.backends.llvm.routines import butterflies, plans
from gorg.types.dtypes import BF16, F16, NAMES
from tests.backends.llvm.routines.building import between_guards, compiled

PRIME = butterflies.GREATEST_PRIME
LENGTHS = [1, 2, 3, 16, 30, 34, 77, PRIME, 131, 2 * 131, 256, 360, 3 * PRIME, 1024, 1155, 4100]
LONG = [plans.LONGEST_WHOLE * 9, 2 * 20011, 3**10]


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
