"""Calling Python from inside a graph, for what it does as well as for what it gives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg.errors import NoDerivativeError, TypeCheckError
from gorg.graph import scope
from gorg.graph.node import Node, as_node, splat, type_of
from gorg.graph.op import Effect
from gorg.ir.stages import CFunction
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
    native: CFunction | None = None
    no_derivative: str = ""
    serial: int = attrs.Factory(lambda: next(_serials))
    """So that two calls with the same operands stay two."""

    def __str__(self) -> str:
        return self.name

    def type(self) -> Scheme:
        return _scheme(self.operands, self.results)

    def diff_wrt(self) -> Sequence[bool]:
        return [bool(self.no_derivative)] * self.operands + [False] * self.results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> NoReturn:
        raise NoDerivativeError(f"{self}, at {output[0]._origin}, {self.no_derivative}")

    @property
    def _is_foreign(self) -> bool:
        return True

    def do(self, *inputs: np.ndarray) -> Any:
        models = inputs[self.operands :]
        outputs = [np.array(False), *(np.empty(x.shape[:-1], x.dtype) for x in models)]
        self.fill([*map(np.array, inputs)], outputs)
        return tuple(outputs)

    def fill(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """`do`, on inputs that the function may keep or change, into outputs of the right types."""
        given = self.function(*inputs[: self.operands])
        if not self.results:
            return
        if not isinstance(given, list | tuple) or len(given) != self.results:
            raise TypeCheckError(f"{self} must give a list of {self.results}, not {given!r}")
        for value, output in zip(map(np.asarray, given), outputs[1:], strict=True):
            if value.dtype != output.dtype or value.shape != output.shape:
                found = f"{dtypes.NAMES.get(value.dtype, value.dtype)}{list(value.shape)}"
                raise TypeCheckError(f"{self} gave {found}, where {type_of(output)} was expected")
            output[...] = value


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
    *,
    native: CFunction | None = None,
    no_derivative: str = "",
) -> list[Node]:
    """Call `function` on the operands' arrays each time that the graph gets here.

    It returns a list with an array for each of `results`. The call keeps its place among the other
    effects, and its exception reaches the caller. No gradient flows through it, and a derivative
    never makes it again. `vmap` makes it once for each lane.

    `native` does the same as `function`, for i64 scalars and one result, and the CPU backend calls
    that instead. With `no_derivative`, a derivative by an operand raises that text, and is not 0.
    """
    models = [splat(Shape((*x.shape.sizes, 0), x.shape.row), x.dtype) for x in results]
    op = OnHost(function, len(operands), len(models), title, native, no_derivative)
    outputs = op(*map(as_node, operands), *models)
    scope.add_effect(outputs[0])
    return [*outputs[1:]]
