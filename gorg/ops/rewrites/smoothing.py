"""Derivatives where a power undoes a root, as in `norm(r)**2`, `abs(x) * abs(x)` and `sqrt(x)**2`.

These are smooth at 0 and the root is not, so the chain rule has nothing to go on there. Each value
that comes from a root is therefore followed as a product of powers: `sqrt(u) / s` is
`u**0.5 * s**-1`, and `abs(x)` is `(x*x)**0.5`. When an op makes such a power whole, as in

    z = (sqrt(u) / s)**2

what is differentiated in its place is

    z = where(u == 0, u * s**-2, (sqrt(u) / s)**2)

The graph itself does not change, so values stay as written. So do derivatives away from 0, which
keeps their range, and keeps NaN where `u` is negative.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Container
from typing import TypeAlias

import attrs

from gorg.graph.node import Application, Node, like, splat
from gorg.graph.reverse import may_be_float
from gorg.ops.by_indices import ByIndices
from gorg.ops.elementwise.casting import Cast, astype
from gorg.ops.elementwise.table import call, is_real, where
from gorg.ops.indexing.slicing import Concat, Slice
from gorg.ops.products.contraction import Contract
from gorg.ops.products.matmul import OpenMatMul
from gorg.ops.reductions.parts import squared_magnitude
from gorg.ops.rewrites.patterns import is_promotion, row_name, uncast
from gorg.ops.rewrites.sameness import Sameness, number_of
from gorg.ops.shapes.broadcasting import BroadcastTo, stretch_like
from gorg.ops.shapes.layout import Flip, Rearrange, Reshape
from gorg.ops.shapes.padding import Roll
from gorg.ops.shapes.repeating import Repeat
from gorg.support.origins import differentiating

# A longer product is not followed, so that a chain of multiplications takes linear time.
_MAX_FACTORS = 8
# These are functions of their operand's square: `_series` of that, times this sign.
_EVEN = {"cos": -1, "cosh": 1}
# These only pick elements, so they can be applied to each base before its power is taken.
PICKING = (BroadcastTo, ByIndices, Cast, Concat, Flip, Rearrange, Repeat, Reshape, Roll, Slice)


@attrs.frozen(eq=False)
class _Power:
    base: Node
    exponent: float
    undoes_root: bool = False
    """Whether the op that gave it has just made its exponent whole."""

    @property
    def is_root(self) -> bool:
        return not self.exponent.is_integer()

    def with_exponent(self, exponent: float) -> _Power:
        return _Power(self.base, exponent, self.is_root and exponent > 0 and exponent.is_integer())

    def build(self) -> Node:
        return self.base if self.exponent == 1 else call("pow", self.base, self.exponent)


_Product: TypeAlias = list[_Power]


class Smoothing:
    """It is given each application on the path of a derivative by `sources`, in order."""

    def __init__(self, sources: Container[Node]) -> None:
        self._sources = sources
        self._sameness = Sameness(sources)
        self._same_value = Sameness()
        self._found: dict[Node, _Product] = {}
        """Only for nodes that have a root among their factors."""
        self.twins: set[Node] = set()
        """The nodes that stand for what was written, in a replacement."""

    def replacement(self, application: Application) -> Node | None:
        """Takes note of what it gives, and builds a smooth form of that if one is needed."""
        is_root = row_name(application.op) in ("sqrt", "abs", "hypot", "pow")
        if not is_root and self._found.keys().isdisjoint(application.inputs):
            return None
        output = application.outputs[0]
        if output in self.twins or not may_be_float(output):
            return None
        with differentiating(output._origin):
            return self._replacement(application)

    def _replacement(self, application: Application) -> Node | None:
        name = row_name(application.op)
        inputs = application.inputs
        if is_inner_product(application) and self._found.keys() >= {*inputs}:
            return as_sum(application)
        if name in _EVEN:
            product = self._raised(inputs[0], 2)
        else:
            product = self._product(application) or []
            self._remember(application.outputs[0], product)
        zeros = [_is_zero(power.base) for power in product if power.undoes_root]
        if not zeros:
            return None
        smooth = functools.reduce(operator.mul, map(_Power.build, product))
        if name in _EVEN:
            smooth = _series(_EVEN[name] * smooth)
        twin = twin_of(application)
        self.twins.add(twin)
        return where(functools.reduce(operator.or_, zeros), smooth, twin)

    def _remember(self, node: Node, product: _Product) -> None:
        # A base whose root was undone may be a root in its turn.
        parts = ([x] if x.is_root else self._raised(x.base, x.exponent) for x in product)
        powers = [_Power(x.base, x.exponent) for part in parts for x in part]
        # A derivative by one of the sources has to go through it.
        if node in self._sources or len(powers) > _MAX_FACTORS:
            return
        if any(power.is_root for power in powers):
            self._found[node] = powers

    def _of(self, node: Node) -> _Product:
        return self._found.get(node) or [_Power(node, 1.0)]

    def _product(self, application: Application) -> _Product | None:
        """None if it is not known to be a product of powers."""
        match row_name(application.op), application.inputs:
            case "sqrt", (x,):
                return [_Power(x, 0.5)]
            case "abs", (x,):
                return [_Power(astype(squared_magnitude(x), application.outputs[0].dtype), 0.5)]
            case "hypot", (x, y):
                return [_Power(call("square", x) + call("square", y), 0.5)]
            case "pow", (x, y) if (exponent := number_of(y)) is not None:
                # A root of a product is not the product of roots, as two factors may be negative.
                return self._raised(x, exponent) if exponent.is_integer() else [_Power(x, exponent)]
            case "square", (x,):
                return self._raised(x, 2)
            case "reciprocal", (x,):
                return self._raised(x, -1)
            case "multiply", (x, y):
                return self._times(self._of(x), self._of(y))
            case "divide", (x, y):
                return self._times(self._of(x), self._raised(y, -1))
            case "negative", (x,):
                return [*self._of(x), _Power(-splat((), x.dtype, 1), 1.0)]
            case "minimum" | "at_most", (x, y) if is_real(x):
                return self._capped(x, y) or self._capped(y, x)
            case "identity" | "positive", (x,):
                return self._of(x)
            case "where", _:
                root = guarded_root(application, self._same_value)
                return self._picked(application) if root is None else self._of(root)
        is_picking = isinstance(application.op, PICKING) and not _may_take_real_part(application)
        return self._picked(application) if is_picking else None

    def _raised(self, x: Node, exponent: float) -> _Product:
        return [power.with_exponent(power.exponent * exponent) for power in self._of(x)]

    def _capped(self, x: Node, limit: Node) -> _Product | None:
        """`minimum(sqrt(u), c)` is `sqrt(minimum(u, c**2))`, as in Huber's loss."""
        power, *others = self._of(x)
        bound = number_of(limit)
        if others or not power.is_root or power.exponent < 0 or bound is None or bound <= 0:
            return None
        if not -64 < math.log2(bound) / power.exponent < 64:  # Its power must suit any float.
            return None
        return [_Power(call("minimum", power.base, bound ** (1 / power.exponent)), power.exponent)]

    def _times(self, left: _Product, right: _Product) -> _Product:
        result = list(left)
        for power in right:
            for k, other in enumerate(result):
                are_roots = power.is_root and other.is_root
                if are_roots and self._sameness.is_same(power.base, other.base):
                    result[k] = other.with_exponent(other.exponent + power.exponent)
                    break
            else:
                result.append(power)
        return result

    def _picked(self, application: Application) -> _Product | None:
        """The op on each base, if all that it picks from is zeros or has the same exponents."""
        pairs = zip(application.inputs, application.op.diff_wrt(), strict=True)
        sources = [x for x, is_picked in pairs if is_picked]
        zeros = [x for x in sources if number_of(x) == 0]
        picked = dict.fromkeys(x for x in sources if number_of(x) != 0)
        kinds = {tuple(power.exponent for power in self._of(x)) for x in picked}
        if len(kinds) != 1 or not self._found.keys() >= picked.keys():
            return None

        # Zeros go into one base, whose power of them is 0. In the others they become ones.
        exponents = kinds.pop()
        vanishing = next((k for k, x in enumerate(exponents) if x > 0 and not x.is_integer()), None)
        if zeros and vanishing is None:
            return None

        def base(k: int) -> Node:
            own: dict[Node, Node] = {x: like(x, 1) for x in zeros if k != vanishing}
            own |= {x: stretch_like(self._of(x)[k].base, x) for x in picked}
            result: Node = application.op(*(own.get(x, x) for x in application.inputs))
            return result

        return [_Power(base(k), exponent) for k, exponent in enumerate(exponents)]


