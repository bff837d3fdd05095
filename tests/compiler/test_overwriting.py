"""Executables that leave new values in their arguments."""

import pickle

import numpy as np
import pytest

import gorg
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import freeze
from gorg.errors import BadValueError, OverlapError
from gorg.graph.walk import flatten_nodes


def overwriting(inputs, outputs, overwrites, backend=None, updates=None):
    nodes, structure = flatten_nodes(outputs)
    frozen = freeze(inputs, nodes, updates or {}, overwrites=overwrites)
    return Executable(frozen, structure, backend, None)


def adding(backend=None):
    """`x[1:] += y[:-1]`, which gives `x` as it was and as it is."""
    x, y = gorg.input("x", "f64[n, m]"), gorg.input("y", "f64[n, m]")
    new = x.at[1:].add(y[:-1])
    return overwriting([x, y], (x, new), {x: new}, backend)


LAYOUTS = {
    "plain": lambda: np.empty((4, 3)),
    "columns": lambda: np.empty((3, 4)).T,
    "stepped": lambda: np.empty((8, 9))[::-2, 1::3],
    "swapped": lambda: np.empty((4, 3), ">f8"),
    "unaligned": lambda: np.empty(97, np.uint8)[1:].view(np.float64).reshape(4, 3),
    "field": lambda: np.empty((4, 3), [("a", "f4"), ("b", "f8")])["b"],
}


