"""The arguments of ops that are not operands: what they accept, and what their errors say."""

import numpy as np
import pytest

import gorg
from tests.ops.checks import assert_same

ARRAY = np.random.default_rng(0).standard_normal((2, 1, 3))


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin"]
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_of_reductions_are_numpys(name, keepdims):
    several = [] if name.startswith("arg") else [(), (0, 2), (-1, 1), (2, 1, 0)]
    for array, axes in [(ARRAY, [None, 0, 1, -1, np.int8(2), *several]), (np.array(2.0), [None])]:
        for axis in axes:
            result = getattr(gorg.constant(array), name)(axis, keepdims=keepdims)
            expected = getattr(array, name)(axis, keepdims=keepdims)
            assert result.shape == expected.shape
            assert_same(gorg.evaluate(result), expected, "order")


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.squeeze(x),
        lambda xp, x: xp.flip(x),
        lambda xp, x: xp.expand_dims(x, (0, 4)),
        lambda xp, x: xp.permute_dims(x, (-1, 0, 1)),
        lambda xp, x: x.T,
        lambda xp, x: x.transpose(1, 0, 2),
        lambda xp, x: x.reshape(3, -1),
        lambda xp, x: x[:1, :, :1].reshape(()),
        lambda xp, x: x[:0].reshape(-1, 3),
        lambda xp, x: xp.concat([x, x[0]], axis=None),
        lambda xp, x: xp.concat([x], axis=1),
        lambda xp, x: xp.stack([x, -x], axis=2),
        lambda xp, x: xp.asarray([[x[0, 0, 0], 1], [2.5, x[1, 0, 2]]]),
        lambda xp, x: xp.clip(x, x[0], None),
        lambda xp, x: xp.clip(x, 1, -1),
        lambda xp, x: xp.full_like(x, 2),
        lambda xp, x: xp.full((2, 3), x[0], np.float32),
        lambda xp, x: xp.zeros(()),
        lambda xp, x: xp.ones((2, 0), bool),
        lambda xp, x: xp.arange(5),
        lambda xp, x: xp.arange(5, 2),
        lambda xp, x: xp.arange(-3, 8, 4, dtype=np.float32),
        lambda xp, x: xp.arange(7, -2, -3),
        lambda xp, x: xp.arange(0, 1, 0.25),
        lambda xp, x: xp.arange(2.0, dtype=np.float32),
    ],
)
def test_shapes_and_axes_are_numpys(function):
    assert_same(gorg.evaluate(function(gorg, gorg.constant(ARRAY))), function(np, ARRAY))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum(2), r"sum: there is no axis 2 in f32\[n, 3\]"),
        (lambda x: x.mean(-3), "mean: there is no axis -3"),
        (lambda x: x.sum((0, -2)), "an axis is repeated"),
        (lambda x: x.sum(1.0), "an axis is an int, not 1.0"),
        (lambda x: x.sum(True), "an axis is an int, not True"),
        (lambda x: x.argmax((0, 1)), "argmax: an axis is an int"),
        (lambda x: x[:, :0].max(1), "max: an empty axis has no greatest"),
        (lambda x: gorg.input("w").sum(0), "count axes from the end"),
        (lambda x: x.reshape(-1, -1), "only one size can be -1"),
        (lambda x: x.reshape(-2, 3), "cannot be negative"),
        (lambda x: x[0].reshape(2, 2), r"the 3 elements of f32\[3\] do not fill shape \(2, 2\)"),
        (lambda x: x[0].reshape(2, -1), "do not divide"),
        (lambda x: x.reshape(2.5), "a size is an int"),
        (lambda x: gorg.permute_dims(x, (0,)), "not an order of the axes"),
        (lambda x: gorg.permute_dims(x, (0, 0)), "an axis is repeated"),
        (lambda x: gorg.permute_dims(x, 1), "the axes are a tuple"),
        (lambda x: x.squeeze(0), "squeeze: only an axis of size 1"),
        (lambda x: x[0].mT, "mT: needs at least 2 axes"),
        (lambda x: x @ x, "matmul: .*sizes differ"),
        (lambda x: x @ 2.0, "a scalar has no axis"),
        (lambda x: gorg.broadcast_to(x, (5, 3)), "broadcast_to: "),
        (lambda x: gorg.concat([]), "at least one array"),
        (lambda x: gorg.concat([x, x.T]), "concat: sizes differ"),
        (lambda x: gorg.stack([x, x], 3), "stack: there is no axis 3"),
        (lambda x: gorg.zeros(-1), "cannot be negative"),
        (lambda x: gorg.full_like(x.astype(gorg.uint8), 300), "300 does not fit u8"),
        (lambda x: gorg.arange(0, 3, 0), "other than 0"),
        (lambda x: gorg.arange(0, 3, "1"), "the step is a number"),
        (lambda x: gorg.arange(np.inf), "finite numbers"),
        (lambda x: gorg.arange(x[0]), "are scalars"),
        (lambda x: x.astype(np.str_), "is not supported"),
        (lambda x: x + None, "not NoneType"),
        (lambda x: x & x, "bitwise_and: "),
        (lambda x: gorg.by_indices(x, [0.5]), "by_indices: indices must be integers"),
        (lambda x: gorg.with_updates(x, {x: x}), "only a variable can be updated"),
    ],
)
def test_an_error_names_its_cause(function, message):
    with pytest.raises(gorg.GorgError, match=message):
        function(gorg.input("x", "f32[n, 3]"))


def test_every_public_function_has_a_docstring():
    for namespace in gorg, gorg.nn, gorg.optim:
        functions = filter(callable, (getattr(namespace, name) for name in namespace.__all__))
        assert [function for function in functions if not function.__doc__] == []
