"""`[n, 1]` against `[n]` warns, unless the 1 is there on purpose. Other warnings fail the tests."""

import numpy as np
import pytest

import gorg

X, Y = gorg.input("x", "f32[n, 3]"), gorg.input("y", "f32[n]")
COLUMN = gorg.input("column", "f32[n, 1]")
W = gorg.variable(np.ones((3, 1), np.float32))

ACCIDENTS = {
    "an input": lambda: COLUMN - Y,
    "on the right": lambda: Y * COLUMN,
    "a layer with one output": lambda: gorg.sigmoid(X @ W + 1) - Y,
    "a comparison": lambda: (COLUMN > 0) == (Y > 0),
    "through a cast": lambda: (COLUMN > 0) * Y,
    "where": lambda: gorg.where(Y > 0, COLUMN, 0),
    "a slice of rows": lambda: COLUMN[1:] - Y[1:],
    "an array": lambda: gorg.input("y", "f64[4]") - np.ones((4, 1)),
    "with a batch": lambda: gorg.input("a", "f32[b, n, 1]") - Y,
    "under jit": lambda: gorg.jit(lambda a, b: a - b, backend="numpy")(np.ones((3, 1)), np.ones(3)),
}

ON_PURPOSE = {
    "None": lambda: Y[:, None] - Y,
    "expand_dims": lambda: gorg.expand_dims(Y, -1) - Y,
    "keepdims": lambda: X.sum(-1, keepdims=True) - Y,
    "reshape": lambda: Y.reshape(-1, 1) - Y,
    "and then more ops": lambda: gorg.exp(2 * Y[:, None]) + 1 - Y,
    "a row": lambda: COLUMN - Y[None, :],
    "an array with None": lambda: gorg.input("y", "f64[4]") - np.ones(4)[:, None],
    "a gradient": lambda: gorg.gradients((COLUMN * Y[None, :]).sum(), Y) * Y[:, None],
}


@pytest.mark.parametrize("name", ACCIDENTS)
def test_an_accident_warns_once_at_the_users_line(name):
    with pytest.warns(gorg.BroadcastWarning, match="a column and a vector stretch") as seen:
        result = ACCIDENTS[name]()
    line = ACCIDENTS[name].__code__.co_firstlineno
    assert [(x.filename, x.lineno) for x in seen] == [(__file__, line)]
    assert result.shape[-1] == result.shape[-2]


@pytest.mark.parametrize("name", ON_PURPOSE)
def test_a_deliberate_one_is_quiet(name):
    rows, columns = ON_PURPOSE[name]().shape
    assert rows == columns


def test_other_stretches_are_quiet():
    assert str((COLUMN * X).type) == "f32[n, 3]"
    assert str((COLUMN * gorg.input("z", "f32[m]")).type) == "f32[n, m]"


def test_a_loss_refuses_it():
    with pytest.raises(gorg.TypeCheckError, match="cross_entropy"):
        gorg.nn.cross_entropy(X, COLUMN.astype(gorg.int64))


def test_a_warning_that_is_raised_binds_nothing():
    unknown = gorg.input("unknown", shape=("n", 1))
    with pytest.raises(gorg.BroadcastWarning):
        unknown - Y
    assert str(unknown.type) == "a[n, 1]"
