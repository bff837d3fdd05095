"""State that is reached through a library, and the user's code that a library calls."""

import argparse
import array
import collections
import contextlib
import contextvars
import dataclasses
import functools
import itertools
import operator
import os
import sys
import threading
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
from scipy.integrate import quad

import gorg
from tests.frontend.python.stories import Thing, X, around, as_without_jit, jitted


@as_without_jit
def test_the_environment_may_change(jit):
    with mock.patch.dict(os.environ, SOME_RATE="1"):
        g = jit(lambda x: x * float(os.environ.get("SOME_RATE")))
        return around(g, os.environ.update, {"SOME_RATE": "2"})


@as_without_jit
def test_a_name_that_is_imported_inside_may_change(jit):
    def f(x):
        from some_settings import RATE

        return x * RATE

    module = types.ModuleType("some_settings")
    module.RATE = 1.0
    sys.modules["some_settings"] = module
    try:
        return around(jit(f), setattr, module, "RATE", 2.0)
    finally:
        del sys.modules["some_settings"]


@as_without_jit
def test_an_inherited_get_of_a_mapping_sees_a_change(jit):
    class Config(collections.abc.Mapping):
        def __init__(self):
            self.entries = {"rate": 1.0}

        def __getitem__(self, key):
            return self.entries[key]

        def __iter__(self):
            return iter(self.entries)

        def __len__(self):
            return len(self.entries)

    config = Config()
    return around(jit(lambda x: x * config.get("rate")), config.entries.update, {"rate": 2.0})


@as_without_jit
def test_a_user_dict_may_change(jit):
    class Config(collections.UserDict):
        pass

    config = Config(rate=1.0)
    return around(jit(lambda x: x * config["rate"]), config.update, {"rate": 2.0})


@as_without_jit
def test_a_dict_behind_a_chain_map_may_change(jit):
    defaults = {"rate": 1.0}
    config = collections.ChainMap({}, defaults)
    return around(jit(lambda x: x * config["rate"]), defaults.update, {"rate": 2.0})


@as_without_jit
def test_a_dict_behind_a_proxy_may_change(jit):
    entries = {"rate": 1.0}
    config = types.MappingProxyType(entries)
    return around(jit(lambda x: x * config["rate"]), entries.update, {"rate": 2.0})


@as_without_jit
def test_a_dict_behind_its_values_may_change(jit):
    entries = {"rate": 1.0}
    values = entries.values()
    return around(jit(lambda x: x * sum(values)), entries.update, {"rate": 2.0})


@as_without_jit
def test_a_context_variable_may_change(jit):
    rate = contextvars.ContextVar("rate", default=1.0)
    return around(jit(lambda x: x * rate.get()), rate.set, 2.0)


@as_without_jit
def test_an_object_behind_a_weak_reference_may_change(jit):
    config = Thing(rate=1.0)
    reference = weakref.ref(config)
    return around(jit(lambda x: x * reference().rate), setattr, config, "rate", 2.0)


@as_without_jit
def test_a_cached_result_may_change(jit):
    @functools.cache
    def settings():
        return {"rate": 1.0}

    return around(jit(lambda x: x * settings()["rate"]), lambda: settings().update(rate=2.0))


@as_without_jit
def test_a_namespace_may_gain_an_attribute(jit):
    options = argparse.Namespace()
    return around(jit(lambda x: x * getattr(options, "rate", 1.0)), setattr, options, "rate", 2.0)


@as_without_jit
def test_a_thread_local_may_change(jit):
    local = threading.local()
    local.rate = 1.0
    return around(jit(lambda x: x * local.rate), setattr, local, "rate", 2.0)


@as_without_jit
def test_an_array_of_the_standard_library_may_change(jit):
    rates = array.array("d", [1.0])
    return around(jit(lambda x: x * rates[0]), operator.setitem, rates, 0, 2.0)


@as_without_jit
def test_a_polynomial_may_change(jit):
    polynomial = np.poly1d([1.0, 2.0])
    return around(jit(lambda x: x * polynomial(2.0)), operator.setitem, polynomial, 0, 5.0)


@as_without_jit
def test_what_attrgetter_reads_may_change(jit):
    bodies = [Thing(mass=1.0), Thing(mass=2.0)]
    g = jit(lambda x: x * sum(map(operator.attrgetter("mass"), bodies)))
    return around(g, setattr, bodies[0], "mass", 5.0)


@as_without_jit
def test_what_sorted_compares_may_change(jit):
    class Task(Thing):
        def __lt__(self, other):
            return self.rank < other.rank

    tasks = [Task(rank=1, cost=1.0), Task(rank=2, cost=2.0)]
    return around(jit(lambda x: x * sorted(tasks)[0].cost), setattr, tasks[0], "rank", 5)


@as_without_jit
def test_what_the_function_of_starmap_reads_may_change(jit):
    config = Thing(rate=1.0)

    def product(a, b):
        return a * b * config.rate

    g = jit(lambda x: sum(itertools.starmap(product, zip(x, x, strict=True))))
    return around(g, setattr, config, "rate", 2.0)


@as_without_jit
def test_what_the_function_of_accumulate_reads_may_change(jit):
    config = Thing(rate=1.0)

    def step(total, value):
        return total * config.rate + value

    g = jit(lambda x: list(itertools.accumulate(x, step)))
    return around(g, setattr, config, "rate", 2.0)


