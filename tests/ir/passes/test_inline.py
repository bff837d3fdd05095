"""What is made from far smaller arrays is computed again, or stored, whichever is quicker."""

import pytest

import gorg
from gorg.ir.tiling.costs import Machine
from tests.ir.programs import count, program_of, temporaries

MACHINES = pytest.mark.parametrize("machine", [Machine(32, 16), Machine(64, 32)])


def planned(function, text, machine):
    x = gorg.input("x", text)
    return program_of([x], function(x), machine=machine)


def stores_pairs(program):
    return any(len(buffer.shape) > 1 for buffer in temporaries(program))


def both_ways(pairs):
    return [pairs.max(0), pairs.min(1)]


def energy_gradient(x):
    squares = ((x[:, None] - x) ** 2).sum(-1)
    return [gorg.gradients((1 / gorg.sqrt(squares + 0.01)).sum(), x)]


@MACHINES
def test_plain_arithmetic_is_done_again(machine):
    def function(x):
        return both_ways(abs(x[:, None] - 2 * x) * x + x[:, None])

    assert not stores_pairs(planned(function, "f64[500]", machine))


@MACHINES
def test_a_maths_function_is_not(machine):
    program = planned(lambda x: both_ways(gorg.sin(x[:, None] - x)), "f64[500]", machine)
    assert count(program, "sin") == 1


def test_but_on_a_device():
    program = planned(lambda x: both_ways(gorg.sin(x[:, None] - x)), "f64[500]", None)
    assert not stores_pairs(program)


@MACHINES
def test_nor_is_what_each_step_of_an_iteration_reads(machine):
    def function(x):
        kernel = (x[:, None] - x) ** 2 / 3 + x
        for _ in range(6):
            x = 1 / (kernel * x).sum(1)
        return [x]

    assert stores_pairs(planned(function, "f64[500]", machine))


@MACHINES
@pytest.mark.parametrize("text", ["f64[100, 3]", "f32[2048, 3]", "f64[n, 2]"])
def test_the_forces_between_all_pairs_are_not_stored(machine, text):
    assert not stores_pairs(planned(energy_gradient, text, machine))
