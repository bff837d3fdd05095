"""Branches and loops on data, against plain Python."""

import bisect
import itertools
import math
import random

import numpy as np
import pytest

import gorg
from tests.frontend.python.support import agree, cases, count_nodes, transforms_agree

X = np.array([0.3, -1.2, 2.5, 0.7, -0.4, 1.9, 1.1])
CALLS = [(X,), (-X,), (X[:5] * 2,), (np.abs(X[::-1]),)]


def chosen(x):
    if x[0] > 0:
        y = x * 2
    elif x[1] > 1:
        y = x + 1
    else:
        y = -x
    return y


def returns_early(x):
    if x[0] < 0:
        return x.sum()
    y = x * x
    if y[1] > 2:
        return y[1]
    return y.max()


def short_circuits(x):
    i = int(x[0] * 100)
    return (0 <= i < len(x) and x[i] > 0) or not x[1] < x[2] <= x[3]


def gives_an_operand(x):
    return (x[0] * (x[0] > 0) or x[1]) + (x[2] and x[3])


def breaks(x):
    total = 0
    for i in range(len(x)):
        if x[i] < -1:
            continue
        if total > 3:
            break
        total += x[i]
    else:
        total = -total
    return total, i


def returns_from_a_nest(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] > 3:
                return x[i] * x[j]
    return -1.0


def converges(x):
    y, turns = x * x + 1, 0
    while np.abs(y * y - x * x - 1).max() > 1e-10:
        y = (y + (x * x + 1) / y) / 2
        turns += 1
    return y


def loops_for_ever(x):
    s = x[0] ** 2 + 0.1
    while True:
        s *= 1.5
        if s > 10:
            return s


def assigns_in_its_test(x):
    s = x[0] ** 2 + 0.1
    while (t := s * 2) < 9:
        s = t
    return s + t


def iterates(x):
    total = 0.0
    for k, (a, b) in enumerate(zip(x, reversed(x), strict=True), 1):
        total += k * a * b
    for row in np.outer(x, x):
        total += row[1]
    for i in reversed(range(1, len(x), 2)):
        total = total * 0.5 + x[i]
    for i, j in np.ndindex(3, len(x)):
        total += i * x[j]
    for k in itertools.count(2):
        if k > len(x):
            break
        total *= 0.9
    return total


def comprehends(x):
    table = np.array([[a * b for a in x] for b in x])
    positive = [v * v for v in x if v > 0]
    pairs = np.array([(i * v, v) for i, v in enumerate(x)])
    return table, np.sum(positive), len(positive), pairs, sum(v**3 for v in x)


def uses_builtins(x):
    least = min(v * v for v in x)
    flags = any(v > 2 for v in x), all(v > -1 for v in x)
    return max(x), least, max(x[0], x[1], 0.5), max(range(len(x)), key=lambda i: x[i]), flags


def appends(x):
    path = [x[:2]]
    state = x[:2]
    for v in x:
        state = np.tanh(state + v)
        path.append(state)
    return np.stack(path), np.concatenate(path), path[-1], path[2]


def recalls(x):
    terms = [x[0], x[1]]
    for _ in range(len(x)):
        terms.append(0.5 * terms[-1] + 0.2 * terms[-2])
    return np.array(terms)


def appends_while(x):
    found, s = [], x[0] ** 2 + 0.1
    while s < 20:
        s *= 2
        found.append(s)
    return np.sum(found), len(found)


def starts_from_none(x):
    best = None
    for v in x:
        if best is None or v * v < best:
            best = v * v
    return best


def starts_from_a_number(x):
    total = 0
    for v in x:
        total = total + v * x
    return total


def swaps(x):
    u, v = x, np.zeros(len(x))
    for _ in range(len(x)):
        v[1:] = u[:-1] + u[1:] / 2
        u, v = v, u
    return u, v


def keeps_state(x):
    state = {"total": 0.0, "last": x[:2] * 0}
    count = 0

    def note(v):
        nonlocal count
        count += 1
        state["total"] += v

    for v in x:
        if v > 0:
            note(v)
            state["last"] = x[:2] * v
    return state, count


def needs_the_index(x):
    steps = [np.sin, np.cos, np.tanh, np.exp, np.negative, np.square]
    for i in range(len(steps)):
        x = steps[i](x)
    return x


