"""Division, integer powers and casts to integers, which are exact on their fast and slow paths."""

import numpy as np
import pytest

import gorg
from tests.ir.test_maths import every_cpu, tool

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
every_integer = pytest.mark.parametrize("dtype", INTEGERS, ids=str)
every_float = pytest.mark.parametrize("source", [np.float32, np.float64])
on_the_host = pytest.mark.sample(cpu=["host"])


def compiled(cpu, function, *arrays):
    inputs = [
        gorg.input(name, f"{x.dtype.kind}{8 * x.itemsize}[n]")
        for name, x in zip("xy", arrays, strict=False)
    ]
    return tool.compile_for(cpu, inputs, function(*inputs))(*arrays)


def integers(dtype):
    """Of every length, in order, so that some vectors have only short ones."""
    random = np.random.default_rng(0)
    bits = np.arange(8 * dtype.itemsize, dtype=np.uint64)
    edges = (np.uint64(1) << bits)[:, None] + np.array([-1, 0, 1]).astype(np.uint64)
    others = random.integers(2**64, size=(len(bits), 2), dtype=np.uint64) >> (63 - bits)[:, None]
    sizes = np.hstack([edges, others]).ravel()
    return np.concatenate([sizes, -sizes]).astype(dtype)


@on_the_host
@every_cpu
@every_integer
def test_integer_division(dtype, cpu):
    x, y = (grid.ravel() for grid in np.meshgrid(*[integers(dtype)] * 2))
    info = np.iinfo(dtype)
    constants = [k for k in (0, 1, -1, 7, -7, 8, 100, info.min, info.max) if k >= info.min]

    def divide(x, y):
        return [[x // k, x % k] for k in (y, y[-1], *constants)]

    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compiled(cpu, divide, x, y), divide(x, y))


@on_the_host
@every_cpu
@every_integer
def test_integer_powers(dtype, cpu):
    bases = integers(dtype)
    exponents = np.concatenate([np.arange(70, dtype=dtype), bases[bases >= 0]])
    x, y = (grid.ravel() for grid in np.meshgrid(bases, exponents))

    def powers(x, y):
        return [x**k for k in (y, 0, 1, 7, 100)]

    np.testing.assert_array_equal(compiled(cpu, powers, x, y), powers(x, y))


@every_cpu
@every_float
def test_float_division(source, cpu):
    random, info = np.random.default_rng(0), np.finfo(source)
    count = 20_000
    special = [0, info.smallest_subnormal, info.tiny, 0.1, 1, 3, info.max, np.inf, np.nan]
    left, right = np.meshgrid(*[np.array([*special, *np.negative(special)], source)] * 2)
    with np.errstate(all="ignore"):
        y = np.frombuffer(random.bytes(count * info.bits // 8), source)
        quotients = 2 ** np.linspace(-2, 60, count) * random.choice([-1, 1], count)
        multiples = (np.rint(quotients) * y).astype(source)
        near = [np.nextafter(multiples, source(end)) for end in (0, np.inf)]
        x = np.concatenate([(quotients * y).astype(source), multiples, *near, left.ravel()])
        y = np.concatenate([y, y, y, y, right.ravel()])

        def divide(x, y):
            return [[x // k, x % k] for k in (y, 0.1, 0.5, 4, -3)]

        found, expected = np.array(compiled(cpu, divide, x, y)), np.array(divide(x, y))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@every_cpu
@every_float
def test_casts_to_integers_saturate(source, cpu):
    powers = source(2) ** np.arange(-1, 66, dtype=source)
    sizes = np.stack([np.nextafter(powers, 0), powers, powers + 1], -1).ravel()
    x = np.concatenate([sizes, -sizes, source([np.inf, -np.inf, np.nan])])
    results = compiled(cpu, lambda x: [x.astype(dtype) for dtype in INTEGERS], x)
    for dtype, result in zip(INTEGERS, results, strict=True):
        info = np.iinfo(dtype)
        expected = [int(min(max(value, info.min), info.max)) for value in x[:-1].tolist()]
        assert result.tolist() == [*expected, 0], dtype
