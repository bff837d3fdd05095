"""Containers come through `jit` and the transforms with all that they hold."""

import collections
import dataclasses
import functools
import pickle
import types

import attrs
import numpy as np
import pytest
from numpy.testing import assert_equal

import gorg
from gorg.tree import containers

X = np.array([1.0, 2.0])


@dataclasses.dataclass
class Derived:
    x: object
    unset: object = dataclasses.field(init=False, repr=False)

    def __post_init__(self):
        self.factor, self.name, self.double = 3, "name", 2 * self.x

    @functools.cached_property
    def total(self):
        return self.x.sum()


class Base:
    __slots__ = ("_hidden", "factor")

    def hide(self):
        self._hidden, self.factor = 5, 3


@attrs.define
class Slotted(Base):
    x: object

    def __attrs_post_init__(self):
        self.hide()


class Table(dict):
    def __init__(self, x, factor):
        super().__init__(x=x)
        self.factor, self.double = factor, 2 * x


class Rows(list):
    def __init__(self, x, factor):
        super().__init__([x])
        self.factor, self.double = factor, 2 * x


class Point(collections.namedtuple("Point", "x")):
    def __new__(cls, x, factor):
        point = super().__new__(cls, x)
        point.factor = factor
        return point


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Mirrored(dict):
    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


def reordered(x):
    ordered = collections.OrderedDict(a=x, b=2 * x)
    ordered.move_to_end("a")
    return ordered


WITH_FACTOR = [Derived, Slotted, *(functools.partial(x, factor=3) for x in (Table, Rows, Point))]
MAKERS = [
    *WITH_FACTOR,
    reordered,
    lambda x: collections.Counter({"a": x}),
    lambda x: collections.defaultdict(list, a=x),
    lambda x: Dotted(a=x),
    lambda x: Mirrored(a=x),
]


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert_equal(containers.items(found), containers.items(expected))
    assert_equal(containers.attributes(found), containers.attributes(expected))


@pytest.mark.parametrize("make", MAKERS)
def test_a_container_comes_through_as_an_argument_and_as_a_result(make):
    def looped(nest):
        return gorg.scan(lambda carry, _: (carry, None), nest, length=2)[0]

    for f in gorg.jit(lambda nest: nest), gorg.jit(looped), gorg.vmap(lambda nest: nest):
        for x in X, X + 1, X + 2:
            assert_same(f(make(x)), make(x))
    assert_same(gorg.jit(make, backend="numpy")(X), make(X))


@pytest.mark.parametrize("make", WITH_FACTOR)
def test_a_change_in_an_attribute_is_seen(make):
    nest = make(X)
    f = gorg.jit(lambda nest: gorg.tree.leaves(nest)[0] * nest.factor)
    for factor in 3, 3, 3, 4, 0.5, 0.0, -0.0, X, 2 * X:
        nest.factor = factor
        assert_equal(f(nest), X * factor)


def test_a_signature_has_types_for_arrays_and_none_for_static_attributes():
    nest, signature = Derived(X), "{x: f64[n], double: f64[n]} -> f64[n]"
    f = gorg.jit(lambda nest: nest.double * getattr(nest, "factor", 1), signature=signature)
    for factor in 3, 3, 3, 4:
        nest.factor = factor
        assert_equal(f(nest), 2 * X * nest.factor)


def test_a_change_within_an_attribute_is_seen_and_results_share_none():
    nest = Derived(X)
    nest.sizes, nest.options = [1], types.SimpleNamespace(gain=1)
    f = gorg.jit(lambda nest: (nest.x * sum(nest.sizes) * nest.options.gain, nest))
    for _ in range(3):
        f(nest)[1].sizes.append(9)
    assert (f(nest)[1].sizes, f.compile_count) == ([1], 1)
    nest.sizes.append(1)
    assert_equal(f(nest)[0], 2 * X)
    nest.options.gain = 5
    assert_equal(f(nest)[0], 10 * X)


