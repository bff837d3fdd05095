"""Repeated calls take a shortcut, which must never give what the long way would not."""

import dataclasses
import pickle
import sys
import threading

import numpy as np
import pytest

import gorg
from gorg.backends import claims

X, Y = np.arange(3.0), np.ones(3)


def warmed(f, *args, **keywords):
    for _ in range(3):
        f(*args, **keywords)
    return f


def python_calls(f, *args, **keywords):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        f(*args, **keywords)
    finally:
        sys.setprofile(None)
    return names


def test_a_repeated_call_goes_straight_to_native_code():
    f = warmed(gorg.jit(lambda a, x, y: (a * x, y.sum())), 2.0, X, Y)
    assert python_calls(f, 3.0, Y, X) == ["__call__", "guard"]
    g = warmed(gorg.jit(lambda p, *, mode: p["x"] - p["y"]), {"x": X, "y": Y}, mode="on")
    assert "_find" not in python_calls(g, {"x": Y, "y": X}, mode="on")


@pytest.mark.parametrize(
    "other",
    [
        X[::-1],
        np.arange(6.0)[::2],
        X.astype(">f8"),
        X.astype("f"),
        np.ones(4),
        np.ones((3, 1)),
        2.0,
    ],
)
def test_another_kind_of_array_is_not_mistaken_for_the_last(other):
    found = warmed(gorg.jit(lambda x: x + 1), X)(other)
    np.testing.assert_array_equal(found, np.asarray(other) + 1)
    assert found.dtype.itemsize == np.asarray(other).dtype.itemsize


def test_keys_keywords_and_static_values_are_told_apart():
    @gorg.jit(static_argnames="k")
    def f(p, k=1, *, a=0.0, b=0.0):
        return k * (p["x"] - p["y"]) + a - b

    p = {"x": X, "y": Y}
    assert warmed(f, p)({"y": X, "x": Y}).tolist() == (Y - X).tolist()
    assert warmed(f, p, 2)(p, 3).tolist() == (3 * (X - Y)).tolist()
    assert warmed(f, p, a=5.0)(p, b=5.0).tolist() == (X - Y - 5).tolist()
    assert warmed(f, p, a=5.0)(p).tolist() == (X - Y).tolist()
    assert warmed(f, {"x": X, "y": X})(p).tolist() == (X - Y).tolist()


def test_a_value_that_is_both_static_and_traced():
    f, two = gorg.jit(lambda x, k: x**k, static_argnums=1), 2.0
    assert warmed(f, two, two)(two, 3.0) == 8


def test_static_objects_with_the_same_fields_are_told_apart():
    @dataclasses.dataclass(eq=False)
    class Model:
        @gorg.jit(static_argnums=0)
        def apply(self, x):
            return self.factor * x

    first, second = Model(), Model()
    first.factor, second.factor = 1, 2
    warmed(first.apply, X)
    assert second.apply(X).tolist() == [0, 2, 4]


def test_inside_a_trace_it_still_builds_nodes():
    w = gorg.variable(1.0)
    f = warmed(gorg.jit(lambda x: 2 * x), X)
    assert isinstance(f(w), gorg.Node)
    assert gorg.jit(lambda: isinstance(f(X), gorg.Node))()


def counter():
    count = gorg.variable(0.0)
    return count, gorg.compile([], count, updates={count: count + 1})


def test_a_small_step_with_variables_takes_the_shortcut_only_while_nobody_has_a_claim(request):
    # Earlier tests may have put variables on a device.
    was_required = claims.NONE in claims._claims
    claims._claims.clear()
    request.addfinalizer(claims.require_always if was_required else lambda: None)
    count, tick = counter()
    assert python_calls(warmed(tick)) == ["__call__"]
    only = frozenset({count._storage})
    with claims.Claim(only, only):
        other = threading.Thread(target=tick)
        other.start()
        other.join(0.05)
        assert (other.is_alive(), count._storage.host) == (True, 4)
    other.join()
    assert count.value == 5


def test_the_shortcut_sees_an_update_on_a_device(opencl):
    count, tick = counter()
    warmed(tick)
    gorg.compile([], [], updates={count: count * 10}, backend=opencl)()
    assert (tick(), tick()) == (30, 31)


def test_a_repeated_call_notices_each_change_to_an_outside_array():
    """The native code checks those arrays itself, in place of the guard."""
    outside = {"a": np.arange(3.0)}

    def f(x):
        return x + outside["a"].sum(), outside["a"].dtype.isnative

    jitted, x = gorg.jit(f), np.ones(2)
    swapped = np.arange(3.0).astype(">f8")
    others = (
        np.arange(3),
        np.ones((3, 1)),
        np.ones(6)[::2],
        swapped,
        np.ma.masked_equal([1, 2.0], 1),
    )
    for other in others:
        for outside["a"] in [np.arange(3.0)] * 3 + [other] * 3:
            try:
                actual = jitted(x)
            except gorg.GorgError:
                assert np.ma.isMaskedArray(outside["a"])
            else:
                np.testing.assert_equal(actual, f(x))


def test_an_unpickled_array_takes_the_shortcut():
    jitted, x = gorg.jit(lambda x: -x), np.ones(2)
    for _ in range(3):
        jitted(x)
    shortcut = jitted.executable(x)._last
    np.testing.assert_array_equal(shortcut(pickle.loads(pickle.dumps(x))), -x)
    assert shortcut(x.astype(">f8")) is shortcut(x.astype(np.int64)) is NotImplemented
