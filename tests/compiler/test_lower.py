"""Common subexpressions, constant folding, dead code, expansions and host calls."""

import attrs
import numpy as np
import pytest

import gorg
from gorg.ir.stages import Check
from gorg.ops.reductions.softmax import IsLabel
from tests.ir.programs import count, kinds, program_of
from tests.random_graphs import Mirror


@pytest.fixture
def x():
    return gorg.input("x", "f32[n, n]")


def test_what_is_written_twice_is_computed_once(x):
    program = program_of([x], [gorg.exp(x @ x + 1) * gorg.exp(x @ x + 1)])
    assert (kinds(program), count(program, "exp")) == (["contraction"], 1)


def test_ops_that_change_nothing_do_not_hide_a_repeat(x):
    same = gorg.stop_gradient(x[None])[0]
    assert kinds(program_of([x], [x @ x + same @ x])) == ["contraction"]


def test_equal_constants_are_stored_once():
    x, table = gorg.input("x", "f32[500]"), np.arange(500, dtype=np.float32)
    assert len(program_of([x], [x * table + table.copy()]).interface.constants) == 1


def test_constants_differ_by_their_bits(backend):
    x = gorg.input("x", "f64[2]")
    outputs = [x / 0.0, x / -0.0, x / np.array([0.0, -0.0])]
    results = gorg.compile([x], outputs, backend=backend)([1, 1])
    np.testing.assert_array_equal(results, np.inf * np.array([[1, 1], [-1, -1], [1, -1]]))


def test_variables_of_equal_value_stay_apart(backend):
    a, b = gorg.variable(1.0), gorg.variable(1.0)
    difference = gorg.compile([], gorg.exp(a) - gorg.exp(b), backend=backend)
    b.value = 0.0
    assert difference() == pytest.approx(np.e - 1)


def test_arithmetic_on_constants_is_folded():
    x = gorg.input("x", "f64[3]")
    program = program_of([x], [x * gorg.exp(gorg.constant([0, 1, 2]) + 1.0)])
    (array,) = program.interface.constants.values()
    np.testing.assert_array_equal(array, np.exp([1.0, 2.0, 3.0]))
    assert count(program, "exp") == 0


def test_a_uniform_constant_takes_no_memory():
    x = gorg.input("x", "f64[3]")
    assert not program_of([x], [x * (gorg.ones(3) + np.full(3, 2.0))]).interface.constants


def test_a_large_array_is_not_folded_into_a_constant():
    program = program_of([], [(gorg.arange(10**9) * 2).sum()])
    assert (kinds(program), program.slots, program.interface.constants) == (["reduce"], (), {})


def test_a_bad_constant_index_raises_at_the_call(backend):
    executable = gorg.compile([], gorg.by_indices([1, 2, 3], [3]), backend=backend)
    with pytest.raises(gorg.BoundsError, match="index 3 is out of bounds for an axis of size 3"):
        executable()


def test_a_gradient_does_not_compute_a_value_that_it_does_not_need(x):
    w = gorg.input("w", "f32[n, n]")
    program = program_of([x, w], [gorg.gradients(gorg.exp(x @ x).sum() + (x * w).sum(), w)])
    assert kinds(program) == ["map"]


def test_an_operand_that_only_gives_a_shape_is_not_computed(x):
    labels = gorg.input("labels", "i64[n]")
    program = program_of([x, labels], [IsLabel(-1)(x @ x, labels)])
    assert "contraction" not in kinds(program)


def test_an_index_is_checked_even_if_nothing_reads_what_it_gathered(x):
    indices = gorg.input("indices", "i64[k]")
    program = program_of([x, indices], [x[indices][:0]])
    assert [type(launch) for launch in program.launches[1:]] == [Check]


def test_an_empty_array_needs_no_kernel():
    x = gorg.input("x", "f32[n, 0]")
    assert not program_of([x], [gorg.exp(x), x.T @ x]).launches


def test_each_output_has_memory_of_its_own(backend):
    x = gorg.input("x", "f32[2]")
    y = x + 1
    results = gorg.compile([x], [y, y, y[None], x + 1], backend=backend)([1, 2])
    for number, result in enumerate(results):
        result += number
    assert [result.ravel().tolist() for result in results] == [[2, 3], [3, 4], [4, 5], [5, 6]]


@attrs.frozen
class Expanding(gorg.Op):
    expansion: object

    def type(self):
        return gorg.types.parse("a[n] -> a[n]")

    def expand(self, x):
        return self.expansion(x)


def test_an_expansion_fuses_with_its_neighbours():
    x = gorg.input("x", "f32[n]")
    assert kinds(program_of([x], [Expanding(lambda x: x * x)(x + 1) - 1])) == ["map"]


def test_an_expansion_of_the_wrong_type_is_refused():
    x = gorg.input("x", "f32[n]")
    with pytest.raises(gorg.TypeCheckError, match=r"expand gave f32\[\], but its type says"):
        program_of([x], [Expanding(gorg.sum)(x)])


def test_an_expansion_cannot_use_another_input():
    x, other = gorg.input("x", "f32[n]"), gorg.input("other", "f32[n]")
    with pytest.raises(gorg.TypeCheckError, match="may use only its operands"):
        program_of([x, other], [Expanding(lambda x: x + other)(x)])


def test_what_an_expansion_needs_is_checked_on_entry(compiled_backend):
    x = gorg.input("x", "f32[n]")
    executable = gorg.compile([x], Expanding(lambda x: x - x[2])(x), backend=compiled_backend)
    np.testing.assert_array_equal(executable([1, 2, 3]), [-2, -1, 0])
    with pytest.raises(gorg.TypeCheckError, match="n >= 3"):
        executable([1, 2])


def test_a_host_call_sees_the_new_value_of_a_variable_and_the_old(backend):
    a = gorg.variable(np.arange(3.0))
    new = a * 2
    step = gorg.compile([], [Mirror()(new), Mirror()(a)], updates={a: new}, backend=backend)
    np.testing.assert_array_equal([*step(), a.value], [[4, 2, 0], [2, 1, 0], [0, 2, 4]])
