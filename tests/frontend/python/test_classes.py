"""A class that changes between calls, as one does when a notebook reloads its module."""

import dataclasses
import itertools
import re
import types

import pytest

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
