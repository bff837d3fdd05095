"""Loops whose turns become lanes, or are shared among threads, and loops that stay in order."""

import numpy as np
import pytest

import gorg
from gorg.backends.llvm import codegen, module, target
from gorg.backends.llvm.assembly import Assembly
from gorg.backends.llvm.loops.plans import Plans
from gorg.ir import expr, independence
from gorg.ir.expr import Buffer, Turn, as_index, index_value
from gorg.ir.sizing import Bind, Require
from gorg.ir.stages import ALL_IN_BOUNDS, Check
from gorg.types.dtypes import BOOL, F32, F64, I64
from gorg.types.local_sizes import Local
from tests.backends.llvm import by_hand
from tests.backends.llvm.by_hand import at, branch, compiled, fill, loop, n, put, scalars, total
from tests.semantics.test_interrupts import Stop, after, stop

LENGTHS = [0, 1, 3, 8, 37, 100_003]
rng = np.random.default_rng(0)


@pytest.fixture(params=[("", "2"), ("haswell", "3"), ("x86-64", "1")], ids="-".join)
def machine(request, monkeypatch):
    cpu, threads = request.param
    if (
        cpu
        and target.host().is_x86
        and target.named(cpu).vector_bytes <= target.host().vector_bytes
    ):
        monkeypatch.setenv("GORG_CPU", cpu)
    monkeypatch.setenv("GORG_NUM_THREADS", threads)


def gains(inputs, outputs, steps):
    """Whether the last step, a loop, gets lanes, and whether it gets threads."""
    plans = Plans(Assembly(by_hand.program(inputs, outputs, steps), target.current()))
    return plans.widened(steps[-1]) is not None, plans.is_shared(steps[-1])


@pytest.mark.parametrize("is_backward", [False, True])
def test_each_lane_takes_its_own_arm(machine, is_backward):
    turn = Turn(0, n)
    i = n - 1 - turn.size if is_backward else turn.size
    x, y = Buffer(F32, (n,)), Buffer(F32, (n,))
    selector, kept = Buffer(I64, ()), Buffer(F32, ())
    arms = [fill(kept, at(kept) * 3)], [put(at(y, i), at(kept), overwrites=False), fill(kept, 1)]
    body = [fill(kept, at(x, i)), fill(selector, (at(x, i) > 0).cast(I64))]
    body += [branch(selector, *arms, exports=[y, kept]), put(at(y, i), at(y, i) - at(kept))]
    program = [x], [y], [fill(y, 10), loop(turn, body, [y])]
    assert gains(*program) == (True, True)
    f = compiled(*program)
    for length in LENGTHS:
        given = rng.normal(size=length).astype(F32)
        wanted = np.where(given > 0, 10 + given - 1, 10 - given * 3)
        np.testing.assert_array_equal(f(length, given)[0], wanted)


def collatz():
    turn, inner = Turn(0, n), Turn(1, None)
    starts, lengths = Buffer(I64, (n,)), Buffer(I64, (n,))
    value, taken = scalars(I64, 2)
    going = Buffer(BOOL, ())
    v = at(value)
    step = [
        fill(value, expr.select((v & 1).equals(0), v >> 1, 3 * v + 1)),
        fill(taken, at(taken) + 1),
    ]
    test = ~v.equals(1)
    check = Require(10**6 - turn.size, False, "turn {index}", turn.size, 0, gorg.BoundsError)
    culprit = Buffer(I64, ())
    body = [check, fill(value, at(starts, turn.size)), fill(taken, 0), fill(going, test)]
    body += [
        fill(culprit, expr.select(v < 0, v, ALL_IN_BOUNDS)),
        Check(culprit, "{index} at {size}", turn.size),
    ]
    body += [loop(inner, [*step, fill(going, test)], [value, taken, going], going)]
    body += [put(at(lengths, turn.size), at(taken))]
    return [starts], [lengths], [loop(turn, body, exports=[lengths])]


