"""What is kept between calls is given back once it is far too large."""

import ctypes

import numpy as np
import pytest

import gorg
from gorg.backends.llvm import heap

HUGE = 1 << 20


def middle(x):
    """The sorted copy is a temporary in the arena."""
    return np.sort(x)[x.shape[0] // 2]


def middle_of_a_slice(x):
    """Here it is on the heap, and nothing large is in the arena."""
    return middle(x[: x[-1].astype(np.int64)])


def executable(function):
    return gorg.jit(function, signature="f64[n] -> f64[]").executable(np.ones(3))


def held(owner):
    """The bytes in its arenas and on their heaps."""
    total = 0
    for entries, workspace in owner._workspaces.items():
        arena = workspace.spare[0]
        total += arena.nbytes
        for number in range(entries):
            entry = arena.ctypes.data - heap.ENTRY_BYTES * (number + 1)
            total += (ctypes.c_int64 * 3).from_address(entry)[heap.HELD]
    return total


def call(f, count):
    assert f(np.arange(1.0, count + 1)) == count // 2 + 1


@pytest.mark.parametrize("function", [middle, middle_of_a_slice])
def test_a_small_call_gives_back_what_a_huge_one_took(function):
    f = executable(function)
    for count in (10, 10, HUGE, HUGE // 2):
        call(f, count)
    assert held(f) >= 8 * HUGE
    call(f, 10)
    assert held(f) < 10_000


@pytest.mark.parametrize("function", [middle, middle_of_a_slice])
def test_sizes_that_alternate_keep_it_until_they_stop(function):
    f = executable(function)
    kept = []
    for _ in range(4):
        for count in (HUGE, 10, 20, 10):
            call(f, count)
        kept.append(held(f) >= 8 * HUGE)
    assert kept == [False, True, True, True]
    for _ in range(20):
        call(f, 10)
    assert held(f) < 10_000


def test_the_executables_of_a_jitted_function_share_it():
    f = gorg.jit(middle)
    call(f, HUGE)
    assert held(f) >= 8 * HUGE
    call(f, 10)
    assert f.compile_count == 2
    assert held(f) < 10_000
