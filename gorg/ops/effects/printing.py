"""Printing from inside a graph."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.errors import BadValueError
from gorg.graph import scope
from gorg.graph.node import Application, Constant, Node, refuse
from gorg.graph.op import Effect
from gorg.graph.walk import flatten_nodes
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn, Primitive
from gorg.ops.elementwise.casting import is_float
from gorg.ops.lanes import Batcher, Lanes
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.solver import Solver
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar, RowVar, members

_serials = itertools.count()


@saved.op(
    "Print",
    template=saved.TEXT,
    structure=saved.instance_of(tree.Structure),
    count=saved.COUNT,
    serial=saved.COUNT,
)
@attrs.frozen
class Print(Effect, BuiltIn):
    template: str
    structure: tree.Structure
    """Of the pair of positional and named arguments."""
    count: int
    serial: int = attrs.Factory(lambda: next(_serials))
    """So that two prints of the same text stay two."""

    title = "debug_print"

    def type(self) -> Scheme:
        anything = (TensorType(DTypeVar(), Shape((), RowVar())) for _ in range(self.count))
        return Scheme.generalize(anything, TensorType(dtypes.BOOL, Shape()))

    def diff_wrt(self) -> Sequence[bool]:
        return [False] * self.count

    def do(self, *inputs: np.ndarray) -> Any:
        args, named = self.structure.fill(x if x.ndim else x[()] for x in inputs)
        print(self.template.format(*args, **named), flush=True)
        return np.False_

    def is_valid(self, operands: int) -> bool:
        kinds = [part.kind for part in (self.structure, *self.structure.children)]
        is_whole = self.count == operands == len(self.structure.names(""))
        return is_whole and kinds == [tuple, tuple, dict] and _reads_only_values(self.template)

    def check_application(self, application: Application, solver: Solver) -> None:
        _check_template(self.template, self.structure, application.inputs)


@saved.op("After")
@attrs.frozen
class After(Primitive):
    """The first operand, in a node that needs the second too."""

    signature = "a[..s] -> b[..t] -> a[..s]"

    @property
    def _overwrites(self) -> Mapping[int, int]:
        return {0: 0}

    def do(self, x: np.ndarray, other: np.ndarray) -> Any:
        return x

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        # A splat is there for the condition on its size, which the gradient rests on as well.
        is_splat = isinstance(inputs[1], Constant)
        return [self(grad, inputs[1]) if is_splat else grad, None]

    def lower(self, builder: Builder, shape: Index, x: Tensor, other: Tensor) -> Tensor:
        return x

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        return [Lanes(self(batch.whole(inputs[0]), inputs[1].node))]


def _reads_only_values(template: str) -> bool:
    """A template could otherwise follow attributes such as `__class__` to any object at all."""
    return not any(
        re.search(r"\._|\.ctypes", field or "") or not _reads_only_values(specification or "")
        for _, field, specification, _ in string.Formatter().parse(template)
    )


def _sample(node: Node) -> Any:
    """A value like the node's, to try a template on."""
    shape = [size if isinstance(size, int) else 100 for size in node.type.shape.sizes]
    zero = 0j if members(node.dtype) <= dtypes.COMPLEX else 0.0 if is_float(node.dtype) else 0
    return np.broadcast_to(zero, shape)[()]


def _check_template(template: str, structure: tree.Structure, nodes: Sequence[Node]) -> None:
    given, keywords = structure.fill(map(_sample, nodes))
    try:
        template.format(*given, **keywords)
    except (IndexError, KeyError, ValueError, TypeError, AttributeError) as error:
        refuse(f"{template!r} cannot format these arguments: {error!r}", BadValueError)


def debug_print(template: str, /, *args: Any, **named: Any) -> Any:
    """Print `template.format(*args, **named)` each time that the graph gets here.

    Inside a jitted function, a loop or a branch, that is all it takes. Elsewhere a graph is only
    what its outputs need, so go on with the result, which is the argument, or a tuple of several. A
    gradient that computes a step of a loop again does not print again.

    >>> def step(total, x):
    ...     gorg.debug_print("adding {} to {total:.1f}", x, total=total)
    ...     return total + x, None
    >>> gorg.evaluate(gorg.scan(step, 0.0, np.array([1.0, 2.0]))[0])
    adding 1.0 to 0.0
    adding 2.0 to 1.0
    np.float64(3.0)
    """
    if not isinstance(template, str):
        refuse("the first argument is text to format, as in debug_print('x = {}', x)")
    nodes, structure = flatten_nodes((args, named))
    _check_template(template, structure, nodes)
    printed = Print(template, structure, len(nodes))(*nodes)
    scope.add_effect(printed)
    args, named = structure.fill(After()(node, printed) for node in nodes)
    values = (*args, *named.values())
    return values[0] if len(values) == 1 else values or None
