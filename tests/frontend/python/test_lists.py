"""Lists and other containers, where the data picks an item or decides a length."""

import collections
import itertools

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, as_without_jit, jitted
from tests.frontend.python.support import agree, cases, transforms_agree

SAMPLES = [(np.array(x),) for x in ([0.3, 2.0, -1.0, 2.0, 0.7, 1.5], [-2.0, 0.1, 3.0, 1, 1, 0.2])]


def sign_by_a_bool(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = np.sum(x[i] * (-1.0, 1.0)[i % 2 == 0]) + [3.0, 4.0][float(x[i]) > 0]
    return y


def knapsack(x):
    best = [0.0] * 11
    for weight, value in zip((np.abs(x) + 1).astype(int), x, strict=True):
        for room in range(10, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[10]


def union_find(x):
    parent = list(range(6))

    def find(k):
        while parent[k] != k:
            parent[k] = parent[parent[k]]
            k = parent[k]
        return k

    for k, other in enumerate(np.abs(x).astype(int)):
        parent[find(k)] = find(other)
    return parent


def sorted_by_passes(x):
    items, end = list(x), len(x) - 1
    while end > 0:
        swapped = False
        for i in range(end):
            if items[i] > items[i + 1]:
                items[i], items[i + 1] = items[i + 1], items[i]
                swapped = True
        if not swapped:
            break
        end -= 1
    return items


def unzipped(x):
    time, y, rows = 0, np.abs(x).sum(), []
    while y > 0.3:
        time += 1
        y /= 2
        rows.append((time, y, x * y))
    times, ys, arrays = zip(*rows)  # noqa: B905
    return times, np.array(ys), np.stack(arrays), len(ys), ys[-1], ys[1:], list(ys), sum(ys)


def reversed_in_place(x):
    path = [v for v in x if v > 0.25]
    path.reverse()
    return path, path[:2], path[::2]


def tallied(x):
    counts = {"up": 0, "down": 0}
    for v in x:
        counts["up" if v > 0 else "down"] += 1
    return counts, x.tolist().count(x[1]), [float(v).is_integer() for v in x]


def best_pair(x):
    return min((abs(v - 1.1), k) for k, v in enumerate(x)), (x[1], 2) < (x[3], 3)


def first_that_fits(x):
    found = next(k for k, v in enumerate(x) if v > 1)
    power = next(k for k in itertools.count() if x[1] * 2**k > 50)
    pair = next((a * b for a in x for b in x if a * b < -1.5), 0.0)
    return found, power, pair, next((v for v in x if v > 99), None)


def matched(x):
    total = 0.0
    for v in x:
        match int(v):
            case 0:
                continue
            case 1 | 2 if v > 1.2:
                total += v * v
            case 3:
                break
            case _:
                total -= v
    return total


def picked_and_changed(x):
    rows = [x * 1, x * 2]
    rows[int(x[0] > 0)][0] = 9
    return rows


def picked_among_dicts(x):
    return [{"a": 1, "b": 2}, {"b": 3, "a": 4}][int(x[0] > 0)]["a"]


def called_for_as_many_turns_as_the_data_says(x):
    steps = [np.sin, np.cos, np.tanh]
    for i in range(int(abs(x[0])) + 1):
        x = steps[i](x)
    return x


@cases(
    sign_by_a_bool,
    knapsack,
    union_find,
    sorted_by_passes,
    unzipped,
    reversed_in_place,
    tallied,
    best_pair,
    first_that_fits,
    matched,
    picked_and_changed,
    picked_among_dicts,
    called_for_as_many_turns_as_the_data_says,
)
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_it_does_what_python_does(f, backend):
    assert agree(f, *SAMPLES, backend=backend).compile_count == 1


@cases(sign_by_a_bool, knapsack, matched, picked_and_changed)
def test_it_can_be_differentiated_and_mapped(f):
    transforms_agree(f, np.array([0.3, 2.1, -1.4, 2.3, 0.7, 1.5]))


@pytest.mark.parametrize("f", [lambda x: [1.0, 2.0][x[0]], lambda x: [1.0, 2.0][x.astype(int)]])
def test_an_index_that_a_list_would_not_take_is_refused(f):
    with pytest.raises(gorg.TypeCheckError, match="integer"):
        jitted(f)(X)


def test_a_change_to_an_item_after_it_was_picked_is_not_lost():
    def f(x):
        rows = [x * k for k in (1, 2) * 100]
        picked = rows[x[:1].astype(np.uint8)[0]]
        rows[0][0] = 9
        return picked

    with pytest.raises(gorg.GorgError, match="two names may hold one array"):
        jitted(f)(X)


@as_without_jit
def test_a_picked_item_is_stored_as_itself(jit):
    arrays, tables, state = [X + 1, X + 2], [{"v": 1.0}, {"v": 2.0}], Thing()

    def f(x):
        state.array = arrays[int(x[1])]
        state.table = tables[int(x[1])]

    jit(f)(X)
    return state.array is arrays[1], state.table is tables[1]


def test_a_loop_over_an_endless_generator_that_the_data_ends_is_refused():
    def iterates(x):
        while True:
            x = np.cos(x)
            yield x

    def f(x):
        for k, y in enumerate(iterates(x)):
            if y[0] < 0.75:
                return k

    with pytest.raises(gorg.TypeCheckError, match="a loop over a generator would end"):
        jitted(f)(X)


def test_an_iterator_is_not_used_after_a_loop_that_the_data_ends():
    def f(x):
        levels = iter([0.5, 1.5, 2.5])
        for level in levels:
            if x[1] < level:
                break
        return next(levels, 0.0)

    with pytest.raises(gorg.TypeCheckError, match="used again after a loop that the data ends"):
        jitted(f)(X)


def changed_after_a_reverse(x):
    rows = [x * v for v in x]
    first = rows[0]
    rows.reverse()
    first[0] = 50.0
    return rows[-1][0]


def taken_apart_by_match(x):
    firsts, _ = zip(*[(v, 2 * v) for v in x])  # noqa: B905
    match firsts:
        case (_,):
            return "one"
        case _:
            return "many"


def ordered_before_what_has_no_order(x):
    unknown = x[0] * np.nan
    return (x[0], {"id": 1}) < (x[1], {"id": 2}), (unknown, 1) < (unknown, 2)


def read_if_it_is_there(x):
    found = Thing(v=1.0) if x[0] > 0 else None
    stack = [0.0, 1.0, 2.0]
    return getattr(found, "v", 5.0), hasattr(found, "v"), sum(iter(stack.pop, 0.0))


@cases(
    changed_after_a_reverse,
    taken_apart_by_match,
    ordered_before_what_has_no_order,
    read_if_it_is_there,
)
def test_what_python_itself_must_do_is_right(f):
    agree(f, *SAMPLES)


def inverse(k):
    return 1 / k


@pytest.mark.parametrize(
    "make", [lambda: map(inverse, [0.5, 0.25, 0]), lambda: itertools.repeat(1.0)]
)
def test_a_loop_that_the_data_ends_does_not_run_ahead(make):
    def f(x):
        for v in make():
            if v > x[0]:
                break
        return v

    with pytest.raises(gorg.TypeCheckError, match="would end where the data says"):
        jitted(f)(X)


@as_without_jit
def test_the_limit_of_a_deque_is_seen(jit):
    g = jit(lambda window, x: window.append(x.sum()) or sum(window))
    return [g(collections.deque([1.0, 2.0, 3.0], limit), X) for limit in (3, 4, None)]