def grows(x):
    y = x[:1]
    for i in range(5):
        y = np.append(y, y[-1] * x[i])
    return y


def shrinks(x):
    total = 0.0
    for i in range(9):
        x = x[np.abs(x) > 0.25 * i]
        total += x.sum()
    return total


def indexes_a_list(x):
    weights = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    return sum(weights[i] * x[i] for i in range(len(x))) + weights[int(x[0] > 0)]


def picks_a_function(x):
    function = np.sin if x[0] > 0 else np.cos
    return function(x)


def recurs(x, depth=3):
    return x.sum() if depth == 0 else recurs(x * 0.5, depth - 1) + (x[0] if x[1] > 0 else 0.0)


def yields(x):
    def halves():
        for k in range(3):
            yield x[k] / 2

    return sum(halves()) + math.fsum(v for v in x)


def fills_nested_lists(x):
    table = [[0.0] * 2 for _ in range(len(x))]
    rows = [np.zeros(2) for _ in range(len(x))]
    table[1][0] = x[0]
    rows[2][1] = x[1]
    return table[1][0] + np.array(rows)


def counts_a_list(x):
    found, s = [], x[0] ** 2 + 0.1
    while len(found) < 5 and s < 20:
        s *= 3
        found.append(s + len(found))
    return np.sum(found)


def swaps_until_done(x):
    u, v = x, x.copy()
    for _ in range(100):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        if np.abs(v - u).max() < 0.1:
            break
        u, v = v, u
    return u


def sorts_and_searches(x):
    items = list(x)
    order = sorted(range(len(x)), key=lambda i: -abs(x[i]))
    return x[order[1]] * items.index(max(items))


def calls_back(x):
    rows = np.apply_along_axis(lambda row: row[:2] * max(row), 0, np.outer(x, x))
    return np.vectorize(lambda v: v if v > 0 else 0.0)(x), rows


def draws_from_a_seed(x):
    function = random.Random(0).choice([np.sin, np.cos])
    return function(x) + np.random.default_rng(1).normal(size=2).sum()


def draws_from_a_seed_in_a_loop(x):
    rng = np.random.default_rng(1)
    return sum(v * rng.random() for v in x)


def tallies(x):
    counts = [0] * 3
    for a, b in itertools.pairwise(x):
        counts[bisect.bisect([0.05, 1.05], a - b)] += 1
    return x[tuple(k - 1 for k in (1,))] * np.array(counts), np.sum(list(x[x > 0]))


WRITTEN_OUT = needs_the_index, grows, indexes_a_list, fills_nested_lists, sorts_and_searches
FUNCTIONS = (
    *WRITTEN_OUT,
    *(counts_a_list, swaps_until_done, calls_back, draws_from_a_seed, draws_from_a_seed_in_a_loop),
    *(chosen, returns_early, short_circuits, gives_an_operand, breaks, returns_from_a_nest),
    *(converges, loops_for_ever, assigns_in_its_test, iterates, comprehends, uses_builtins),
    *(appends, recalls, appends_while, starts_from_none, starts_from_a_number, swaps, keeps_state),
    *(tallies, shrinks, picks_a_function, recurs, yields),
)


@cases(*FUNCTIONS)
@pytest.mark.opencl_sample(f=[breaks, appends_while, swaps])
def test_it_does_what_python_does(f, backend):
    agree(f, *CALLS, backend=backend)


@cases(*FUNCTIONS)
@pytest.mark.parametrize("where", ["numpy", "llvm"])
@pytest.mark.sample(where=["numpy"])
def test_it_can_be_differentiated_and_mapped(f, where):
    transforms_agree(f, X, where)


@cases(*(f for f in FUNCTIONS if f not in WRITTEN_OUT))
def test_a_longer_array_makes_no_larger_graph(f):
    assert count_nodes(f, np.ones(1000)) <= count_nodes(f, np.ones(50))


