"""`jit` without a signature: its arguments, its compiles, and that guessing changes no result."""

import collections
import copy
import dataclasses
import fractions
import itertools
import math
import numbers
import random
import threading
import warnings

import numpy as np
import pytest

import gorg
from tests.tracing import unhooked

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Layer:
    w: object
    b: object = None


def jit(f, **options):
    """What is tested here does not depend on the backend, so it is the one that compiles least."""
    return gorg.jit(f, backend="numpy", **options)


def ramp(*shape, dtype=np.float64):
    return (np.arange(math.prod(shape)).reshape(shape) + 1).astype(dtype)


def test_batch_sizes_2_to_51_compile_twice_or_with_a_signature_once(backend):
    w, traces = ramp(3, 2), []

    def loss(x, y):
        unhooked(traces.append)(x)
        return gorg.mean(((x @ w).sum(-1) - y) ** 2) / np.sqrt(x.shape[0])

    plain = gorg.jit(loss, backend=backend)
    declared = gorg.jit(loss, signature="f64[n, 3] -> f64[n] -> f64[]", backend=backend)
    for n in range(2, 52):
        x, y = ramp(n, 3), ramp(n)
        expected = np.mean(((x @ w).sum(-1) - y) ** 2) / np.sqrt(n)
        np.testing.assert_allclose([plain(x, y), declared(x, y)], expected, rtol=1e-13)
    assert (plain.compile_count, declared.compile_count, len(traces)) == (2, 1, 4)
    assert str(plain.executable(x, y).type) == "f64[n, 3] -> f64[n] -> f64[]"


def test_nests_go_in_and_come_out():
    f = jit(lambda p, q: {"sum": Layer(p["a"].w + q.left), "rest": [q.right[0], p["a"].b, 2]})
    result = f({"a": Layer(ramp(2))}, Pair(1.0, (ramp(1, dtype=np.uint8),)))
    assert result["sum"].w.tolist() == [2, 3]
    assert (result["rest"][0].dtype, *result["rest"][1:]) == (np.uint8, None, 2)
    names = [x.name for x in f.executable({"a": Layer(ramp(2))}, Pair(1.0, (1,))).inputs]
    assert names == ["p['a'].w", "q.left", "q.right[0]"]


def test_a_call_is_the_same_however_its_keywords_are_spelled():
    f = jit(
        lambda x, y=10.0, z=100.0, *, k=1000.0, **rest: x + 2 * y + 3 * z + k + rest.get("m", 0)
    )
    assert [f(1.0, 2.0), f(1.0, y=2.0), f(y=2.0, x=1.0)] == [1305] * 3
    assert f.compile_count == 1
    assert [f(1.0, z=2.0), f(1.0, m=1.0, k=2.0), f(1.0, k=1.0, m=2.0)] == [1027, 324, 324]
    assert f.compile_count == 3
    with pytest.raises(gorg.TypeCheckError, match="argument x twice"):
        f(1.0, x=2.0)


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnames": ["times"]}])
def test_static_arguments_are_python_values(static):
    f = jit(lambda x, times: sum([x] * times), **static)
    assert [f(1.5, 2), f(1.5, times=2), f(2.5, 2), f(1.5, 3)] == [3, 3, 5, 4.5]
    assert f.compile_count == 2
    with pytest.raises(gorg.TypeCheckError, match="times has an unhashable type: 'list'"):
        f(1.5, ([],))


def test_static_values_that_are_equal_and_differ_are_kept_apart():
    f = jit(lambda x, k: x / k, static_argnums=-1)
    assert [f(np.float64(1), 0.0), f(np.float64(1), -0.0)] == [np.inf, -np.inf]
    g = jit(lambda x, k: x * k[0], static_argnums=1)
    assert [g(np.int8(3), (k,)).dtype for k in (1, 1.0)] == [np.int8, np.float64]