@as_without_jit
def test_what_a_vectorized_function_reads_may_change(jit):
    config = Thing(rate=1.0)
    scale = np.vectorize(lambda value: value * config.rate)
    return around(jit(lambda x: x * scale(np.arange(3))), setattr, config, "rate", 2.0)


@as_without_jit
def test_what_a_method_given_to_scipy_reads_may_change(jit):
    config = types.ModuleType("config")
    config.rate = 1.0

    def line(t):
        return t * config.rate

    class Model:
        def density(self, t):
            return line(t)

        def integrand(self, t):
            return self.density(t)

    model = Model()
    g = jit(lambda x: x * quad(model.integrand, 0, 1)[0])
    return around(g, setattr, config, "rate", 2.0)


@as_without_jit
def test_what_post_init_reads_in_replace_may_change(jit):
    config = types.ModuleType("config")
    config.rate = 1.0

    @dataclasses.dataclass
    class Step:
        size: float

        def __post_init__(self):
            self.scaled = self.size * config.rate

    step = Step(1.0)
    g = jit(lambda x: x * dataclasses.replace(step, size=2.0).scaled)
    return around(g, setattr, config, "rate", 2.0)


@as_without_jit
def test_chain_sees_a_write_to_an_array(jit):
    def f(x):
        a = np.zeros(3)
        a[0] = x[2]
        return sum(itertools.chain.from_iterable([a, a]))

    return jit(f)(X)


@as_without_jit
def test_an_array_that_chain_reads_may_change(jit):
    rows = [np.ones(2), np.ones(2)]
    return around(jit(lambda x: x * sum(itertools.chain.from_iterable(rows))), rows[0].fill, 3)


@as_without_jit
def test_extending_a_deque_sees_a_write_to_an_array(jit):
    def f(x):
        a = np.zeros(3)
        a[0] = x[2]
        window = collections.deque()
        window.extend(a)
        return window[0]

    return jit(f)(X)


@as_without_jit
def test_a_positional_out_is_written_only_in_the_branch_taken(jit):
    def f(x):
        a = np.arange(3.0)
        if x[0] > 5:
            np.clip(a, 0, 1, a)
        return a + x

    return jit(f)(X)


@as_without_jit
def test_a_context_manager_changes_an_attribute_for_a_while(jit):
    config = Thing(rate=1.0)

    @contextlib.contextmanager
    def scaled(config, factor):
        old = config.rate
        config.rate = old * factor
        yield
        config.rate = old

    def f(x):
        before = x * config.rate
        with scaled(config, 2):
            return before + x * config.rate

    return around(jit(f), setattr, config, "rate", 3.0), config.rate


@as_without_jit
def test_a_context_manager_prints_at_each_call(jit):
    @contextlib.contextmanager
    def announced():
        print("in")
        yield
        print("out")

    def f(x):
        with announced():
            return x * 2

    g = jit(f)
    return g(X), g(X)


@as_without_jit
def test_a_context_manager_counts_each_call(jit):
    counter = Thing(count=0)

    @contextlib.contextmanager
    def counted():
        counter.count += 1
        print("in")
        yield
        print("out")

    def f(x):
        with counted():
            return x * 2

    g = jit(f)
    return g(X), g(X), g(X), counter.count


def test_a_write_to_a_masked_array_from_outside_is_refused():
    masked = np.ma.array([1.0, 2.0])

    def f(x):
        masked[0] = 5.0
        return x

    with pytest.raises(gorg.GorgError, match="MaskedArray"):
        jitted(f)(X)
    assert masked.tolist() == [1.0, 2.0]


def test_a_print_under_print_options_is_refused(capsys):
    def f(x):
        with np.printoptions(precision=2):
            print(x / 3)

    options = np.get_printoptions()
    with pytest.raises(gorg.GorgError, match="print would be called outside the `with`"):
        jitted(f)(X)
    assert np.get_printoptions() == options
    assert capsys.readouterr().out == ""


def test_redirecting_the_output_is_refused(capsys):
    def f(x):
        with contextlib.redirect_stdout(None):
            print("quiet")
        return x

    stdout = sys.stdout
    with pytest.raises(gorg.GorgError, match="the result of redirect_stdout is used"):
        jitted(f)(X)
    assert sys.stdout is stdout
    assert capsys.readouterr().out == ""


def test_a_warning_under_catch_warnings_is_refused():
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("unheard", stacklevel=1)
        return x

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        with pytest.raises(gorg.GorgError, match="warn would be called outside the `with`"):
            jitted(f)(X)
        assert warnings.filters == filters
    assert heard == []


def test_an_iterator_over_an_array_that_has_changed_is_refused():
    def f(x):
        a = np.zeros(3)
        elements = np.nditer(a)
        a[1] = x[2]
        return sum(v for v in elements)

    with pytest.raises(gorg.GorgError, match="needs its value"):
        jitted(f)(X)


def test_vmap_refuses_to_lose_an_item():
    def f(table):
        table["b"] = table["a"] * 2
        return table["b"]

    with pytest.raises(gorg.GorgError, match="changes a container"):
        gorg.vmap(f)({"a": X})
