"""The user's own objects: their classes, their attributes and which is which."""

import dataclasses
import enum
import functools

import numpy as np

from tests.frontend.python.stories import Thing, X, around, as_without_jit


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2
    OFF = 3


class AttributeDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


@as_without_jit
def test_an_enum_argument_is_compared_at_each_call(jit):
    g = jit(lambda mode, x: x * (2 if mode == Mode.FAST else 3))
    return g(Mode.EXACT, X), g(Mode.FAST, X)


@as_without_jit
def test_the_value_of_an_enum_argument_is_read_at_each_call(jit):
    g = jit(lambda mode, x: x * mode.value)
    return g(Mode.EXACT, X), g(Mode.FAST, X)


@as_without_jit
def test_an_enum_attribute_may_change(jit):
    config = Thing(mode=Mode.EXACT)
    g = jit(lambda x: x * (2 if config.mode == Mode.FAST else 3) * config.mode.value)
    return around(g, setattr, config, "mode", Mode.FAST)


@as_without_jit
def test_an_enum_is_looked_for_in_a_tuple_at_each_call(jit):
    config = Thing(mode=Mode.OFF)
    g = jit(lambda x: x * (2 if config.mode in (Mode.FAST, Mode.EXACT) else 3))
    return around(g, setattr, config, "mode", Mode.FAST)


@as_without_jit
def test_an_int_enum_that_is_an_index_may_change(jit):
    class Axis(enum.IntEnum):
        Y = 1
        Z = 2

    config = Thing(axis=Axis.Z)
    return around(jit(lambda x: x[config.axis]), setattr, config, "axis", Axis.Y)


@as_without_jit
def test_a_subclass_of_str_is_compared_by_value(jit):
    class Name(str):
        pass

    config = Thing(name=Name("a"))
    g = jit(lambda x: x * (2 if config.name == "a" else 3))
    return around(g, setattr, config, "name", Name("b"))


@as_without_jit
def test_a_method_of_an_inner_class_runs_at_each_turn_of_a_loop(jit):
    def f(x):
        class Counter:
            def __init__(self):
                self.count = 0

            def add(self):
                self.count += 1

        counter = Counter()
        for _ in range(10):
            counter.add()
        return x * counter.count

    return jit(f)(X)


@as_without_jit
def test_a_method_of_an_inner_class_runs_only_in_the_branch_taken(jit):
    def f(x):
        class Counter:
            def __init__(self):
                self.count = 0

            def add(self):
                self.count += 1

        counter = Counter()
        if x[0] > 5:
            counter.add()
        return x * counter.count

    g = jit(f)
    return g(X), g(X + 6)


@as_without_jit
def test_an_item_that_is_read_as_an_attribute_may_change(jit):
    config = AttributeDict(rate=1.0)
    return around(jit(lambda x: x * config.rate), config.update, {"rate": 2.0})


@as_without_jit
def test_an_item_is_stored_as_an_attribute(jit):
    state = AttributeDict(total=1.0)

    def f(x):
        state.total = x.sum()

    g = jit(f)
    g(X)
    g(X + 1)
    return repr(state)


@as_without_jit
def test_what_a_property_of_super_reads_may_change(jit):
    class Base(Thing):
        @property
        def size(self):
            return self.radius

    class Doubled(Base):
        @property
        def size(self):
            return super().size * 2

    shape = Doubled(radius=1.0)
    return around(jit(lambda x: x * shape.size), setattr, shape, "radius", 5.0)


@as_without_jit
def test_a_default_factory_runs_at_each_call(jit):
    rng = np.random.default_rng(0)

    @dataclasses.dataclass
    class Particle:
        velocity: np.ndarray = dataclasses.field(default_factory=lambda: rng.normal(size=3))

    g = jit(lambda x: x + Particle().velocity)
    return g(X), g(X)


@as_without_jit
def test_the_shared_default_of_a_field_may_change(jit):
    shared = Thing(rate=1.0)

    @dataclasses.dataclass
    class Model:
        config: Thing = shared

    return around(jit(lambda x: x * Model().config.rate), setattr, shared, "rate", 2.0)


@as_without_jit
def test_a_cached_property_of_an_argument_stays_cached(jit):
    @dataclasses.dataclass
    class Circle:
        radius: float

        @functools.cached_property
        def width(self):
            return self.radius * 2

    circle = Circle(1.0)
    g = jit(lambda circle, x: x * circle.width)
    before = g(circle, X)
    circle.radius = 7.0
    return before, g(circle, X)


