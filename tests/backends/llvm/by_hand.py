"""Programs of kernels that are written out, with no graph and no passes."""

import numpy as np

from gorg.backends import claims
from gorg.backends.llvm import backend, module, target
from gorg.ir import expr, regions, stages
from gorg.ir.expr import Buffer, Load, Reduced
from gorg.ir.kernels import Interface, Kernel, Nest, Program, Reduction, Store
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.sizing import Allocate
from gorg.ir.stages import Tensor
from gorg.types.sizes import Symbol

N = Symbol("n")
n = N.size


def at(buffer, *index, guard=None):
    return Load(buffer.dtype, buffer, index, guard)


def _typed(value, dtype):
    return value if isinstance(value, expr.Expr) else expr.const(value, dtype)


def fill(buffer, value):
    """A map. `value` is an expression, a number, or a function of the index."""
    axes = stages.axes_of(buffer.shape)
    index = stages.index_of(axes)
    value = _typed(value(*index) if callable(value) else value, buffer.dtype)
    return Kernel("map", (Nest(axes, (Store(at(buffer, *index), value),)),), ())


def total(buffer, extent, term):
    (axis,) = stages.axes_of([extent])
    store = Store(at(buffer), Reduced(buffer.dtype, 0))
    return Kernel(
        "reduce", (Nest((), (store,), (axis,), (Reduction("sum", term(axis.size)),)),), ()
    )


def scatter(shape, point, *, overwrites=True, is_unique=False):
    """`point` gives the target and the value at an index."""
    axes = stages.axes_of(shape)
    place, value = point(*stages.index_of(axes))
    nest = Nest(axes, (Store(place, _typed(value, place.dtype)),))
    return Kernel("scatter", (nest,), (), overwrites=overwrites, is_unique=is_unique)


def put(place, value, *, overwrites=True):
    return scatter((), lambda: (place, value), overwrites=overwrites, is_unique=True)


def loop(turn, steps, carries=(), going=None, *, exports=(), may_reorder=False):
    body = Block(tuple(steps), {x: Destination(x) for x in exports})
    return Loop(turn, going, tuple(Carry(x, x, x) for x in carries), body, may_reorder)


def branch(selector, *arms, exports=()):
    return Branch(
        selector, tuple(Block(tuple(x), {y: Destination(y) for y in exports}) for x in arms)
    )


def program(inputs, outputs, launches):
    tensors = (tuple(Tensor(x, x.shape) for x in buffers) for buffers in (inputs, outputs))
    interface = Interface((N,), *tensors, (), {}, {})
    steps = list(regions.walk(launches))
    used = regions.reads(steps) + regions.writes(steps)
    used += [step.buffer for step in steps if isinstance(step, Allocate)]
    slots = tuple((x,) for x in dict.fromkeys(used) if x not in interface.buffers)
    return Program(interface, tuple(launches), slots)


def native(inputs, outputs, launches):
    cpu = target.current()
    compiled = module.generate(program(inputs, outputs, launches), cpu).compiled()
    return backend.NativeProgram(compiled, (), lambda: compiled)


def compiled(inputs, outputs, launches):
    """A function of `n` and the inputs."""
    runner = native(inputs, outputs, launches)

    def call(length, *arrays):
        typed = [np.array(x, buffer.dtype) for x, buffer in zip(arrays, inputs, strict=True)]
        return runner.prepare({N: length})(claims.NONE, typed)

    return call


def scalars(dtype, count):
    return [Buffer(dtype, ()) for _ in range(count)]
