"""A class that changes between calls, as one does when a notebook reloads its module."""

import collections
import dataclasses
import functools
import itertools
import re
import statistics
import types

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, around, as_without_jit, jitted, plain
from tests.frontend.python.support import assert_same


def vector_class():
    class Vector:
        def __init__(self, data):
            self.data = data

        def __add__(self, other):
            return Vector(self.data + other)

        def __getitem__(self, key):
            return self.data[key]

        @property
        def first(self):
            return self.data[0]

        @staticmethod
        def unit():
            return 1.0

    return Vector


PATCHES = {
    "__init__": lambda self, data: setattr(self, "data", data * 3),
    "__add__": lambda self, other: type(self)(self.data - other),
    "__getitem__": lambda self, key: self.data[key] * 5,
    "__iadd__": lambda self, other: type(self)(self.data * 7),
    "__bool__": lambda self: False,
    "first": property(lambda self: self.data[2]),
    "unit": staticmethod(lambda: 4.0),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_method_that_is_replaced_or_added_is_used(name):
    def story(jit):
        kind = vector_class()

        def f(x):
            v = kind(x)
            v += kind.unit()
            return v[1] + v.first + bool(v)

        return around(jit(f), setattr, kind, name, PATCHES[name])

    before, after = story(plain)
    assert before != after
    assert_same(story(jitted), (before, after))


@as_without_jit
def test_a_method_that_gets_other_code_is_traced_again(jit):
    kind = vector_class()

    def negated(self, key):
        return -self.data[key]

    g = jit(lambda x: kind(x)[2])
    return around(g, setattr, kind.__getitem__, "__code__", negated.__code__)


@as_without_jit
def test_a_property_of_an_argument_is_replaced(jit):
    @dataclasses.dataclass
    class Model:
        rate: float

        @property
        def step(self):
            return self.rate * 2

    g = jit(lambda model: model.step)
    before = g(Model(1.0))
    Model.step = property(lambda self: self.rate * 3)
    return before, g(Model(1.0))


def test_an_attribute_that_is_no_method_needs_no_compile():
    kind = vector_class()
    g = jitted(lambda x: kind(x).first)
    around(g, setattr, kind, "note", "anything")
    assert g.compile_count == 1


@as_without_jit
def test_code_with_no_source_sees_what_methods_and_modules_read(jit):
    settings = types.ModuleType("settings")
    settings.scale = 2.0
    names = {"__name__": "piped", "offset": 1.0, "settings": settings}
    exec(
        "class Model:\n"
        "    power = 1\n"
        "    def apply(self, x): return x ** self.power * settings.scale + offset\n"
        "model = Model()\n"
        "def f(x): return model.apply(x)\n"
        "def g(x): return Model().apply(x)\n",
        names,
    )
    f, g = jit(names["f"]), jit(names["g"])
    found = [f(X), g(X)]
    names["offset"] = 5.0
    found += f(X), g(X)
    settings.scale = 3.0
    found += f(X), g(X)
    names["Model"].power = 2
    return [*found, f(X), g(X)]


@as_without_jit
def test_a_library_calls_a_function_that_reads_the_outside(jit):
    table = {"a": "2"}

    def look_up(match):
        return table[match[0]]

    g = jit(lambda x: x * int(re.sub("a", look_up, "a0")))
    return around(g, table.update, {"a": "7"})


@as_without_jit
def test_a_library_adds_objects_by_their_own_method(jit):
    class Mass(Thing):
        def __add__(self, other):
            return Mass(value=self.value + other.value)

    masses = [Mass(value=1.0), Mass(value=2.0)]
    g = jit(lambda x: x * list(itertools.accumulate(masses))[-1].value)
    return around(g, setattr, masses[0], "value", 5.0)


@as_without_jit
def test_a_constant_becomes_a_property(jit):
    class Settings:
        rate = 1.0

    settings = Settings()
    settings.rate = 2.0
    g = jit(lambda x: x * settings.rate)
    return around(g, setattr, Settings, "rate", property(lambda _: 9.0))


@as_without_jit
def test_a_function_is_registered_for_a_class(jit):
    scaled = functools.singledispatch(lambda _, x: x)
    return around(jit(lambda x: scaled("a", x)), scaled.register, str, lambda _, x: 3 * x)


@as_without_jit
def test_an_object_whose_call_is_decorated(jit):
    class Jitted:
        @jit
        def __call__(self, x):
            return x * 2

    class Static:
        __call__ = staticmethod(np.sin)

    first, second = Jitted(), Static()
    return jit(lambda x: second(first(x)))(X), gorg.grad(lambda x: first(x).sum())(X)


@as_without_jit
def test_a_default_of_the_class_is_replaced_in_a_branch(jit):
    class Monitor:
        is_done = False
        hits = 0

        def update(self, x):
            for v in x:
                if v > 0.5:
                    self.hits += 1
            if x.sum() > 10:
                self.is_done = True
            return self.is_done, self.hits

    monitor = Monitor()
    g = jit(monitor.update)
    return [(g(np.full(6, v)), dict(vars(monitor))) for v in (0.0, 1.0, 2.0, 0.0)]


@as_without_jit
def test_a_library_iterates_over_an_object_and_hashes_one(jit):
    class Rows(Thing):
        def __iter__(self):
            return iter(self.rows)

        def __hash__(self):
            return len(self.rows)

        def __eq__(self, other):
            return self.rows == other.rows

    data, other = Rows(rows=[1.0, 2.0]), Rows(rows=[5.0])
    chained = jit(lambda x: x * sum(itertools.chain(data, data)))
    counted = jit(lambda x: x * len(collections.Counter([data, other])))
    return around(lambda x: (chained(x), counted(x)), setattr, data, "rows", [5.0])


def test_a_library_that_fails_on_data_is_not_caught():
    def f(x):
        try:
            return statistics.mean(x)
        except TypeError:
            return -1.0

    with pytest.raises(gorg.TypeCheckError, match="mean failed on a value that depends on data"):
        jitted(f)(X)