def _may_take_real_part(application: Application) -> bool:
    """That of a product is not the product of those."""
    is_other_cast = isinstance(application.op, Cast) and not is_promotion(application)
    return is_other_cast and not is_real(application.inputs[0])


def twin_of(application: Application) -> Node:
    """A node that stands for what was written, within its replacement."""
    (output,) = application.outputs
    twin = attrs.evolve(application)
    twin.outputs = (Node(output._type, output._origin, twin),)
    return twin.outputs[0]


def guarded_root(application: Application, sameness: Sameness) -> Node | None:
    """The root in `where(u == 0, 0, sqrt(u))`, which norms use to have a gradient of 0."""
    if row_name(application.op) != "where":
        return None
    condition, at_zero, root = application.inputs
    inner = uncast(root)
    name = row_name(inner.op)
    is_root = name == "sqrt" or (name == "pow" and (number_of(inner.inputs[1]) or 0) > 0)
    if not is_root or row_name(condition.op) != "equal":
        return None
    tested, zero = condition.inputs
    if not number_of(zero) == number_of(at_zero) == 0:
        return None
    return root if sameness.is_same(tested, inner.inputs[0]) else None


def _is_zero(base: Node) -> Node:
    """Of a square, by what was squared: `abs(x)` is not 0 just because `x * x` underflows."""
    base = uncast(base)
    match row_name(base.op), base.inputs:
        case "square", (x,):
            return call("equal", x, 0)
        case "add", (x, y) if row_name(x.op) == row_name(y.op) == "square":
            return _is_zero(x) & _is_zero(y)
    return call("equal", base, 0)


def _series(square: Node) -> Node:
    """What has the first four derivatives of `cosh(sqrt(square))` at 0."""
    result: Node = 1 + square / 56
    for divisor in (30, 12, 2):
        result = 1 + square / divisor * result
    return result


def is_inner_product(application: Application) -> bool:
    """Whether each term is of two elements that have the same index."""
    op = application.op
    if isinstance(op, OpenMatMul) and op.arity == 2:  # The ranks may have become known since.
        return all(x.type.shape.row is None and x.ndim == 1 for x in application.inputs)
    return isinstance(op, Contract) and op.left == op.right


def as_sum(inner_product: Application) -> Node:
    """With its terms as a node of their own."""
    terms = call("multiply", *inner_product.inputs)
    total: Node = inner_product.op(terms, like(terms, 1))
    return total
