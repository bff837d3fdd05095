"""Updates in place, and temporaries that share slots. Nothing here runs a program."""

import itertools

import numpy as np
import pytest

import gorg
from tests.ir.programs import kinds, program_of, temporaries
from tests.random_graphs import RandomGraph


def copies(program):
    """How many updates are copied from a temporary."""
    return sum(kernel.labels == ("update",) for kernel in program.kernels)


def square():
    return gorg.variable(np.ones((30, 30), np.float32))


def test_adam_updates_each_weight_in_the_epilogue_of_its_gradient():
    x, labels = gorg.input("x", "f32[n, 20]"), gorg.input("labels", "i64[n]")
    shapes = list(itertools.pairwise([20, 16, 12, 10]))
    h = x
    for shape in shapes:
        h = h @ gorg.variable(np.ones(shape, "f")) + gorg.variable(np.ones(shape[1], "f"))
        h = h if shape is shapes[-1] else gorg.nn.relu(h)
    loss = gorg.nn.cross_entropy(h, labels)
    program = program_of([x, labels], [loss], gorg.optim.Adam().minimize(loss))

    assert copies(program) == 0
    assert kinds(program).count("contraction") == 8
    assert not any(buffer.shape in shapes for buffer in temporaries(program))
    for shape in shapes:
        (kernel,) = (k for k in program.kernels if k.writes[0].shape == shape)
        assert kernel.kind == "contraction"
        assert len(set(kernel.writes) & set(program.interface.variables)) == 3


def test_an_update_waits_for_the_readers_of_the_old_value():
    a, x = square(), gorg.input("x", "f32[n, 30]")
    new = a * 2
    program = program_of([x], [new.T, x @ a], {a: new})
    assert copies(program) == 0
    assert kinds(program)[0] == "contraction"


@pytest.mark.parametrize("update", [lambda a: a[::-1], lambda a: a + a.T, lambda a: a @ a])
def test_an_update_that_reads_other_elements_is_copied(update):
    a = square()
    assert copies(program_of([], [], {a: update(a)})) == 1


def test_a_swap_needs_one_copy():
    a, b = square(), square()
    program = program_of([], [], {a: b, b: a})
    assert (copies(program), len(temporaries(program))) == (1, 1)


def test_only_an_update_that_a_check_needs_is_copied():
    free, position, x = square(), gorg.variable(0), gorg.input("x", "f32[n]")
    doubled, moved = free * 2, position + 1
    program = program_of([x], [doubled.T, x[moved]], {free: doubled, position: moved})
    assert [k.writes[0].shape for k in program.kernels if k.labels == ("update",)] == [()]


@pytest.mark.parametrize(("share_slots", "slots"), [(True, 2), (False, 9)])
def test_a_chain_takes_turns_in_two_slots(share_slots, slots):
    y = x = gorg.input("x", "f32[n, n]")
    for _ in range(10):
        y = y @ x
    assert len(program_of([x], [y], share_slots=share_slots).slots) == slots


@pytest.mark.sample(seed=range(1000, 1010))
@pytest.mark.parametrize("seed", range(1000, 1060))
def test_the_plan_of_a_random_graph_keeps_its_promises(seed):
    """The verifier checks the slots, and that nothing can fail after an update."""
    graph = RandomGraph(seed)
    program = program_of(graph.inputs, graph.outputs, graph.updates, few_outputs=8)
    interface = program.interface
    written = {buffer for launch in program.launches for buffer in launch.writes}
    changed = written.intersection(interface.variables)
    assert changed == {buffer for buffer in interface.updates if 0 not in buffer.shape}