@pytest.mark.parametrize("static", [{"static_argnums": 2}, {"static_argnames": "tims"}])
def test_a_static_argument_that_does_not_exist_is_refused(static):
    with pytest.raises(gorg.TypeCheckError, match=r"takes \(x, times\)"):
        jit(lambda x, times: x, **static)


def test_strings_and_none_are_static_at_any_depth():
    def f(x, options, bias):
        y = getattr(gorg, options["op"])(x)
        return y if bias is None else y + bias

    f = jit(f)
    assert f(-2.0, {"op": "abs"}, None) == 2
    assert f(-2.0, {"op": "square"}, 1.0) == 5
    assert f(-3.0, {"op": "square"}, 2.0) == 11
    assert f.compile_count == 2


def test_numbers_are_literals_and_do_not_recompile():
    f = jit(lambda x, k: x * k)
    assert [f(ramp(1, dtype=np.float32), k).dtype for k in (0.5, 0.25)] == [np.float32] * 2
    assert f.compile_count == 1
    assert [f(2, 3).dtype, f(2, 0.5).dtype, f(np.uint8(2), 3).dtype] == ["i8", "f8", "u1"]
    with pytest.raises(gorg.TypeCheckError, match="300 does not fit u8"):
        f(np.uint8(2), 300)


def test_a_method_can_be_jitted():
    class Scaler:
        factor = 3

        @gorg.jit(static_argnums=0, backend="numpy")
        def scale(self, x):
            """Times the factor."""
            return self.factor * x

    assert Scaler().scale(2.0) == 6
    assert (Scaler.scale.__name__, Scaler.scale.__doc__) == ("scale", "Times the factor.")


def test_on_nodes_or_inside_a_trace_it_builds_nodes():
    double = jit(lambda x: 2 * x)
    assert str(double(gorg.input("x", "f32[n]")).type) == "f32[n]"
    seen = []

    def f(x):
        doubled = double(np.ones(2))
        unhooked(seen.append)(doubled)
        return x + doubled

    assert jit(f)(1.0).tolist() == [3, 3]
    assert isinstance(seen[0], gorg.Node)
    assert double.compile_count == 0


def test_one_function_has_two_types_in_one_graph():
    normalise = jit(lambda x: x / x.sum(-1, keepdims=True))
    a, b = gorg.input("a", "f32[n, 3]"), gorg.input("b", "f64[2, m, 5]")
    both = gorg.compile([a, b], (normalise(a), normalise(b)), backend="numpy")
    assert str(both.type) == "f32[n, 3] -> f64[2, m, 5] -> (f32[n, 3], f64[2, m, 5])"
    for result in both(ramp(4, 3, dtype=np.float32), ramp(2, 7, 5)):
        np.testing.assert_allclose(result.sum(-1), 1, rtol=1e-6)


def test_equal_sizes_share_a_symbol_until_they_part():
    f = jit(lambda a, b: (a.sum() + b.sum(), gorg.concat([a, b])))
    for n, m in [(2, 2), (3, 3), (4, 4)]:
        f(ramp(n), ramp(m))
    assert str(f.executable(ramp(9), ramp(9)).type) == "f64[n] -> f64[n] -> (f64[], f64[2*n])"
    for n, m in [(4, 5), (7, 2), (6, 6)]:
        assert f(ramp(n), ramp(m))[1].tolist() == [*ramp(n), *ramp(m)]
    assert f.compile_count == 3


def test_sizes_0_and_1_stay_concrete():
    f = jit(lambda a, b: a + b)
    for n, m in [(2, 2), (3, 3), (3, 1), (1, 4), (5, 1), (0, 0), (0, 1), (1, 1), (9, 1)]:
        np.testing.assert_array_equal(f(ramp(n), ramp(m)), ramp(n) + ramp(m))


