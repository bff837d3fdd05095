"""Calling Python from inside a graph, for what it does as well as for what it gives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import TypeCheckError
from gorg.graph import scope
from gorg.graph.node import Node, as_node, splat
from gorg.graph.op import Effect
from gorg.ops.base import BuiltIn
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.terms import NestType, Shape, TensorType
from gorg.types.variables import DTypeVar, RowVar

_serials = itertools.count()


@attrs.frozen
class OnHost(Effect, BuiltIn):
    """It gives a bool that means nothing, and then the function's results.

    After the function's operands comes a *model* of each result: a splat of its type, but with a
    last axis of 0, so that it takes no memory.
    """

    function: Callable[..., Any]
    operands: int
    results: int
    name: str
    serial: int = attrs.Factory(lambda: next(_serials))
    """So that two calls with the same operands stay two."""

    def __str__(self) -> str:
        return self.name

    def type(self) -> Scheme:
        return _scheme(self.operands, self.results)

    def diff_wrt(self) -> Sequence[bool]:
        return [False] * (self.operands + self.results)

    @property
    def _is_foreign(self) -> bool:
        return True

    def do(self, *inputs: np.ndarray) -> Any:
        # Copies, since the function may keep or change both what it takes and what it gives.
        given = self.function(*map(np.array, inputs[: self.operands]))
        if not self.results:
            return (np.False_,)
        if not isinstance(given, list | tuple) or len(given) != self.results:
            raise TypeCheckError(f"{self} must give a list of {self.results}, not {given!r}")
        return np.False_, *map(np.array, given)


@functools.cache
def _scheme(operands: int, results: int) -> Scheme:
    taken = [TensorType(DTypeVar(), Shape((), RowVar())) for _ in range(operands)]
    given = [TensorType(DTypeVar(), Shape((), RowVar())) for _ in range(results)]
    models = [TensorType(x.dtype, Shape((0,), x.shape.row)) for x in given]
    token = TensorType(dtypes.BOOL, Shape())
    return Scheme.generalize([*taken, *models], NestType((token, *given)))


def on_host(
    function: Callable[..., Any],
    operands: Sequence[Node],
    results: Sequence[TensorType] = (),
    title: str = "a call of Python",
) -> list[Node]:
    """Call `function` on the operands' arrays each time that the graph gets here.

    It returns a list with an array for each of `results`. The call keeps its place among the other
    effects, and its exception reaches the caller. No gradient flows through it, and a derivative
    never makes it again. `vmap` makes it once for each lane.
    """
    models = [splat(Shape((*x.shape.sizes, 0), x.shape.row), x.dtype) for x in results]
    op = OnHost(function, len(operands), len(models), title)
    token, *outputs = op(*map(as_node, operands), *models)
    scope.add_effect(token)
    return outputs
