"""Indices that cannot be out of bounds have no check, and all others keep theirs."""

import numpy as np
import pytest

import gorg
from gorg.ir import expr
from gorg.ir.expr import Buffer
from gorg.ir.ranges import Ranges
from gorg.types.dtypes import I8

# Each is given integers of any i64 value, to index 256 elements.
PROVED = {
    "u8": lambda k: k.astype(np.uint8),
    "i8": lambda k: k.astype(np.int8),
    "remainder": lambda k: k % 256,
    "clip": lambda k: np.clip(k, -256, 255),
    "bits": lambda k: (k & 15) * 16 + (k >> 60),
    "where": lambda k: np.where(k < 0, 255, k % 7),
    "argsort": lambda k: np.argsort(k[:256], kind="stable"),
    "nonzero": lambda k: np.nonzero(k[:256] > 0)[0],
}
UNPROVED = {
    "u8 and one": lambda k: k.astype(np.uint8).astype(np.int64) + 1,
    "remainder": lambda k: k % 257,
    "clip": lambda k: np.clip(k, -257, 255),
    "least alone": lambda k: np.minimum(k, 255),
    "where": lambda k: np.where((k >= 0) & (k <= 256), k, 0),
    "wraps": lambda k: np.minimum(np.maximum(k, 0) + 1, 255),
    "argsort": lambda k: np.argsort(k[:257], kind="stable"),
}
TABLE = np.arange(256.0) ** 2
INTEGERS = np.array([*range(-300, 300), -(2**63), 2**63 - 1])


@pytest.mark.parametrize("name", PROVED)
def test_an_index_that_must_fit_has_no_check(name):
    f = gorg.jit(lambda table, k: table[PROVED[name](k)])
    assert "check" not in f.executable(TABLE, INTEGERS).explain()
    for k in (INTEGERS, -INTEGERS):
        np.testing.assert_array_equal(f(TABLE, k), TABLE[PROVED[name](k)])


@pytest.mark.parametrize("name", UNPROVED)
def test_an_index_that_may_not_fit_raises(name):
    with pytest.raises(gorg.BoundsError):
        gorg.jit(lambda table, k: table[UNPROVED[name](k)])(TABLE, INTEGERS)


OPERATIONS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum,
    "and": np.bitwise_and, "or": np.bitwise_or, "lt": np.less, "le": np.less_equal, "eq": np.equal,
}  # fmt: skip


def test_a_range_holds_every_value_of_a_random_expression():
    rng = np.random.default_rng(0)
    every = np.arange(-128, 128, dtype=np.int8)
    for _ in range(150):
        made = [(expr.load(Buffer(I8, ()), ()), every)]
        made += [(expr.const(k, I8), np.int8(k)) for k in rng.integers(-9, 20, 3)]
        for _ in range(12):
            (x, a), (y, b), (z, c) = (made[k] for k in rng.integers(len(made), size=3))
            name = rng.choice([*OPERATIONS, "rem", "shr"])
            if name in ("rem", "shr"):
                new, value = expr.apply(name, x, 5), np.fmod(a, 5) if name == "rem" else a >> 5
            else:
                new, value = expr.apply(name, x, y), OPERATIONS[name](a * np.ones_like(every), b)
            made.append((new, value) if new.dtype == I8 else _chosen(new, value, x, a, z, c))
        ranges = Ranges()
        for part in expr.walk(x for x, _ in made):
            ranges.learn(part)
        for x, values in made:
            assert ranges[x].least <= np.min(values) and np.max(values) <= ranges[x].most


def _chosen(condition, holds, x, a, y, b):
    return expr.select(condition, x, y), np.where(holds, a, b)
