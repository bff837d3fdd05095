"""Looking for races between the turns of a loop over strips, which threads share without a proof.

It goes through every element that each turn touches, so it is for small sizes.
"""

import itertools

from gorg.ir import expr
from gorg.ir.independence import Analysis, written_in
from gorg.ir.kernels import Kernel
from gorg.ir.regions import Loop, inside
from gorg.types import sizes


def check_strips(program, values):
    """Asserts that no turn touches what another writes, and gives the number of turns checked."""
    analysis = Analysis(program)
    checked = 0
    for loop, around in _runs(program.launches, values):
        if not (isinstance(loop, Loop) and loop.is_strips and analysis.independence(loop)):
            continue
        shared = set(written_in(loop)).difference(analysis.private(loop))
        writers = {}
        reads = []
        for turn in range(sizes.evaluate(loop.turn.count, around)):
            checked += 1
            for kernel, within in _runs(loop.body.steps, around | {loop.turn: turn}):
                for nest in kernel.nests if isinstance(kernel, Kernel) else ():
                    for element in _elements(nest, nest.targets, shared, within):
                        assert writers.setdefault(element, turn) == turn, "two turns write it"
                    reads += [(x, turn) for x in _elements(nest, nest.loads, shared, within)]
        assert all(writers.get(x, turn) == turn for x, turn in reads), "another turn writes it"
    return checked


def _runs(launches, values):
    """Each launch, with the sizes of each run of it. A loop of unknown length takes two turns."""
    for launch in launches:
        yield launch, values
        if not isinstance(launch, Loop):
            yield from _runs(inside(launch), values)
            continue
        count = launch.turn.count
        is_known = count is not None and values.keys() >= set(sizes.leaves(count))
        for turn in range(sizes.evaluate(count, values) if is_known else 2):
            yield from _runs(launch.body.steps, values | {launch.turn: turn})


def _elements(nest, accesses, shared, values):
    """Each chunk is taken to be as long as the first."""
    first = values | dict.fromkeys(nest.axes, 0)
    if any(sizes.evaluate(axis.extent, first) <= 0 for axis in nest.axes):
        return
    for access in (x for x in accesses if x.buffer in shared):
        used = expr.axes_in([access])
        for point in itertools.product(*(range(sizes.evaluate(x.extent, first)) for x in used)):
            at = values | dict(zip(used, point, strict=True))
            yield access.buffer, sizes.evaluate(access.address, at)
