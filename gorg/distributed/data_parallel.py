"""One model on every rank, each with a part of the batch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from gorg.distributed.reduction import all_reduce
from gorg.distributed.world import WORLD
from gorg.graph import scope
from gorg.graph.node import Node, Variable, as_node, refuse
from gorg.graph.reverse import may_be_float, require_type
from gorg.graph.walk import ancestors
from gorg.ops.effects.modes import require_mode
from gorg.ops.effects.state import checked_updates
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.slicing import concat
from gorg.ops.shapes.layout import reshape
from gorg.optim import reals
from gorg.optim.optimizer import (
    ByVariable,
    Optimizer,
    by_dtype,
    gradients_by_variable,
    in_order,
    stepped,
)
from gorg.optim.updates import Updates
from gorg.types.terms import Shape, TensorType


class DataParallel:
    """An optimiser whose gradients are averaged over all ranks, before any clipping.

    Building a step gives every rank the weights and the optimiser's state of rank 0. The rate, the
    step count and checkpoints are those of `.optimizer`. Frozen weights that the step reads are
    copied too. The weights then follow those of one process with the combined batch, to rounding.
    Dropout differs between ranks unless they are given one seed.

    >>> w = gorg.variable(1.0)
    >>> optimizer = gorg.distributed.DataParallel(gorg.optim.SGD(0.25))
    >>> step = gorg.compile([], w, updates=optimizer.minimize(w * w))
    >>> step(), step()
    (np.float64(1.0), np.float64(0.5))
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            refuse(f"the argument is an optimiser, such as gorg.optim.Adam(), not {optimizer!r}")
        self.optimizer = optimizer
        self._shared: set[Variable] = set()

    def __repr__(self) -> str:
        return f"DataParallel({self.optimizer!r})"

    @property
    def learning_rate(self) -> Any:
        """Assign it on every rank."""
        return self.optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimizer.learning_rate = rate

    @property
    def step_count(self) -> int:
        return self.optimizer.step_count

    def step(self, loss: Node, wrt: Any = None, *, count: Any = 1) -> Node:
        """Inside a traced function: make the updates of `minimize` at each call. Gives `loss`."""
        return stepped(loss, lambda: self.minimize(loss, wrt, count=count))

    def minimize(self, loss: Node, wrt: Any = None, *, count: Any = 1) -> Updates:
        """The updates of one step down the mean of all ranks' losses.

        Where batches may differ in size, `count` is how many examples this rank's loss is the mean
        of, as in `count=x.shape[0]`. It weighs the rank's gradients, and may be 0.
        """
        return self.apply_gradients(gradients_by_variable(loss, wrt), count=count)

    def apply_gradients(self, grads_by_variable: Mapping[Any, Any], *, count: Any = 1) -> Updates:
        """The updates of one step along the mean of all ranks' gradients, weighted by `count`."""
        grads = checked_updates(grads_by_variable)
        count = as_node(count)
        require_type(count, TensorType(count.dtype, Shape()), "count must be a scalar, not {}")
        require_mode(grads.values())
        grads = {weight: grads[weight] for weight in in_order(grads)}
        trained = {x: grad for x, grad in grads.items() if x.trainable and may_be_float(x)}
        for dtype, alike in by_dtype(trained).items():
            grads |= _averaged(alike, astype(count, dtype))
        updates = self.optimizer.apply_gradients(grads)

        # What was not made trainable may hold this rank's own data, or its random state.
        read = (x for x in ancestors(updates.values()) if isinstance(x, Variable) and x._trainable)
        # Each only once, since `jit` may trace a step again on some ranks alone.
        for stored in in_order({*updates, *read} - self._shared):
            what = f"the copying of a variable of type {stored.type} from rank 0"
            with scope.unrecorded():
                stored.value = WORLD.from_first(stored.value, what)
            self._shared.add(stored)
        return updates


def _averaged(grads: ByVariable, count: Node) -> ByVariable:
    """Through one buffer, whose last element is the count."""
    # The mean of an empty batch may have a gradient of NaN, which a factor of 0 would not remove.
    parts = [where(count == 0, 0, reals.as_reals(grad, x) * count) for x, grad in grads.items()]
    totals = all_reduce(concat([reshape(part, (-1,)) for part in (*parts, count)]))
    divisor = where(totals[-1] == 0, 1, totals[-1])
    ends = itertools.accumulate((part.size for part in parts), initial=0)
    return {
        weight: reals.from_reals(reshape(totals[start:stop], part.shape) / divisor, weight)
        for weight, part, (start, stop) in zip(grads, parts, itertools.pairwise(ends), strict=True)
    }
