"""Comparing a jitted function with the plain one."""

import copy

import numpy as np
import pytest

import gorg


def cases(*functions):
    return pytest.mark.parametrize("f", functions, ids=lambda f: f.__name__.strip("_"))


def assert_same(actual, expected):
    """Python's numbers may be NumPy's. Arrays have the same dtypes."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert type(actual) is type(expected)
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.number | np.bool_ | int | float | complex):
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)
        assert not isinstance(expected, np.ndarray) or actual.dtype == expected.dtype
    elif hasattr(expected, "__dict__"):
        assert type(actual) is type(expected)
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected


def outcome(f, args):
    try:
        return f(*args), args
    except gorg.TypeCheckError:
        raise
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError) as error:
        return error


def agree(f, *calls, backend="numpy"):
    """On each tuple of arguments: the result or the error, and what is left in the arguments."""
    compiled = gorg.jit(f, backend=backend)
    for args in calls:
        expected = outcome(f, copy.deepcopy(args))
        actual = outcome(compiled, copy.deepcopy(args))
        if isinstance(expected, Exception):
            assert isinstance(actual, type(expected)), (actual, expected)
            message = str(expected).partition("\nassert ")[0]  # pytest adds to a plain assert's.
            assert isinstance(actual, gorg.GorgError) or str(actual) == message
        elif isinstance(actual, Exception):
            raise actual
        else:
            assert_same(actual, expected)
    return compiled


def total(result):
    """One number that depends on all of a result, and on where each element is."""
    leaves = [np.ravel(leaf) for leaf in gorg.tree.leaves(result)]
    return sum(np.sum(np.sin(leaf + np.arange(leaf.size))) for leaf in leaves)


def slopes(f, x, step=1e-6):
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([(f(x + move) - f(x - move)) / (2 * step) for move in moves], x.shape)


def transforms_agree(f, x, backend="numpy"):
    """`grad`, `jvp` and `vmap` of a function of one array, which may change that."""

    def loss(x):
        return total((f(x), x))

    expected = slopes(loss, x)
    before = x.copy()
    np.testing.assert_allclose(gorg.jit(gorg.grad(loss), backend=backend)(x), expected, atol=1e-6)
    along = np.cos(np.arange(x.size)).reshape(x.shape)
    pushed = gorg.jit(lambda x: gorg.jvp(loss, (x,), (along,))[1], backend=backend)(x)
    np.testing.assert_allclose(pushed, (expected * along).sum(), atol=1e-5)
    np.testing.assert_array_equal(x, before)
    ours = np.stack([x, x[::-1] * 0.9])
    theirs = ours.copy()
    mapped = gorg.jit(gorg.vmap(loss), backend=backend)(ours)
    np.testing.assert_allclose(mapped, [loss(row) for row in theirs], rtol=1e-9)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def count_nodes(f, *args):
    """In its graph, with the bodies of loops."""
    from gorg.graph.bodies import with_bodies

    compiled = gorg.jit(f, backend="numpy")
    call = compiled._parameters.split(args, {})
    return len(with_bodies(compiled._find(call)[0].trace.frozen.nodes))