def test_each_lane_leaves_an_inner_loop_when_it_is_done(machine):
    assert gains(*collatz()) == (True, True)
    f = compiled(*collatz())
    for length in LENGTHS:
        values = rng.integers(1, 200, length)
        (found,) = f(length, values)
        wanted = np.zeros(length, I64)
        while (values != 1).any():
            wanted += values != 1
            values = np.where(values % 2, np.where(values == 1, 1, 3 * values + 1), values // 2)
        np.testing.assert_array_equal(found, wanted)


def test_lanes_and_threads_compile_for_another_architecture():
    cpu = target.named("neoverse-n1" if target.host().is_x86 else "haswell")
    assert codegen.generate(module.generate(by_hand.program(*collatz()), cpu).text, cpu)


def test_the_earliest_failure_is_reported_though_later_turns_never_end(machine):
    f = compiled(*collatz())
    for first in (2, 49_001, 99_000):
        values = np.full(100_000, 27)
        values[first : first + 40] = -np.arange(1, 41)
        values[first + 40 :] = np.resize([0] * 64 + [-99] * 64, len(values) - first - 40)
        with pytest.raises(gorg.BoundsError, match=f"^-1 at {first}$"):
            f(len(values), values)


@pytest.mark.parametrize("endless", [0, 99_999])
def test_an_interrupt_stops_a_turn_that_never_ends(machine, endless):
    f = compiled(*collatz())
    values = np.full(100_000, 27)
    f(len(values), values)
    values[endless] = 0
    with pytest.raises(Stop), after(0.1, stop):
        f(len(values), values)
    assert f(1, [4])[0] == 2


def test_workers_have_their_own_buffers_and_sizes(machine):
    turn, k = Turn(0, n), Local()
    counts, sums = Buffer(I64, (n,)), Buffer(F64, (n,))
    count, row, one = Buffer(I64, ()), Buffer(F64, (5000,)), Buffer(F64, ())
    body = [fill(count, at(counts, turn.size)), Bind(k, count)]
    body += [fill(row, lambda j: index_value(j + turn.size).cast(F64))]
    body += [total(one, k.size, lambda j: at(row, j)), put(at(sums, turn.size), at(one))]
    program = [counts], [sums], [loop(turn, body, exports=[sums])]
    assert gains(*program) == (False, True)
    f = compiled(*program)
    for length in (0, 5, 3000):
        given = rng.choice([0, 3, 20, 5000], length)
        wanted = given * (given - 1) / 2 + given * np.arange(length)
        np.testing.assert_array_equal(f(length, given)[0], wanted)


def test_threads_share_a_small_result_and_an_inner_loop_of_each_step(machine):
    time, turn, inner = Turn(0, 3), Turn(1, 40), Turn(2, n)
    result, state = Buffer(I64, (40,)), Buffer(I64, ())
    mix = fill(state, at(state) * 3 + index_value(inner.size + time.size))
    body = [fill(state, at(result, turn.size)), loop(inner, [mix], [state])]
    rows = loop(turn, [*body, put(at(result, turn.size), at(state))], [result])
    f = compiled([], [result], [fill(result, index_value), loop(time, [rows], [result])])
    for length in (2, 3000):
        wanted = np.arange(40)
        for step in range(3):
            for j in range(length):
                wanted = wanted * 3 + j + step
        np.testing.assert_array_equal(f(length)[0], wanted)


@pytest.mark.parametrize("may_reorder", [False, True])
def test_only_a_gradient_has_its_sums_reordered(machine, may_reorder):
    turn = Turn(0, n)
    i = n - 1 - turn.size
    x, spread, pair, whole = (
        Buffer(F32, (n,)),
        Buffer(F32, (n + 1,)),
        Buffer(F32, (2,)),
        Buffer(F32, ()),
    )
    term = at(x, i) * at(x, i) * at(x, i) + at(x, i)
    places = at(spread, i), at(spread, i + 1), at(pair, 1)
    body = [put(place, term, overwrites=False) for place in places]
    body.append(fill(whole, expr.select(term > 0, at(whole) - term, at(whole))))
    sums = [spread, pair, whole]
    program = (
        [x],
        sums,
        [*(fill(y, 1) for y in sums), loop(turn, body, sums, may_reorder=may_reorder)],
    )
    assert gains(*program) == (may_reorder, False)
    f = compiled(*program)
    for length in LENGTHS:
        given = rng.integers(-2, 3, length).astype(F32)
        terms = given**3 + given
        found = f(length, given)
        np.testing.assert_array_equal(found[0], 1 + np.pad(terms, (0, 1)) + np.pad(terms, (1, 0)))
        assert (found[1].tolist(), found[2]) == ([1, 1 + terms.sum()], 1 - terms[terms > 0].sum())


K, ROW = Turn(0, n), Turn(1, n)
k, i = K.size, ROW.size
A, S, P = Buffer(F64, (2 * n + 2, 2 * n + 2)), Buffer(F64, ()), Buffer(I64, (n,))
SIZE = Local()
BODIES = {
    "its own element": (True, [put(at(A, i, k), at(A, i, 0))]),
    "every second row": (True, [put(at(A, 2 * i + 1, 0), at(A, 2 * i + 1, 1))]),
    "the row before": (True, [put(at(A, k + 1, i), at(A, k, i + 1))]),
    "the pivot's row": (True, [put(at(A, k + 1 + i, 0), at(A, k, 0))]),
    "the last turn's element": (False, [put(at(A, i + 1, 0), at(A, i, 0))]),
    "the next turn's element": (False, [put(at(A, i, 0), at(A, i + 1, 0))]),
    "the first turn's element": (False, [put(at(A, k + i, 0), at(A, k, 0))]),
    "a transpose": (False, [put(at(A, i, k), at(A, k, i))]),
    "one element": (False, [put(at(A, k, k), index_value(i).cast(F64))]),
    "an index from data": (False, [put(at(A, i + as_index(at(P, i)), 0), 1)]),
    "two slices": (False, [put(at(A, i, 0), 1), put(at(A, i + 1, 0), 2)]),
    "a sum that is read": (False, [fill(S, at(S) + 1), put(at(A, i, 0), at(S))]),
    "a sum that doubles": (False, [fill(S, at(S) + at(S))]),
    "a sum that is subtracted": (False, [fill(S, 1 - at(S))]),
    "a sum that is reset": (False, [fill(S, expr.select(at(P, i) > 0, at(S) + 1, 0))]),
    "a sum that is compared": (False, [fill(S, expr.select(at(S) > 0, at(S) + 1, at(S)))]),
    "the last turn's size": (
        False,
        [put(at(A, i, 0), index_value(SIZE.size).cast(F64)), Bind(SIZE, Buffer(I64, ()))],
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_which_turns_are_independent(name):
    is_independent, body = BODIES[name]
    inner = loop(ROW, body, [A, S], may_reorder=True)
    program = by_hand.program([P], [A, S], [loop(K, [inner], [A, S])])
    assert (independence.Analysis(program).independence(inner) is not None) == is_independent


def test_a_unique_scatter_is_shared_and_a_guarded_one_compacts(machine):
    order, x, moved, kept = (Buffer(I64, (n,)) for _ in range(4))

    def move(j):
        return at(moved, as_index(at(order, j))), at(x, j)

    def keep(j):
        return at(kept, as_index(at(order, j)), guard=at(x, j) > 0), at(x, j)

    scatters = [by_hand.scatter([n], point, is_unique=True) for point in (move, keep)]
    f = compiled([order, x], [moved, kept], [fill(kept, 0), *scatters])
    for length in LENGTHS:
        places, values = rng.permutation(length), rng.integers(-5, 5, length)
        found = f(length, places, values)
        np.testing.assert_array_equal(found[0][places], values)
        np.testing.assert_array_equal(found[1][places], np.maximum(values, 0))