@cases(*(f for f in FUNCTIONS if f not in WRITTEN_OUT[2:]))
def test_its_type_is_inferred_from_no_data(f):
    typed = gorg.jit(f, signature=gorg.infer(f, "f64[n]"), backend="numpy")
    for ours, theirs in zip(*map(gorg.tree.leaves, (typed(X.copy()), f(X.copy()))), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_a_list_of_one_array_many_times_needs_no_index():
    def f(x):
        total = np.zeros(2)
        for v, matrix in zip(x, [np.eye(2) / 2] * len(x), strict=True):
            total = matrix @ total + v
        return total

    agree(f, (np.arange(40.0),))
    assert count_nodes(f, np.ones(1000)) == count_nodes(f, np.ones(50))


def test_loops_with_no_types_get_the_least_ranks():
    def product(a, b, scale):
        out = np.zeros((len(a), b.shape[1]))
        for i in range(len(a)):
            for j in range(b.shape[1]):
                out[i, j] = a[i] @ b[:, j]
        return out

    assert [len(x.shape.sizes) for x in gorg.infer(product).parameters] == [2, 2, 0]
    assert str(gorg.infer(starts_from_none)).startswith("forall a")


def test_a_shape_mistake_in_a_branch_shows_before_any_data():
    def f(x, y):
        for i in range(len(x)):
            if x[i, 0] > 0:
                y = y + x[i]
        return y

    with pytest.raises(gorg.TypeCheckError, match=r"(?s)3 and 4.*y \+ x\[i\]|4 and 3.*y \+ x\[i\]"):
        gorg.infer(f, "f64[n, 4]", "f64[3]")


def test_results_may_differ_in_kind():
    def search(x):
        for i, v in enumerate(x):
            if v > 2:
                return "found", i, x[:2]
            if v < -2:
                return "lost", -1, x[:3]

    agree(search, *CALLS, (X * 0,))


def test_a_list_that_grows_is_returned_as_one():
    agree(lambda x: [(v, "big") for v in x if v > 1], *CALLS)


def test_a_count_is_a_size_once_it_has_changed():
    def powers(x, n):
        table = np.ones((n, len(x)))
        for k in range(1, n):
            table[k] = table[k - 1] * x
        return table

    assert agree(powers, *((X, n) for n in range(2, 9))).compile_count == 2


def test_a_flag_or_a_key_chooses_code():
    def f(x, flag, k):
        return {1: np.sin, 2: np.cos}[k](x if flag else x[:2])

    calls = [(X, flag, k) for flag in (True, False) for k in (1, 2)]
    assert agree(f, *calls, *calls).compile_count == 4


def test_a_name_that_was_never_assigned_raises():
    def f(x):
        if x[0] > 0:
            y = x
        return y

    compiled = gorg.jit(f, backend="numpy")
    assert compiled(X)[0] == X[0]
    with pytest.raises(gorg.GorgError, match="y has no value"):
        compiled(-X)


def recurs_on_data(x):
    return x if x.sum() > 10 else recurs_on_data(x * 2)


def changes_its_shape(x):
    while x.sum() < 10:
        x = np.concatenate([x, x])
    return x


def mixes_shapes(x):
    y = x[:2] if x[0] > 0 else x[:3]
    return y.sum()


def adds_keys(x):
    found = {}
    if x[0] > 0:
        found["a"] = x
    return len(found)


def changes_a_listed_array(x):
    states = []
    while x.sum() < 10:
        x += 1
        states.append(x)
    return np.array(states)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (recurs_on_data, "calls itself"),
        (changes_its_shape, r"x changes from f64\[\d+\] to"),
        (mixes_shapes, r"y is f64\[3\] or f64\[2\]"),
        (adds_keys, "which items a dict has"),
        (changes_a_listed_array, "append a copy"),
    ],
)
def test_what_is_left_is_refused_with_the_line(f, reason):
    x = X.copy()
    with pytest.raises(gorg.TypeCheckError, match=reason) as caught:
        gorg.jit(f, backend="numpy")(x)
    assert "test_control_flow.py" in str(caught.value)
    assert caught.value.origin.span[0] > f.__code__.co_firstlineno
    np.testing.assert_array_equal(x, X)


def test_recursion_on_an_int_is_pythons():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    agree(fibonacci, (7,), (9,))


def test_a_loop_that_is_too_long_to_write_out_is_refused():
    def f(x):
        for i in range(10**7):
            x = x + {0: 1.0}.get(i, 2.0)
        return x

    with pytest.raises(gorg.TypeCheckError, match="written out as more than"):
        gorg.jit(f, backend="numpy")(X)