def test_a_mistaken_call_does_not_spoil_the_later_ones():
    f = jit(lambda a, b: a + b)
    for n in range(2, 12):
        with pytest.raises(gorg.TypeCheckError, match=f"sizes {n} and {n + 1} do not broadcast"):
            f(ramp(n), ramp(n + 1))
        assert f(ramp(n), ramp(n))[-1] == 2 * n
    assert f.compile_count == 2


def caught(attempt, otherwise):
    def f(x):
        try:
            return attempt(x)
        except Exception:
            return otherwise * x

    return f


# With symbolic sizes each could quietly do something else.
NEEDS_A_NUMBER = {
    "iteration": lambda x: gorg.stack([2 * row for row in x]),
    "no source": eval("lambda x: x * 2 if x.shape[0] == 4 else x"),
    "key": lambda x: x * {3: 2}.get(x.shape[0], 1),
    "caught mismatch": caught(lambda x: x + np.ones(5), -1),
    "caught method": caught(lambda x: x * x.shape[0].bit_length(), -1),
    "text": lambda x: x * (str(x.shape) == "(4,)"),
    "format": lambda x: x * (f"{x.shape[0]:02d}" == "04"),
    "fraction": lambda x: x * (x.shape[0] == fractions.Fraction(4)),
    "large power": lambda x: x / 3 ** (9 * x.shape[0]),
    "wrapping scalar": lambda x: x * (np.uint8(250) // x.shape[0] * np.uint8(2)),
}

# One symbolic compile serves these at all sizes but the least, or the greatest.
GENERALISES = {
    "range": lambda x: sum(x[k] for k in range(len(x))),
    "branch": lambda x: x * 2 if x.shape[0] == 4 else x,
    "math": lambda x: x / math.sqrt(x.shape[0]),
    "iteration": lambda x: np.stack([2 * row for row in x]),
    "caught comparison": caught(lambda x: x * int(x.shape[0] > 3), -1),
    "caught float": caught(lambda x: x * int(x.shape[0] / 2), -1),
    "caught ufunc": caught(lambda x: x * np.gcd(x.shape[0], 6), -1),
    "exact type": lambda x: x if type(x.shape[0]) is int else x.sum(),
    "clamped slice": lambda x: x[:4],
    "clamped tail": lambda x: x[-4:].sum() + x[5:].sum(),
    "shape of a dropped slice": lambda x: x * x[:4].shape[0] + x[4:].shape[0],
    "gradient of a slice": gorg.grad(lambda x: x[:4].sum()),
    "squeezed difference": lambda x: (x[1:] - x[:-1]).squeeze(),
    "squeezed half": lambda x: x[: x.shape[0] // 2].squeeze(),
    "isinstance": lambda x: x * isinstance(x.shape[0], int) * isinstance(x.size, numbers.Integral),
    "isinstance of a ratio": lambda x: x * isinstance(1 / x.shape[0], float),
    "np.sqrt": lambda x: x / np.sqrt(x.shape[-1]),
    "np.prod": lambda x: x / np.prod(x.shape),
    "numpy scalars": lambda x: x * (np.int64(2) * x.shape[0]) + np.float64(0.1) * x.shape[0],
    "numpy array": lambda x: x[:1] * (np.array([3, 4]) * x.shape[0]),
    "negative power": lambda x: (x * x.shape[0] ** -1, x.shape[0] ** -2),
    "decay": lambda x: x * 0.999 ** (1000 * x.shape[0]),
    "cancellation": lambda x: x * ((1e6 * x.shape[0] + 1) / (1e6 * x.shape[0]) - 1),
    "overflow": lambda x: x / x.shape[0] ** 20,
    "divmod": lambda x: x * sum(divmod(x.shape[0], 3)) * abs(4 - x.shape[0]),
    "symbolic divisor": lambda x: x * (20 // (x.shape[0] - 1)),
    "copy": lambda x: gorg.zeros(copy.deepcopy(x.shape)),
    "sentinels": lambda x: x * (x.shape[0] not in (None, "auto")) * (x.shape[0] < math.inf),
    "a NumPy scalar": lambda x: x * isinstance(np.sqrt(x.shape[0]), np.floating),
    "size as a result": lambda x: (x.shape, x.shape[0] / 2),
}


def assert_as_if_exact(f, arguments, **options):
    """A jitted function that has seen other sizes gives what a fresh one does."""
    shared = gorg.jit(f, **{"backend": "numpy", **options})
    for x in arguments:
        pairs = zip(gorg.tree.leaves(shared(x)), gorg.tree.leaves(jit(f)(x)), strict=True)
        for actual, expected in pairs:
            np.testing.assert_array_equal(actual, expected, strict=True, err_msg=f"at {x.shape}")
    return shared


@pytest.mark.parametrize("name", NEEDS_A_NUMBER)
def test_a_function_that_needs_a_number_is_compiled_per_size_with_one_warning(name):
    with pytest.warns(UserWarning, match="compiled again for each size, because") as seen:
        f = assert_as_if_exact(NEEDS_A_NUMBER[name], map(ramp, (5, 7, 4, 3, 2, 6, 8, 7)))
    assert (f.compile_count, len(seen), seen[0].filename) == (7, 1, __file__)


def test_the_bits_of_a_size_and_comparisons_need_no_number():
    def f(x):
        return np.where(x.shape[0] > 4, x * (x.shape[0] & 1), x.shape[0] << 2)

    assert assert_as_if_exact(f, map(ramp, (5, 7, 4, 3, 2, 6))).compile_count == 2


def test_the_warning_names_the_cause_and_its_line():
    f = jit(NEEDS_A_NUMBER["key"])
    for n in range(2, 6):
        f(ramp(n))
    with pytest.warns(UserWarning, match=r"cannot be a key.* test_jit.py:\d+"):
        f(ramp(6))


@pytest.mark.parametrize("name", GENERALISES)
def test_symbolic_sizes_change_no_result(name):
    sizes = (6, 7, 2, 3, 4, 5, 8, 9, 6)
    f = assert_as_if_exact(GENERALISES[name], [ramp(n, dtype=np.float32) for n in sizes])
    assert f.compile_count <= 5


def test_numbers_made_from_sizes_are_rounded_once(compiled_backend):
    def f(x):
        return [GENERALISES[name](x) for name in ("decay", "cancellation", "np.sqrt")]

    arguments = [ramp(n, dtype=np.float32) for n in range(2, 9)]
    assert assert_as_if_exact(f, arguments, backend=compiled_backend).compile_count == 2


def test_a_division_by_a_size_that_becomes_zero_still_raises():
    f = jit(lambda x: x * (1 / (x.shape[0] - 2)))
    assert [f(ramp(n))[0] for n in (3, 4, 6)] == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        f(ramp(2))


def test_random_slices_clamp_as_in_numpy():
    draw = random.Random(0)
    bounds = [lambda n: None] * 4 + [lambda n, k=k: k for k in range(-5, 6)]
    bounds += [lambda n: n // 2, lambda n: -(n // 3), lambda n: n - 1, lambda n: n + 1]
    bounds += [lambda n: n - 5, lambda n: 3 - n]
    for _ in range(80):
        start, stop = draw.choices(bounds, k=2)
        step = draw.choice([1, 1, 2, 3, -1, -2])

        def f(x, start=start, stop=stop, step=step):
            return x[start(x.shape[0]) : stop(x.shape[0]) : step]

        jitted = jit(f)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for n in (8, 9, 2, 3, 4, 5, 6, 7):
                assert jitted(ramp(n)).tolist() == f(ramp(n)).tolist(), (start(n), stop(n), step, n)


def test_a_broadcast_warning_does_not_stop_sizes_being_symbolic():
    f = jit(lambda a, b: a - b)
    with pytest.warns(gorg.BroadcastWarning):
        assert [f(ramp(n, 1), ramp(n)).shape for n in range(2, 9)][-1] == (8, 8)
    assert f.compile_count == 2


def test_tracing_a_training_step_again_leaves_the_optimiser_alone(backend):
    def train(make_step):
        w, optimizer = gorg.variable(np.zeros(3)), gorg.optim.Adam(0.1)

        def loss(x, y):
            return gorg.mean((x @ w - y) ** 2)

        step = make_step(loss, optimizer)
        losses = [step(np.sin(ramp(n, 3)), np.cos(ramp(n))) for n in (4, 4, 5, 1, 6, 4)]
        return losses, w.value, optimizer.step_count

    def jitted(loss, optimizer):
        @gorg.jit(backend=backend)
        def step(x, y):
            value = loss(x, y)
            return gorg.with_updates(value, optimizer.minimize(value))

        step.executable(ramp(4, 3), ramp(4))
        gorg.infer(step, "f64[n, 3]", "f64[n]")
        assert optimizer.step_count == 0
        return step

    def compiled(loss, optimizer):
        inputs = gorg.input("x", "f64[n, 3]"), gorg.input("y", "f64[n]")
        value = loss(*inputs)
        return gorg.compile(inputs, value, updates=optimizer.minimize(value), backend="numpy")

    for actual, expected in zip(train(jitted), train(compiled), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_a_variable_is_read_afresh():
    w = gorg.variable(2.0)
    f = jit(lambda x: w * x)
    assert f(3.0) == 6
    w.value = 5.0
    assert (f(3.0), f.compile_count) == (15, 1)


def test_threads_share_the_compiles():
    f, results = jit(lambda x: x.sum()), {}

    def work(first):
        results.update({n: f(np.ones(n)) for n in range(first, 40, 4)})

    threads = [threading.Thread(target=work, args=(first,)) for first in range(2, 6)]
    for action, thread in itertools.product(("start", "join"), threads):
        getattr(thread, action)()
    assert results == {n: n for n in range(2, 40)}
    assert f.compile_count == 2


def shapes_compiled_for(shapes):
    """The type of the argument in the executable that serves each call, and how many there are."""
    f = jit(lambda x: (x * x).sum(-1))
    found = []
    for shape in shapes:
        x = np.arange(math.prod(shape), dtype=float).reshape(shape)
        np.testing.assert_array_equal(f(x), (x * x).sum(-1))
        found.append(str(f.executable(x).type).partition(" ->")[0].removeprefix("f64"))
    return found, f.compile_count


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(1500, 2), (1500, 3), (1500, 2)], ["[1500, 2]", "[1500, 3]", "[1500, 2]"]),
        ([(2, 900), (3, 900)], ["[2, 900]", "[3, 900]"]),
        ([(90, 2), (80, 2), (70, 3), (99, 3)], ["[90, 2]", "[n, 2]", "[n, 3]", "[n, 3]"]),
        ([(90, 40), (90, 50), (90, 3), (90, 60)], ["[90, 40]", "[90, n]", "[90, 3]", "[90, n]"]),
        ([(5, 2), (5, 3)], ["[5, 2]", "[5, n]"]),
    ],
)
def test_a_short_axis_of_a_large_array_stays_concrete(shapes, expected):
    assert shapes_compiled_for(shapes) == (expected, len(set(expected)))


def test_sizes_that_count_up_compile_a_few_times_and_do_not_warn():
    with warnings.catch_warnings(action="error"):
        assert shapes_compiled_for([(n, 100) for n in range(2, 40)] * 2)[1] == 3
        assert shapes_compiled_for([(100, n) for n in range(2, 40)] * 2)[1] == 5


def test_a_size_that_equals_a_short_axis_stays_concrete_with_it():
    f = jit(lambda x, w: x @ w)
    for n in (2, 3):
        assert f(np.ones((100, n)), np.ones(n)).tolist() == [n] * 100
    assert str(f.executable(np.ones((100, 3)), np.ones(3)).type).startswith("f64[100, 3] -> f64[3]")
