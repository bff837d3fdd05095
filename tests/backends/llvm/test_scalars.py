"""The scalar code of loops: forwarded elements, expected indices, and kernels that may be short."""

import numpy as np
import pytest

import gorg
from gorg.backends.llvm import codegen
from gorg.backends.llvm.loops import forwarding
from gorg.ir.expr import Buffer, Turn, as_index
from gorg.ir.sizing import Require
from gorg.support import cache
from gorg.types.dtypes import I64
from tests.backends.llvm.by_hand import at, branch, compiled, fill, loop, n, put

TURN = Turn(0, n)
t = TURN.size
X, PICKS, ARM = Buffer(I64, (n + 1,)), Buffer(I64, (n,)), Buffer(I64, ())
STEP = put(at(X, t + 1), 2 * at(X, t) + 1)
CHOOSE = fill(ARM, at(PICKS, t) & 1)


def step(x, i, _):
    x[i + 1] = 2 * x[i] + 1


def in_one_arm(x, i, pick):
    x[i + 1] = 2 * x[i] + 1 if pick % 2 else x[i + 1]


def in_both_arms(x, i, pick):
    x[i + 1] = 2 * x[i] + 1 if pick % 2 else 7


def changed_before(x, i, pick):
    x[pick] = 5
    step(x, i, pick)


def changed_after(x, i, pick):
    step(x, i, pick)
    x[pick] = 5


def backward(x, i, _):
    x[-1 - i] += 1
    x[-2 - i] += 3 * x[-1 - i]


ANYWHERE = put(at(X, as_index(at(PICKS, t))), 5)
BODIES = {
    step: (1, [STEP]),
    in_one_arm: (0, [CHOOSE, branch(ARM, [], [STEP], exports=[X])]),
    in_both_arms: (1, [CHOOSE, branch(ARM, [put(at(X, t + 1), 7)], [STEP], exports=[X])]),
    changed_before: (0, [ANYWHERE, STEP]),
    changed_after: (1, [STEP, ANYWHERE]),
    backward: (
        1,
        [
            put(at(X, n - t), 1, overwrites=False),
            put(at(X, n - t - 1), 3 * at(X, n - t), overwrites=False),
        ],
    ),
}


@pytest.mark.parametrize("turn", BODIES, ids=lambda turn: turn.__name__)
def test_a_turn_gets_the_element_that_the_last_one_left(turn):
    count, body = BODIES[turn]
    nest = loop(TURN, body, [X])
    assert len(forwarding.forwarded(nest)) == count
    f = compiled([PICKS], [X], [fill(X, 3), nest])
    for length in (0, 1, 20):
        picks = np.arange(length) + np.random.default_rng(0).integers(0, 2, length)
        wanted = np.full(length + 1, 3)
        for i, pick in enumerate(picks):
            turn(wanted, i, pick)
        np.testing.assert_array_equal(f(length, picks)[0], wanted)


def test_no_element_is_loaded_ahead_of_the_check_of_its_index():
    far = t + 2**44
    check = Require(n - far - 1, False, "{index}", far, n, gorg.BoundsError)
    nest = loop(TURN, [check, put(at(X, far + 1), at(X, far) + 1)], [X])
    assert forwarding.forwarded(nest)
    with pytest.raises(gorg.BoundsError):
        compiled([], [X], [fill(X, 0), nest])(3)


@pytest.mark.parametrize("has_all_passes", [True, False])
def test_indices_from_data_wrap_and_are_checked(has_all_passes, monkeypatch):
    if not has_all_passes:
        monkeypatch.setattr(codegen, "_MOST_LINES", 0)
        monkeypatch.setattr(cache, "read", lambda _: None)
        monkeypatch.setattr(cache, "write", lambda *_: None)

    def chase(x, links):
        def turn(i, x):
            return x.at[links[i]].add(x[links[links[i]]] + x[links[: i % 3]].sum())

        return gorg.fori_loop(0, x.shape[0], turn, x)

    inputs = [gorg.input(name, "i64[n]") for name in ("x", "links")]
    found, wanted = (gorg.compile(inputs, chase(*inputs), backend=x) for x in ("llvm", "numpy"))
    x = np.arange(6)
    for links in ([1, 2, 3, 4, 5, 0], [-1, 2, -6, 4, -3, 0]):
        np.testing.assert_array_equal(found(x, links), wanted(x, links))
    for bad in (6, -7, 2**63 - 1, 1 - 2**63):
        with pytest.raises(gorg.BoundsError, match=f" {bad} "):
            found(x, [1, -2, 3, bad, 5, 0])
