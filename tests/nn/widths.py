"""Finding f64 in a graph. The cast of an update or a result would hide it from a test of values."""

import gorg
from gorg.compiler.freeze import freeze
from gorg.compiler.lower import Lowering
from gorg.ir.regions import walk


def frozen(inputs, outputs, updates=None):
    return freeze(inputs, gorg.tree.leaves(outputs), updates or {})


def doubles(graph, *, scalars=True):
    """Where it has f64: in its nodes, or in what they expand to."""

    def is_wide(dtype, shape):
        return dtype in (gorg.float64, gorg.complex128) and bool(scalars or shape)

    types = graph.typing.types.items()
    found = [f"{x} at {x._origin}" for x, each in types if is_wide(each.dtype, each.shape.sizes)]
    steps = walk(Lowering(graph, graph.signature().symbols).builder.steps)
    return found + [str(x) for x in steps if any(is_wide(y.dtype, y.shape) for y in x.writes)]