@as_without_jit
def test_an_argument_is_itself_in_a_list_of_arguments(jit):
    @dataclasses.dataclass
    class Body:
        mass: float

    def others(body, bodies):
        return sum(other.mass for other in bodies if other is not body)

    bodies = [Body(1.0), Body(2.0)]
    return jit(others)(bodies[0], bodies)


@as_without_jit
def test_an_argument_is_the_dict_from_outside(jit):
    defaults = {"rate": 1.0}
    g = jit(lambda x, options: x * (2 if options is defaults else 3))
    return g(X, defaults), g(X, dict(defaults))


@as_without_jit
def test_objects_with_no_eq_are_compared_by_identity(jit):
    a, b = Thing(), Thing()
    g = jit(lambda p, q, x: x * (2 if p == q else 3))
    return g(a, b, X), g(a, a, X)


@as_without_jit
def test_an_object_is_looked_for_in_a_list_by_identity(jit):
    chosen = [Thing()]
    g = jit(lambda thing, x: x * (2 if thing in chosen else 3))
    return g(Thing(), X), g(chosen[0], X)


@as_without_jit
def test_closures_of_one_code_are_not_equal(jit):
    def scaling(factor):
        return lambda x: x * factor

    double = scaling(2)
    layer = Thing(activation=scaling(1))
    g = jit(lambda x: x * (2 if layer.activation == double else 3))
    return around(g, setattr, layer, "activation", double)


@as_without_jit
def test_the_id_of_an_object_is_a_key(jit):
    a, b = Thing(), Thing()
    rates = {id(a): 1.0, id(b): 2.0}
    g = jit(lambda thing, x: x * rates[id(thing)])
    return g(a, X), g(b, X)


@as_without_jit
def test_the_id_of_an_array_is_a_key(jit):
    a, b = np.ones(2), np.ones(2)
    rates = {id(a): 1.0, id(b): 2.0}
    g = jit(lambda weights: weights * rates.get(id(weights), 0.0))
    return g(a), g(b)


@as_without_jit
def test_an_attribute_of_one_argument_hides_a_method(jit):
    class Layer(Thing):
        def activate(self, x):
            return x

    g = jit(lambda layer, x: layer.activate(x))
    return g(Layer(), X), g(Layer(activate=np.exp), X)


@as_without_jit
def test_a_new_attribute_hides_a_method(jit):
    class Layer:
        def activate(self, x):
            return x

    layer = Layer()
    return around(jit(lambda x: layer.activate(x)), setattr, layer, "activate", lambda x: 2 * x)


@as_without_jit
def test_a_new_attribute_of_a_class_hides_that_of_its_base(jit):
    class Base:
        rate = 1.0

    class Middle(Base):
        pass

    class Leaf(Middle):
        pass

    leaf = Leaf()
    return around(jit(lambda x: x * leaf.rate), setattr, Middle, "rate", 5.0)


@as_without_jit
def test_a_special_method_may_be_patched(jit):
    class Layer:
        def __call__(self, x):
            return x

    layer = Layer()
    return around(jit(lambda x: layer(x)), setattr, Layer, "__call__", lambda self, x: 2 * x)


@as_without_jit
def test_a_function_may_gain_an_attribute(jit):
    def marked():
        pass

    return around(jit(lambda x: x * getattr(marked, "rate", 1.0)), setattr, marked, "rate", 2.0)


@as_without_jit
def test_an_attribute_of_an_inner_function_starts_afresh(jit):
    def f(x):
        def count():
            count.calls += 1

        count.calls = 0
        count()
        return x * count.calls

    g = jit(f)
    return g(X), g(X)


@as_without_jit
def test_the_name_of_a_function_argument_is_read_at_each_call(jit):
    def named(name):
        def metric(x):
            return x

        metric.__name__ = name
        return metric

    g = jit(lambda metric, x: {metric.__name__: metric(x)})
    return g(named("a"), X), g(named("b"), X)


@as_without_jit
def test_what_an_inner_decorator_reads_may_change(jit):
    config = Thing(rate=2.0)

    def scaled(function):
        rate = config.rate
        return lambda x: function(x) * rate

    def f(x):
        @scaled
        def shifted(x):
            return x + 1

        return shifted(x)

    return around(jit(f), setattr, config, "rate", 5.0)


@as_without_jit
def test_an_object_is_printed_with_the_changes_so_far(jit):
    class Clock:
        time = 0

        def __repr__(self):
            return f"Clock({self.time})"

    clock = Clock()

    def f(x):
        clock.time += 1
        print(clock)
        return x

    g = jit(f)
    return g(X), g(X)
