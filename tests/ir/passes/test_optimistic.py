"""Products are made plain only where a NaN that they give would be seen."""

import numpy as np
import pytest

import gorg
from gorg.ir import expr
from gorg.ir.expr import Buffer
from gorg.ir.passes import optimistic
from gorg.ops.elementwise.table import scale
from gorg.types.dtypes import F64, I64
from tests.ops.checks import run

X, Y = (expr.load(Buffer(F64, ()), ()) for _ in range(2))
PRODUCT = expr.apply("scale", X, Y)


def test_a_product_that_reaches_the_result_is_made_plain():
    assert optimistic.values([-PRODUCT / X + Y], 1) == [-(X * Y) / X + Y]
    assert optimistic.values([PRODUCT], 2) is None


@pytest.mark.parametrize(
    "result",
    [expr.select(PRODUCT < 1, PRODUCT, X), X / PRODUCT, PRODUCT.cast(I64)],
    ids=["compared", "a divisor", "cast"],
)
def test_a_product_whose_nan_may_be_lost_is_left(result):
    assert optimistic.values([result], 1) is None


@pytest.mark.parametrize("shape", [(), (37,), (37, 21)])
def test_kernels_compute_again_where_they_find_nan(shape, compiled_backend):
    x = np.arange(np.prod(shape), dtype=np.float64).reshape(shape) % 20
    y = np.where(x == 0, np.inf, 2.0)

    def sums(x, y):
        total = sum(scale(x, y + k) for k in range(8))
        return total if x.ndim < 2 else gorg.sum(total, -1)

    expected = 44 * x if x.ndim < 2 else np.sum(44 * x, -1)
    np.testing.assert_array_equal(run(sums, x, y, backend=compiled_backend), expected)