@pytest.mark.opencl_sample(layout=["stepped"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_callers_array_gets_the_value(backend, layout):
    f = adding(backend)
    x = LAYOUTS[layout]()
    x[...] = y = np.arange(12.0).reshape(4, 3)
    for _ in range(4):
        before, expected = x.copy(), x.copy()
        expected[1:] += y[:-1]
        old, new = f(x, y)
        assert x.tolist() == new.tolist() == expected.tolist()
        assert old.tolist() == before.tolist()
        assert not any(np.shares_memory(result, x) for result in (old, new))


def test_arrays_with_no_axes_can_change_places(backend):
    a, b = gorg.input("a", "i64[]"), gorg.input("b", "i64[]")
    f = overwriting([a, b], (), {a: b, b: a + b}, backend)
    pair = np.array(0), np.array(1)
    for _ in range(10):
        assert f(*pair) == ()
    assert tuple(map(int, pair)) == (55, 89)
    with pytest.raises(gorg.TypeCheckError, match="changes a, so it must be an ndarray"):
        f(np.int64(1), pair[1])


def test_what_cannot_be_overwritten_is_refused_and_unchanged(backend):
    f = adding(backend)
    x, y = np.ones((4, 3)), np.ones((4, 3))
    for _ in range(3):
        f(x, y)
    both = np.ones((7, 3))
    for pair in [(y, y), (both[:4], both[3:]), (both[3:], both[:4]), (y, y[::-1])]:
        with pytest.raises(OverlapError, match="changes x, which shares memory with y"):
            f(*pair)
    with pytest.raises(BadValueError, match="elements share memory"):
        f(np.lib.stride_tricks.as_strided(both, (4, 3), (16, 8)), y)
    with pytest.raises(gorg.TypeCheckError, match="dtype must be float64"):
        f(np.ones((4, 3), np.float32), y)
    y.flags.writeable = False
    with pytest.raises(BadValueError, match="changes x, which is read-only"):
        f(y, x)
    assert (both == 1).all() and (y == 1).all()


def test_parts_of_one_array_that_share_no_element_will_do():
    f = adding()
    both = np.ones((8, 3))
    for _ in range(3):
        f(both[:4], both[4:])
    f(both[::2], both[1::2])
    assert both[:, 0].tolist() == [1, 4, 8, 4, 5, 1, 2, 1]


def test_the_final_value_has_the_inputs_type():
    x = gorg.input("x", "f64[n]")
    with pytest.raises(gorg.TypeCheckError, match="cannot be overwritten with"):
        overwriting([x], (), {x: x[1:]})


def test_files_and_pickles_keep_the_meaning_and_c_refuses(tmp_path):
    f = adding()
    gorg.save(f, tmp_path / "f.safetensors")
    for again in (gorg.load(tmp_path / "f.safetensors"), pickle.loads(pickle.dumps(f))):
        x = np.ones((2, 2))
        again(x, np.ones((2, 2)))
        assert x.tolist() == [[1, 1], [2, 2]]
    with pytest.raises(BadValueError, match="changes x; return the new value"):
        gorg.export_c(f, tmp_path, "f")


def test_a_small_write_touches_nothing_else():
    x, i = gorg.input("x", "f64[n]"), gorg.input("i", "i64[]")
    new = gorg.fori_loop(0, 3, lambda k, x: x.at[i + k].add(x[i] + 1), x.at[3].set(1.0))
    f = overwriting([x, i], new[3], {x: new})
    assert "< n" not in f.explain()
    array = np.zeros(8)
    assert f(array, 3) == 3
    assert array.tolist() == [0, 0, 0, 3, 4, 4, 0, 0]


def test_a_call_with_fit_arrays_takes_the_shortcut():
    f = adding()
    x, y = np.ones((4, 3)), np.ones((4, 3))
    f(x, y), f(x, y)
    assert f._last(x, y) is not NotImplemented
    assert x[:, 0].tolist() == [1, 4, 4, 4]


def test_a_loop_that_swaps_its_carries_leaves_each_in_its_argument(backend):
    u, v = gorg.input("u", "f64[n]"), gorg.input("v", "f64[n]")
    count = gorg.input("count", "i64[]")
    final = gorg.fori_loop(0, count, lambda _, x: (x[1][::-1] + x[0], x[0]), (u.at[0].set(7.0), v))
    f = overwriting([u, v, count], (), {u: final[0], v: final[1]}, backend)
    for turns in range(4):
        given = np.arange(5.0), np.ones(5)
        a, b = np.array([7.0, 1, 2, 3, 4]), np.ones(5)
        for _ in range(turns):
            a, b = b[::-1] + a, a
        f(*given, turns)
        assert np.array_equal(given, (a, b))


def test_an_error_says_whether_an_argument_may_have_changed():
    x, y = gorg.input("x", "i64[n]"), gorg.input("y", "f64[m]")
    i = gorg.input("i", "i64[]")
    new = gorg.fori_loop(0, x.shape[0], lambda k, x: x.at[k].add(1), x * 2)
    for index, has_written in [(i, False), (new.sum(), True)]:
        f = overwriting([x, y, i], y[index], {x: new})
        for _ in range(3):
            array = np.ones(4, np.int64)
            with pytest.raises(gorg.BoundsError) as caught:
                f(array, np.ones(3), np.int64(5))
            assert caught.value.has_written == has_written
            assert has_written or (array == 1).all()


def test_a_variable_is_unchanged_by_a_failure_after_an_argument_was_written(backend):
    x, w = gorg.input("x", "i64[3]"), gorg.variable(np.arange(3))
    f = overwriting([x], w[(x + w).sum()], {x: x + w}, backend, {w: x})
    array = np.array([-1, 0, 0])
    assert f(array) == 2
    assert (array.tolist(), w.value.tolist()) == ([-1, 1, 2], [-1, 0, 0])
    with pytest.raises(gorg.BoundsError):
        f(np.array([9, 9, 9]))
    assert w.value.tolist() == [-1, 0, 0]


def test_a_call_never_starts_again_on_changed_arguments():
    x, w = gorg.input("x", "f64[n]"), gorg.variable(np.float64(1))

    class Meddle(gorg.Op):
        def type(self):
            return gorg.types.parse("forall a. a[n] -> a[n]")

        def do(self, x):
            w.value = 2.0
            return x

    f = overwriting([x], Meddle()(x + w), {x: x + w})
    array = np.zeros(2)
    with pytest.raises(gorg.GorgError, match="changed only its arguments") as caught:
        f(array)
    assert caught.value.has_written
    assert array.tolist() == [1, 1]


def test_a_profile_changes_no_argument():
    x = np.ones((4, 3))
    assert len(adding().profile(x, x + 1))
    assert (x == 1).all()
