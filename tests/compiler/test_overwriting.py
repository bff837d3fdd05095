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
