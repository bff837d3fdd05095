"""The sum over all ranks, as an op."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.distributed.world import WORLD
from gorg.graph import scope
from gorg.graph.node import Node, type_of
from gorg.graph.op import Op
from gorg.support.origins import Origin
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme

_serials = itertools.count()


@attrs.frozen
class AllReduce(Op):
    place: str
    """What the ranks compare, to be sure that they are all at the same one."""
    serial: int = attrs.Factory(lambda: next(_serials))
    """So that two stay two on a rank where their operands happen to be the same."""

    def __str__(self) -> str:
        return "all_reduce"

    def type(self) -> Scheme:
        return parse_scheme("forall a: Number. a[..s] -> a[..s]")

    def do(self, *inputs: np.ndarray) -> Any:
        return WORLD.sum(inputs[0], f"{self.place}, with {type_of(inputs[0])}")

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [AllReduce(f"a derivative of {self.place}")(grad)]

    @property
    def _is_effect(self) -> bool:
        return True


def all_reduce(x: Any) -> Node:
    """`forall a: Number. a[..s] -> a[..s]`: the sum of every rank's `x`, on every rank.

    Compiled code runs these sums in the order that they were written, and never merges two. In a
    jitted function or a loop's body each one runs even if this rank does not use it, but with
    `compile` every rank's outputs must need it. Reach them from one thread. A device's data goes
    through the host, integers wrap, and 16-bit floats are added in f32.

    Its gradient is that of the sum of all ranks' objectives. All ranks must get here from the same
    line, with the same dtype and shape. With no `mpiexec` there is one rank:

    >>> gorg.evaluate(gorg.distributed.all_reduce(np.array([1, 2])))
    array([1, 2])
    """
    total: Node = AllReduce(f"the all_reduce at {Origin.here()}")(x)
    scope.add_effect(total)
    return total
