"""Reading a few elements early, so that their buffer can be overwritten.

    tmp0[i] = tmp0[j]                  tmp1[] = tmp0[i]
    tmp0[j] = old tmp0[i]      =>      tmp0[i] = tmp0[j]
                                       tmp0[j] = tmp1[]

Fusion moves a load to where its value is used, which may be after an update. This moves it back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Load, Reduced
from gorg.ir.kernels import Kernel, Store
from gorg.ir.passes import fuse
from gorg.ir.stages import Stage
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX


def loads_of(kernel: Kernel, buffer: Buffer) -> list[Load]:
    """Each after those that its index needs."""
    found = (load for nest in kernel.nests for load in nest.loads if load.buffer is buffer)
    return list(dict.fromkeys(found))


def is_worth_moving(load: Load) -> bool:
    """Whether it can be, and reads less than a copy of its buffer would."""
    if any(isinstance(part, Reduced) for part in expr.walk([load])):
        return False
    return not sizes.is_nonnegative(stages.point_count(expr.axes_in([load])) - load.buffer.length)


def read_first(
    kernel: Kernel, choose: Callable[[Kernel], Iterable[Load]]
) -> tuple[list[Kernel], Kernel]:
    """Kernels that do the loads which `choose` gives, and the kernel that then has none left."""
    earlier = []
    while (load := next(iter(choose(kernel)), None)) is not None:
        axes = sorted(expr.axes_in([load]), key=lambda axis: axis.position)
        stage = Stage(load.buffer, load, " ".join(kernel.labels)).transposed(axes, ())
        earlier.append(fuse.kernel_of([stage], [stage.buffer]))
        saved = {load: expr.load(stage.buffer, stages.index_of(axes))}
        kernel = kernel.rewritten(lambda part, saved=saved: saved.get(part, part))  # type: ignore[misc]
    return earlier, kernel


def without_conflicts(scatter: Kernel, source: Buffer) -> list[Kernel]:
    """Kernels with the same effect, of which the last can overwrite `source`."""
    (nest,) = scatter.nests
    (store,) = nest.stores
    found = conflicts(scatter, source)
    first = []
    if sum(expr.axes_in([load]) == set(nest.axes) for load in found) > 1:
        # Keeping the updates is less than keeping what they are made from.
        update = stages.temporary(store.value.dtype, nest.axes)
        computing = Stage(update.buffer, store.value, " ".join(scatter.labels))
        first.append(fuse.kernel_of([computing], [update.buffer]))
        scatter = scatter.with_nests([attrs.evolve(nest, stores=(Store(store.target, update),))])
    earlier, scatter = read_first(scatter, functools.partial(conflicts, source=source))
    return [*first, *earlier, scatter]


def conflicts(scatter: Kernel, source: Buffer) -> list[Load]:
    """Its loads of `source` that could see one of its own updates, were it done in place."""
    (nest,) = scatter.nests
    (target,) = nest.targets
    # The two parts of a complex number are stored one after the other.
    is_atomic = target.dtype not in COMPLEX and (scatter.is_unique or not nest.axes)
    addressing = set(expr.loads(target.operands))

    def is_safe(load: Load) -> bool:
        if is_atomic and (not nest.axes or (load.index == target.index and load not in addressing)):
            return True
        return any(map(_always_differ, load.index, target.index))

    return [load for load in loads_of(scatter, source) if not is_safe(load)]


def _always_differ(first: sizes.Size, second: sizes.Size) -> bool:
    """At any two points."""
    if expr.axes_in(expr.computed_in([first, second])):
        return False

    def other(atom: sizes.Atom) -> sizes.Size | None:
        return Axis(-2 - atom.position, atom.extent).size if isinstance(atom, Axis) else None

    return sizes.is_nonzero(sizes.substitute(first, other) - second)
