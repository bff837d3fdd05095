"""Square roots as `curvature.py` sees them: which ops take one, and when two are the same."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Application, Node
from gorg.ir.builder import Builder
from gorg.ir.expr import const
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.reductions.parts import over_parts
from gorg.ops.rewrites.patterns import row_name, uncast
from gorg.ops.rewrites.sameness import Sameness, number_of
from gorg.types import dtypes
from gorg.types.variables import Element, members

# `maximum(x, y)` is `(x + y + abs(x - y)) / 2`.
HALVES = {"maximum": 0.5, "minimum": -0.5}
ROOTED = frozenset({"sqrt", "pow", "abs", "hypot", *HALVES})
# So that a long chain of `hypot` takes linear time.
_MAX_LEGS = 16


@saved.op("Vanishing", is_squared=saved.FLAG)
@attrs.frozen
class Vanishing(Primitive):
    """Its operand or the square of that, for use only where the operand is 0.

    Its value is a constant, and its derivatives are not. So the term `k * x**2` costs compiled code
    nothing until a second derivative is taken. As a product, it made the gradient of the stable
    form of softplus take 1.8 times as long.
    """

    is_squared: bool

    signature = "forall a: Inexact. a[..s] -> a[..s]"
    is_speculatable = True

    def do(self, x: np.ndarray) -> Any:
        return np.zeros_like(x)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        if not self.is_squared:
            return (grad,)
        return (Vanishing(is_squared=False)(2 * scale(grad, inputs[0])),)

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """Transposing `sym_diff` would lose the constant."""
        (tangent,) = tangents
        assert tangent is not None
        return self.sym_diff(application.inputs, application.outputs[0], tangent)

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        return builder.map(shape, lambda index: const(0, x.dtype))


@attrs.frozen(eq=False)
class Root:
    """The square root of `u`, which is the sum of some parts or of their squares."""

    parts: tuple[Node, ...]
    are_squared: bool
    tie: tuple[Node, Node] | None = None
    """What `maximum` or a test compares. The part is their difference, which is NaN where both are
    masked with an infinity, and so is never computed."""

    @staticmethod
    def of_tie(x: Node, y: Node) -> Root:
        return Root((x - y,), are_squared=True, tie=(x, y))

    def is_zero(self) -> Node:
        """By its parts, since `abs(x)` is not 0 just because `x * x` underflows."""
        if self.tie:
            return call("equal", *self.tie) & call("isfinite", self.tie[0])
        return functools.reduce(operator.and_, (call("equal", x, 0) for x in self.parts))

    def parts_where(self, is_zero: Node) -> list[Node]:
        """With a constant 0 elsewhere, so that they are always finite."""
        parts = [where(is_zero, x, 0) for x in self.tie or self.parts]
        return [parts[0] - parts[1]] if self.tie else parts

    def square(self, is_zero: Node, dtype: Element) -> Node:
        """`u`, in the same way. The square of a complex part is that of its magnitude."""

        def term(part: Node) -> Node:
            if not self.are_squared:
                return astype(part, dtype)
            return over_parts(part, lambda x: Vanishing(is_squared=True)(astype(x, dtype)))

        return functools.reduce(operator.add, map(term, self.parts_where(is_zero)))


class Roots:
    """For a derivative by `sources`, which has to go through them, so none is looked into."""

    def __init__(self, sources: Container[Node]) -> None:
        self._sources = sources
        self._sameness = Sameness(sources)

    def taken_by(self, application: Application) -> tuple[Root, float] | None:
        """Its root, and the multiple of that which its result holds."""
        match row_name(application.op), application.inputs:
            case "sqrt", (u,) if not _has_margin(u):
                return Root((u,), are_squared=False), 1
            case "pow", (u, exponent) if number_of(exponent) == 0.5 and not _has_margin(u):
                return Root((u,), are_squared=False), 1
            case "hypot", (x, y) if not (number_of(x) or number_of(y)):
                return Root(self._legs(application.inputs), are_squared=True), 1
            case "abs", (x,):
                x, factor = self._unscaled(x)
                return Root(self._legs([x]), are_squared=True), factor
            case "maximum" | "minimum" as name, (x, y) if not is_complex(x):
                if number_of(x) == 0:
                    x, y = y, x
                if number_of(y) != 0:
                    return Root.of_tie(x, y), HALVES[name]
                x, factor = self._unscaled(x)
                return Root((x,), are_squared=True), HALVES[name] * factor
        return None

    def is_same(self, first: Root, second: Root) -> bool:
        if first.are_squared != second.are_squared or len(first.parts) != len(second.parts):
            return False
        return all(
            self._sameness.is_same(x, y) or (first.are_squared and self._are_opposite(x, y))
            for x, y in zip(first.parts, second.parts, strict=True)
        )

    def _unscaled(self, x: Node) -> tuple[Node, float]:
        """`abs(-2 * x)` is `abs(x)` times 2."""
        inner = uncast(x, self._sources)
        if inner not in self._sources:
            match row_name(inner.op), inner.inputs:
                case "negative", (y,):
                    return y, 1
                case "multiply", (y, z) if factor := number_of(y) or number_of(z):
                    return (z if number_of(y) else y), abs(factor)
                case "divide", (y, z) if divisor := number_of(z):
                    return y, 1 / abs(divisor)
        return x, 1

    def _legs(self, parts: Sequence[Node]) -> tuple[Node, ...]:
        """`hypot(hypot(x, y), abs(z))` is the root of three squares."""
        legs: list[Node] = []
        pending = list(parts)
        for _ in range(_MAX_LEGS):
            if not pending:
                break
            x = uncast(pending.pop(0), self._sources)
            if x not in self._sources and row_name(x.op) in ("hypot", "abs"):
                pending += x.inputs
            else:
                legs.append(x)
        return (*legs, *pending)

    def _are_opposite(self, x: Node, y: Node) -> bool:
        """Whether they are `a - b` and `b - a`."""
        x = uncast(x, self._sources)
        y = uncast(y, self._sources)
        if any(node in self._sources or row_name(node.op) != "subtract" for node in (x, y)):
            return False
        return all(map(self._sameness.is_same, x.inputs, reversed(y.inputs)))


def is_complex(x: Node) -> bool:
    """Whether it is already known to be. Its order then has no sides, and no kink at a tie."""
    return members(x.dtype) <= dtypes.COMPLEX


def _has_margin(u: Node) -> bool:
    """Whether it is such as `variance + 1e-5`, which is written so as never to be 0."""
    u = uncast(u)
    return row_name(u.op) == "add" and any((number_of(x) or 0) > 0 for x in u.inputs)