def test_missing_keys_are_as_in_python():
    f = gorg.jit(lambda table: table["a"] + table["b"])
    assert f(collections.Counter("aa")) == 2
    tables = [collections.defaultdict(lambda v=v: v, a=1.0) for v in (1.0, 1.0, 1.0, 5.0)]
    assert ([f(table) for table in tables], f.compile_count) == ([2, 2, 2, 6], 3)


def test_gradients_are_by_arrays_and_not_by_static_attributes():
    class Constants(Derived):
        def __post_init__(self):
            self.factor, self.name = 3, "name"

    nest = Constants(X)
    assert nest.total == 3
    grads = gorg.grad(lambda nest: nest.total * nest.factor)(nest)
    assert_equal([grads.x, grads.factor, grads.total], [[3, 3], 3, 6])
    assert_equal(gorg.grad(lambda d: (d.a + d["a"]).sum())(Mirrored(a=X)).a, [2, 2])


def test_a_static_attribute_cannot_change_in_a_loop():
    with pytest.raises(gorg.TypeCheckError, match=r"factor=1.*factor=2"):
        gorg.scan(lambda c, _: (Point(c.x, c.factor + 1), None), Point(X, 1), length=2)


def test_an_executable_that_gives_attributes_pickles():
    executable = gorg.jit(Derived, backend="numpy").executable(X)
    assert_same(pickle.loads(pickle.dumps(executable))(X), Derived(X))


@pytest.mark.parametrize(
    "use",
    [
        gorg.jit(lambda x: x, signature="f64[m, n] -> f64[m, n]"),
        gorg.jit(lambda x: x),
        gorg.compile([x := gorg.input("x", "f64[m, n]")], x, backend="numpy"),
        lambda rows: gorg.evaluate(x, {x: rows}),
        lambda rows: x + rows,
        lambda rows: gorg.stack([rows]),
        gorg.tree.ravel,
        gorg.tree.ravel(X)[1],
        gorg.variable,
        gorg.constant,
        gorg.nn.Parameter,
        lambda rows: setattr(gorg.variable(np.ones((1, 2))), "value", rows),
        lambda rows: gorg.nn.Linear(2, 1, bias=False).load_state_dict({"weight": rows}),
    ],
)
def test_a_mask_within_a_list_is_refused(use):
    masked = np.ma.array(X, mask=[0, 1])
    for rows in [masked], (masked,), [[1.0, np.ma.masked]], masked[None]:
        with pytest.raises(gorg.TypeCheckError, match="has masked elements"):
            use(rows)


def test_a_numpy_scalar_that_is_no_field_is_a_constant():
    @dataclasses.dataclass
    class Scaled:
        w: np.ndarray

        def __post_init__(self):
            self.count, self.scale = np.prod(self.w.shape), 1 / np.sqrt(4)

    slope = gorg.grad(lambda p: (p.w * p.scale).sum() / p.count)(Scaled(np.ones(2)))
    assert [leaf.tolist() for leaf in gorg.tree.leaves(slope)] == [[0.25, 0.25]]


@dataclasses.dataclass
class Oscillator:
    k: float
    m: float

    def __post_init__(self):
        self.omega = (self.k / self.m) ** 0.5


@dataclasses.dataclass
class Choosing:
    k: float

    def __post_init__(self):
        self.omega = self.linear

    def linear(self):
        return 3 * self.k


@pytest.mark.parametrize("nest", [Oscillator(4.0, 1.0), [Choosing(2.0)]])
@pytest.mark.parametrize(
    "use", [gorg.tree.ravel, gorg.grad(lambda _: 0.0), gorg.jit(gorg.grad(lambda _: 0.0))]
)
def test_an_attribute_that_would_not_follow_its_fields_is_refused(use, nest):
    with pytest.raises(gorg.TypeCheckError, match=r"\.omega is set by __post_init__"):
        use(nest)


def test_a_stored_method_sees_a_change_in_its_object():
    function, nest = gorg.jit(lambda p: p.omega()), Choosing(2.0)
    assert [function(nest) for _ in range(4)] == [6] * 4
    nest.k = 5.0
    assert function(nest) == 15
