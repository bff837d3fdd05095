"""Work on the elements that a mask selects, with and without finding their positions."""

import numpy as np
import pytest

import gorg


def assigned(x, mask, values):
    if isinstance(x, np.ndarray):
        x = x.copy()
        x[mask] = values
        return x
    return x.at[mask].set(values)


UNDER_THE_MASK = {
    "sum": lambda x, y: (x[y > 0] * y[y > 0]).sum(),
    "dot": lambda x, y: x[y > 0] @ y[y > 0],
    "variance": lambda x, y: ((x[y > 0] - x[y > 0].sum() / 3) ** 2).sum(),
    "any": lambda x, y: (x[y > 0] > 1).any(),
    "put back": lambda x, y: assigned(x, y > 0, np.sqrt(y[y > 0]) + x[y > 0]),
    "two masks": lambda x, y: assigned(x, y > 0, x[y > 0] * y[x < 0].sum()),
    "shifted": lambda x, y: assigned(x[1:], y[1:] > 0, x[:-1][y[1:] > 0]),
}
WITH_POSITIONS = {
    "given back": lambda x, y: np.concatenate([x[y > 0], x[y > 0].sum()[None]]),
    "reversed": lambda x, y: assigned(x, y > 0, x[y > 0][::-1]),
    "running": lambda x, y: x[y > 0].cumsum().sum(),
    "another mask": lambda x, y: assigned(x, y[::-1] > 0, x[y > 0]),
}


@pytest.mark.opencl_sample(name=["put back"])
@pytest.mark.parametrize("name", UNDER_THE_MASK | WITH_POSITIONS)
def test_it_gives_what_numpy_does(compiled_backend, name):
    function = (UNDER_THE_MASK | WITH_POSITIONS)[name]
    inputs = [gorg.input(x, "f64[n, m]") for x in "xy"]
    f = gorg.compile(inputs, function(*inputs), backend=compiled_backend)
    lists_positions = {"llvm": "= nonzero(", "opencl": "cumulative"}[compiled_backend]
    assert (lists_positions in f.explain()) == (name in WITH_POSITIONS)
    rng = np.random.default_rng(0)
    for shape, shift in [((7, 9), 0), ((3, 1), -9), ((2, 20), 9), ((1, 0), 0)]:
        x, y = rng.normal(size=(2, *shape))
        y += shift
        np.testing.assert_allclose(f(x, y), function(x, y), 1e-12, strict=True)


def test_what_is_not_selected_does_no_harm():
    table, indices = np.arange(4.0), np.array([1, 10**12, 3, -(10**12)])
    f = gorg.jit(lambda t, i, mask: t[i[mask]].sum())
    assert f(table, indices, abs(indices) < 4) == 4
    with pytest.raises(gorg.BoundsError):
        f(table, indices, indices > 0)


def test_the_gradient_is_zero_where_nothing_is_selected():
    slope = gorg.jit(gorg.grad(lambda x: assigned(x, x > 0, np.sqrt(x[x > 0])).sum()))
    assert slope(np.array([[4.0, -1.0], [0.0, 0.25]])).tolist() == [[0.25, 1], [1, 1]]


def test_arrays_whose_lengths_come_from_data_share_a_masks_positions(backend):
    x, i, j = gorg.input("x", "f64[n]"), gorg.input("i", "i64[]"), gorg.input("j", "i64[]")
    mask = x[:i] > 0
    f = gorg.compile([x, i, j], (x[:i][mask], x[j:][mask]), backend=backend)
    assert f.explain().count("cumulative") <= 1
    given = np.array([1.0, -2, 3, 4, 5])
    assert [part.tolist() for part in f(given, 3, 2)] == [[1, 3], [3, 5]]
    with pytest.raises(ValueError, match="they are 1 and 3"):
        f(given, 3, 4)
