"""Checking that a program which only reads and updates elements copies no array in a loop.

Its arrays get sizes other than the `n` and `m` that its loops count to. Then any kernel that goes
over one of those sizes costs more than the turn that it is in. The program is never run.
"""

import attrs

import gorg
from gorg.ir import kernels, regions
from gorg.types import sizes
from tests.ir import programs
from tests.random_graphs.loops.cases import Case
from tests.random_graphs.loops.checking import transformed
from tests.random_graphs.loops.statements import STATE

_FEATURES = "branches", "while", "data", "swaps", "independent", "overruns"


def drawn(seed):
    return attrs.evolve(Case.drawn(seed, _FEATURES), axes=("rows", "columns"))


def whole_kernels(case):
    """The labels of the kernels in loops that go over a whole axis of an array."""
    state, direction = ({x: gorg.input(d + x, case.type_of(x)) for x in STATE} for d in ("", "d"))
    counts = gorg.input("counts", "f64[n, m]")
    outputs = transformed(case, gorg, case.in_gorg(counts), direction)(**state)
    program = programs.program_of(
        [*state.values(), *direction.values(), counts], [*outputs.values()]
    )
    loops = [x for x in regions.walk(program.launches) if isinstance(x, regions.Loop)]
    # A copy in a loop of a few turns, such as one over the lanes of a `vmap`, is a constant factor.
    loops = [x for x in loops if not (isinstance(x.turn.count, int) and x.turn.count < 5)]
    inside = dict.fromkeys(x for loop in loops for x in kernels.kernels_in(loop.body.steps))

    def is_whole(nest):
        extents = (axis.extent for axis in (*nest.axes, *nest.reduced))
        return any(str(x) in case.axes for extent in extents for x in sizes.leaves(extent))

    return [kernel.labels for kernel in inside if any(map(is_whole, kernel.nests))]


def check(case):
    found = whole_kernels(case)
    assert not found, found
