"""The steps for sizes that are known only while a call runs."""

import gc

import numpy as np
import pytest

import gorg
from gorg.backends import effort
from gorg.backends.llvm import heap
from gorg.errors import AllocationError
from gorg.ir.expr import Buffer, Turn, index_value
from gorg.ir.kernels import Swap
from gorg.ir.sizing import Allocate, Bind, Require
from gorg.ir.stages import HostCall, Tensor
from gorg.types import sizes
from gorg.types.dtypes import F64, I64
from gorg.types.local_sizes import Local
from tests.backends.llvm import by_hand
from tests.backends.llvm.by_hand import N, at, branch, compiled, fill, loop, n, put, scalars, total


def arange():
    k = Local()
    count, result = Buffer(I64, ()), Buffer(I64, (k.size,))
    return [count], [result], [Bind(k, count), Allocate(result), fill(result, index_value)]


@pytest.mark.parametrize("count", [-3, 0, 5, 300_000])
def test_a_result_takes_its_size_from_data(count):
    (result,) = compiled(*arange())(0, count)
    np.testing.assert_array_equal(result, np.arange(count), strict=True)


def test_a_shortcut_makes_such_a_result(monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", "1")
    shortcut = by_hand.native(*arange()).shortcut({N: 0}, [np.int64], single=True)
    assert [shortcut(np.int64(k)).tolist() for k in (2, 0, 3)] == [[0, 1], [], [0, 1, 2]]


@pytest.mark.parametrize("count", [2**58, 2**61, 2**63 - 1])
def test_too_much_memory_is_an_error_and_the_next_call_works(count):
    k = Local()
    given, result = scalars(I64, 2)
    room = Buffer(I64, (k.size + 2,))
    steps = [Bind(k, given), Allocate(room), fill(room, 1)]
    f = compiled([given], [result], [*steps, total(result, k.size + 2, lambda i: at(room, i))])
    assert f(0, 3) == (5,)
    for failing in (f, compiled(*arange())):
        with pytest.raises(AllocationError):
            failing(0, count)
    assert f(0, 1000) == (1002,)


def test_a_buffer_keeps_its_values_as_it_grows_and_is_freed_at_last(monkeypatch):
    released = []
    release = heap._release
    monkeypatch.setattr(heap, "_release", lambda header: released.append(release(header)))
    k, turn = Local(), Turn(0, n)
    length, tape, result = Buffer(I64, ()), Buffer(I64, (k.size,)), Buffer(I64, (k.size,))
    body = [fill(length, index_value(turn.size + 1)), Bind(k, length), Allocate(tape)]
    body.append(put(at(tape, turn.size), index_value(3 * turn.size)))
    steps = [
        loop(turn, body, exports=[tape]),
        Allocate(result),
        fill(result, lambda i: at(tape, i)),
    ]
    f = compiled([], [result], steps)
    for count in (0, 10, 100_000, 7):
        np.testing.assert_array_equal(f(count)[0], 3 * np.arange(count))
    del f
    gc.collect()
    assert released


@pytest.mark.parametrize("kind", ["small", "named", "from data"])
def test_a_swap_exchanges_two_buffers(kind):
    k, turn = Local(), Turn(0, n)
    extent = {"small": 5, "named": n + 1, "from data": k.size}[kind]
    given = Buffer(I64, ())
    old, new, result = (Buffer(I64, (extent,)) for _ in range(3))
    steps = [Bind(k, given), *map(Allocate, (old, new, result))] if kind == "from data" else []
    body = [fill(new, lambda i: 2 * at(old, extent - 1 - i) + 1), Swap(old, new)]
    steps += [fill(old, index_value), loop(turn, body, [old]), fill(result, lambda i: at(old, i))]
    f = compiled([given], [result], steps)
    for count in (0, 3, 4, 3):
        wanted = np.arange({"small": 5, "named": count + 1}.get(kind, 9))
        for _ in range(count):
            wanted = 2 * wanted[::-1] + 1
        np.testing.assert_array_equal(f(count, 9)[0], wanted)


def test_a_size_that_a_branch_binds_is_seen_after_it_and_on_the_next_turn():
    k, turn = Local(), Turn(0, n)
    choices, seen = Buffer(I64, (n,)), Buffer(I64, (n,))
    selector, length = scalars(I64, 2)
    arm = [fill(length, index_value(turn.size + 10)), Bind(k, length)]
    body = [put(at(seen, turn.size), index_value(k.size)), fill(selector, at(choices, turn.size))]
    f = compiled(
        [choices], [seen], [loop(turn, [*body, branch(selector, [], arm)], exports=[seen])]
    )
    assert f(5, [0, 1, 0, 1, 0])[0].tolist() == [0, 0, 11, 11, 13]


def test_a_failed_requirement_reports_its_index_and_size():
    turn = Turn(0, n)
    margin = 6 - 2 * turn.size
    need = Require(
        margin, False, "{index} in {size}", 2 * turn.size, n + turn.size, gorg.BoundsError
    )
    f = compiled([], [], [loop(turn, [need])])
    assert f(4) == ()
    with pytest.raises(gorg.BoundsError, match="8 in 13"):
        f(9)


def test_a_host_call_takes_tensors_whose_shapes_vary():
    turn = Turn(0, n)
    part, sums, one = Buffer(F64, (turn.size,)), Buffer(F64, (n,)), Buffer(F64, ())

    def add_up(inputs, outputs):
        outputs[0][...] = inputs[0].sum()

    call = HostCall(add_up, (Tensor(part, part.shape),), (Tensor(one, ()),))
    body = [Allocate(part), fill(part, 1.5), call, put(at(sums, turn.size), at(one))]
    assert compiled([], [sums], [loop(turn, body, exports=[sums])])(4)[0].tolist() == [
        0,
        1.5,
        3,
        4.5,
    ]


def test_a_ceiling_covers_every_turn_and_all_data():
    i = Turn(0, n).size
    assert effort.ceiling((n - i) * 3, {N: 10}) == 30
    assert effort.ceiling(sizes.floor_divide(Turn(1, i).size, 2), {N: 10}) == 4
    assert effort.ceiling(Local().size, {}) >= effort.LONG
