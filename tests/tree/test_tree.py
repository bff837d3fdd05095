import collections
import dataclasses

import attrs
import numpy as np
import pytest

import gorg
from gorg import tree

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Layer:
    w: object
    b: object = None


@attrs.frozen
class Checked:
    count: int = attrs.field(validator=attrs.validators.instance_of(int))


def nest(a, b, c, d, e):
    ordered = collections.OrderedDict(z=c, a=())
    return {"pair": Pair(a, [b, None]), 3: ordered, "rest": (Layer(d), Checked(e), {})}


def test_leaves_come_in_order_and_none_has_none():
    assert tree.leaves(nest(1, 2, 3, 4, 5)) == [1, 2, 3, 4, 5]
    assert (tree.leaves(None), tree.leaves("text")) == ([], ["text"])


def test_arrays_nodes_types_and_classes_are_leaves():
    x = gorg.input("x", "f32[2]")
    leaves = [np.ones((2, 2)), x, x.type, Layer]
    assert list(map(id, tree.leaves(leaves))) == list(map(id, leaves))


def test_map_keeps_every_kind_of_container():
    found = tree.map(lambda a, b: a * b, nest(1, 2, 3, 4, 5), nest(2, 2, 2, 2, 3))
    assert repr(found) == repr(nest(2, 4, 6, 8, 15))
    counts = tree.map(str, collections.defaultdict(list, a=1))
    assert (counts["a"], counts["b"]) == ("1", [])


def test_map_runs_no_validator():
    assert tree.map(float, Checked(1)).count == 1.0


def test_dicts_are_matched_by_key():
    assert tree.map(lambda a, b: a - b, {"x": 1, "y": 2}, {"y": 20, "x": 10}) == {"x": -9, "y": -18}


@pytest.mark.parametrize(
    ("other", "place"),
    [
        ({"b": Layer((1, 2))}, ":"),
        ({"a": Pair(1, 2)}, r" at \['a'\]:"),
        ({"a": Layer((1,))}, r" at \['a'\].w:"),
        ({"a": Layer([1, 2])}, r" at \['a'\].w:"),
        ({"a": Layer((1, 2), 3)}, r" at \['a'\].b:"),
    ],
)
def test_nests_that_differ_are_refused_with_the_place(other, place):
    with pytest.raises(gorg.TypeCheckError, match=f"nests differ{place}"):
        tree.map(max, {"a": Layer((1, 2))}, other)


def test_ravel_and_back_keeps_shapes_and_dtypes():
    layer = Layer(np.arange(6, dtype=np.float32).reshape(3, 2).T, [7, np.zeros((0, 2))])
    vector, unravel = tree.ravel(layer)
    np.testing.assert_array_equal(vector, np.array([0.0, 2, 4, 1, 3, 5, 7]), strict=True)
    back = unravel(vector + 0.5)
    np.testing.assert_array_equal(back.w, layer.w + np.float32(0.5), strict=True)
    assert (back.b[0], back.b[1].shape) == (7.5, (0, 2))
    assert tree.ravel(None)[0].shape == (0,)


def test_unravel_can_be_differentiated_and_jitted():
    vector, unravel = tree.ravel(Layer(np.array([1.0, 2.0]), 3.0))

    def f(flat):
        layer = unravel(flat)
        return layer.w.sum() * layer.b

    assert gorg.jit(gorg.grad(f), backend="numpy")(vector).tolist() == [3, 3, 3]


def test_ravel_refuses_what_is_not_numbers_and_unravel_another_length():
    with pytest.raises(gorg.TypeCheckError, match="must be arrays of numbers"):
        tree.ravel({"name": "relu"})
    with pytest.raises(gorg.TypeCheckError, match=r"expected shape \(2,\), found \(3,\)"):
        tree.ravel((1.0, 2.0))[1]([1, 2, 3])
