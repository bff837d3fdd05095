"""Derivatives where other functions smooth a root, as in `(1 + r) * exp(-r)` with `r = sqrt(u)`.

Where `u` is 0, a function of the root is `f(0) + slope * r + k * u` and so on. The chain rule gives
the root its fixed gradient, and so loses the term `k * u`. For a smooth function the slope is 0,
and that term is the one that matters. So both coefficients are carried along from op to op, by each
op's own rule, and the term is put back where the slope cancels. For

    z = a * b

what is differentiated is

    z = a * b + where(slope == 0, k, 0) * u

This derivative takes the factor of `u` for a constant, and the next one does not. Where the slope
does not cancel, the kink is real and keeps its fixed derivatives, unless `sides.py` applies.

The result is right to the second order. The third would need the same done to the ops of a
derivative, which made some Hessians take 100 times as long to build. `smoothing.py` has the forms
that are right to a higher order.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

import attrs

from gorg.graph.forward import push_forward, transposed
from gorg.graph.node import Application, Node, concrete_dtype, like, splat
from gorg.graph.reverse import may_be_float
from gorg.graph.walk import Older, applications_of, attribute_to
from gorg.ops.elementwise.casting import Cast, astype
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.rewrites.patterns import row_name
from gorg.ops.rewrites.roots import HALVES, ROOTED, Root, Roots
from gorg.ops.rewrites.sameness import Sameness, number_of
from gorg.ops.rewrites.sides import Side, odd_extension, odd_slope, side_chosen_by
from gorg.ops.rewrites.smoothing import PICKING, as_sum, guarded_root, is_inner_product, twin_of
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.support.origins import Origin, differentiating
from gorg.types import dtypes

# How far a root is followed, in ops, and how many at once. This keeps the pass linear.
_REACH = 24
_MAX_ROOTS = 3
# Terms cancel if their sum is within this many roundings of 0. In bf16, 256 are half a term.
_ROUNDINGS = 256
_ROUNDINGS_IN_16_BITS = 4

_PROPORTIONAL = frozenset({"negative", "positive", "identity", "conj", "imag"})
# Straight in their operands, or in pieces.
_STRAIGHT = _PROPORTIONAL | {
    "add", "subtract", "where", "maximum", "minimum", "at_least", "at_most", "relu", "complex",
}  # fmt: skip
_PRODUCTS = ("multiply", "scale")
_QUOTIENTS = ("divide", "unscale")
_STEEP_AT_ZERO = ("sqrt", "reciprocal", "rsqrt", "log", "log2", "log10")
# These can be flat in one operand. In any other op, it takes two slopes to cancel.
_STATIONARY = ("square", "pow", "cos", "sin", "cosh", "sinc", "hypot")


@attrs.frozen(eq=False)
class _Series:
    """A node as a series in a root. All of these are 0 wherever the root is not."""

    square: Node
    slope: Node
    lost: Node | None
    """The part of `k` that has not been put back yet."""
    restored: Node | None = None
    """The part that is put back at this node."""


@attrs.frozen(eq=False)
class _Dependence:
    """Of one node on one root."""

    root: Root
    """With its elements arranged as the node's are."""
    takers: frozenset[str | None]
    """The names of the ops that took the root."""
    series: Callable[[], _Series] | None
    """It is built only if a term needs it. None after an infinite slope, as that of `1 / r`."""
    is_multiple: bool = False
    """Whether the node is 0 where the root is."""
    is_curved: bool = False
    """Whether `k` may be other than 0."""
    may_cancel: bool = False
    """Whether a term is put back at this node, if its slope is 0."""
    distance: int = 0
    """In ops from the root, by the longest way."""
    side: Side | None = None
    """If a test has chosen one, the node has its derivatives on that side, and no series."""


_Operands: TypeAlias = Sequence[_Dependence | None]
"""How each input of an application depends on the same root, if it does."""


class Curvature:
    """It is given each application on the path of a derivative by `sources`, in order."""

    def __init__(self, sources: Container[Node], repaired: Container[Node]) -> None:
        """In a node that is `repaired`, `smoothing.py` has dealt with the multiples of roots."""
        self.constants: set[Node] = set()
        """Each factor of `u`. The applications that give them must stay off the path."""
        self._repaired = repaired
        self._roots = Roots(sources)
        self._same_value = Sameness()
        self._found: dict[Node, list[_Dependence]] = {}
        self._twins: set[Node] = set()

    def replacement(self, application: Application) -> Node | None:
        """Takes note of what it gives, and builds that with the lost terms, if there are any."""
        takes_root = row_name(application.op) in ROOTED
        if not takes_root and self._found.keys().isdisjoint(application.inputs):
            return None
        output = application.outputs[0]
        if output._origin.forward is not None or output in self._twins or not may_be_float(output):
            return None
        guarded = guarded_root(application, self._same_value)
        if guarded in self._found:
            self._found[output] = self._found[guarded]
            return None
        if is_inner_product(application) and self._found.keys() >= {*application.inputs}:
            # Its terms are the user's work and no derivative's, so they are examined in turn.
            total = as_sum(application)
            total.inputs[0]._origin = output._origin
            return total
        with differentiating(output._origin):
            return self._replacement(application)

    def _replacement(self, application: Application) -> Node | None:
        output = application.outputs[0]
        chosen = side_chosen_by(application)
        inputs = list(application.inputs)
        found = [self._own(application)]
        terms = []
        for operands in self._by_root(application):
            present = [x for x in operands if x]
            # An operand that is on a side already takes the others there.
            side = next((x.side for x in present if x.side), chosen)
            if side and self._roots.is_same(side.root, present[0].root):
                inputs = [_on_side(x, y, side) for x, y in zip(inputs, operands, strict=True)]
                found.append(_sided(present, side))
                continue
            odd_term = self._odd_term(application, operands)
            if odd_term is not None:
                terms.append(odd_term)
            elif output not in self._repaired or not all(x.is_multiple for x in present):
                found.append(_followed(application, operands))

        near = sorted((x for x in found if x and x.distance < _REACH), key=lambda x: x.distance)
        kept = near[:_MAX_ROOTS]
        if kept:
            self._found[output] = kept
        terms += self._restored_terms(kept)

        if any(map(operator.is_not, inputs, application.inputs)):
            written: Node = application.op(*inputs)
        elif terms:
            written = twin_of(application)
            self._twins.add(written)
        else:
            return None
        return sum(terms, written)

    def _restored_terms(self, dependences: Sequence[_Dependence]) -> list[Node]:
        """`k * u`, for each root whose slope may cancel at this node."""
        terms = []
        for dependence in dependences:
            series = dependence.series() if dependence.may_cancel and dependence.series else None
            if series and series.restored is not None:
                self.constants.add(series.restored)
                terms.append(scale(series.restored, series.square))
        return terms

    def _odd_term(self, application: Application, operands: _Operands) -> Node | None:
        """The slope that `sign(x) * f(abs(x))` has at 0."""
        side, k = odd_extension(application) or (None, 0)
        dependence = operands[k]
        if not side or not dependence or not dependence.series:
            return None
        if not self._roots.is_same(side.root, dependence.root):
            return None
        slope = odd_slope(application, dependence.series().slope)
        return scale(slope, side.offset(slope.dtype))

    def _own(self, application: Application) -> _Dependence | None:
        """On the root that it takes itself."""
        taken = self._roots.taken_by(application)
        if taken is None:
            return None
        root, multiple = taken
        output = application.outputs[0]
        name = row_name(application.op)

        def series() -> _Series:
            is_zero = root.is_zero()
            slope = where(is_zero, like(output, 1) * multiple, 0)
            return _Series(root.square(is_zero, output.dtype), slope, None)

        is_multiple = name not in HALVES or 0 in map(number_of, application.inputs)
        return _Dependence(root, frozenset([name]), _on_demand(series, output), is_multiple)

    def _by_root(self, application: Application) -> list[_Operands]:
        """A root that is written twice is one."""
        picks = isinstance(application.op, PICKING)
        if row_name(application.op) is None and not picks:
            return []
        groups: dict[Root, list[_Dependence | None]] = {}
        for k, flag in enumerate(application.op.diff_wrt()):
            for dependence in self._found.get(application.inputs[k], ()) if flag else ():
                if picks and dependence.side:
                    continue
                equal = (x for x in groups if self._roots.is_same(x, dependence.root))
                root = next(equal, dependence.root)
                groups.setdefault(root, [None] * len(application.inputs))[k] = dependence
        return list(groups.values())


def _distance(present: Sequence[_Dependence]) -> int:
    return 1 + max(x.distance for x in present)


def _sided(present: Sequence[_Dependence], side: Side) -> _Dependence:
    """That of a result whose operands are all on one side."""
    return _Dependence(side.root, frozenset(), None, distance=_distance(present), side=side)


def _on_side(x: Node, dependence: _Dependence | None, side: Side) -> Node:
    """With the same value, and the derivatives that it has on that side of the kink."""
    if dependence is None or dependence.series is None:
        return x
    series = dependence.series()
    x = x + scale(series.slope, side.offset(x.dtype))
    return x if series.lost is None else x + scale(series.lost, series.square)


def _is_rectifier(takers: frozenset[str | None]) -> bool:
    """The kink of `maximum` counts only once it meets another, as in the stable form of softplus.

    Otherwise every network that has `maximum(x, 0)` would pay for these terms.
    """
    return len(takers) == 1 and takers <= HALVES.keys()


def _followed(application: Application, operands: _Operands) -> _Dependence | None:
    """How its result depends on that root. None if it is known to have nothing to carry."""
    name = row_name(application.op)
    picks = isinstance(application.op, PICKING)
    present = [x for x in operands if x is not None]
    root = present[0].root
    takers = frozenset().union(*(x.takers for x in present))
    distance = _distance(present)

    multiples = [x is not None and x.is_multiple for x in operands]
    exponent = number_of(application.inputs[1]) if name == "pow" and multiples[0] else None
    if exponent is not None and exponent > 1 and exponent != 2:
        return None
    if name == "abs":  # Or each turn of `x = x / (1 + abs(x))` would have terms for earlier ones.
        return None
    if (
        any(x.series is None for x in present)
        or (name in _STEEP_AT_ZERO and multiples[0])
        or (name in _QUOTIENTS and multiples[1])
        or (exponent is not None and exponent < 1)
    ):
        return None if picks else _Dependence(root, takers, None, distance=distance)

    if picks:
        root = _picked_root(application, operands, root)
        is_multiple = sum(multiples) == sum(application.op.diff_wrt())
    elif name in ("minimum", "at_most"):
        is_multiple = any(multiples) and any((number_of(x) or 0) > 0 for x in application.inputs)
    else:
        is_multiple = any(multiples) and name in (*_PROPORTIONAL, *_PRODUCTS, *_QUOTIENTS)
    bends = not picks and _bends(name, operands)
    is_curved = bends or any(x.is_curved for x in present)
    combines = len(present) > 1 and not picks and name != "where"
    may_cancel = is_curved and (combines or name in _STATIONARY) and not _is_rectifier(takers)

    def series() -> _Series:
        given = [x.series() if x and x.series else None for x in operands]
        if name in HALVES and any(multiples) and 0 in map(number_of, application.inputs):
            given = [x and _past_tie(x, HALVES[name]) for x in given]
        return _next_series(application, given, bends=bends, may_cancel=may_cancel)

    built = _on_demand(series, application.outputs[0])
    return _Dependence(root, takers, built, is_multiple, is_curved, may_cancel, distance)


def _past_tie(series: _Series, half: float) -> _Series:
    """`maximum(r, 0)` halves it, as at any tie. But `r` leaves 0 one way, and gets all or none."""
    factor = 1 + 2 * half * call("sign", series.slope)
    lost = None if series.lost is None else scale(series.lost, factor)
    return _Series(series.square, scale(series.slope, factor), lost)


def _bends(name: str | None, operands: _Operands) -> bool:
    """Whether the op has a second derivative along those operands."""
    if name in _PRODUCTS:
        return all(operands)
    if name in _QUOTIENTS:
        return operands[1] is not None
    return name not in _STRAIGHT


def _on_demand(build: Callable[[], _Series], output: Node) -> Callable[[], _Series]:
    """Built once. `watch` takes all of it for the inside of the gradient of `output`."""

    @functools.cache
    def series() -> _Series:
        with differentiating(output._origin):
            return build()

    return series


def _next_series(
    application: Application, given: Sequence[_Series | None], *, bends: bool, may_cancel: bool
) -> _Series:
    """That of its result, from those of its operands."""
    slopes = [x.slope if x else None for x in given]
    losses = [x.lost if x else None for x in given]
    older = Older.than_now()
    if isinstance(application.op, PICKING):
        square = _carried(application, [x.square if x else None for x in given])
    else:
        square = astype(next(x.square for x in given if x), application.outputs[0].dtype)
    shares = _shares(application, slopes)
    slope = functools.reduce(operator.add, shares)
    terms = _shares(application, losses)
    if bends:
        nodes = (*application.inputs, *application.outputs)
        seeds = {x: y for x, y in zip(nodes, (*slopes, slope), strict=True) if y is not None}
        seconds = push_forward(applications_of(shares, stop=older), seeds)
        terms += [seconds[share] / 2 for share in shares if share in seconds]
    if not terms:
        return _Series(square, slope, None)

    lost = functools.reduce(operator.add, terms)
    if len(terms) > 1:
        # Those of `tanh(r + eps) / (r + eps)` are as large as `eps**-2`, and leave only noise.
        lost = where(_is_noise(lost, terms), 0, lost)
    if bends:
        # Where there is no series, as for `r**p` at `p = 1.5`, the root is followed no further.
        is_finite = call("isfinite", slope + lost)
        slope = where(is_finite, slope, 0)
        lost = where(is_finite, lost, 0)
        # To `watch`, a second derivative that a first one reads has left its call.
        attribute_to(Origin.here(), [lost], older)
    if not may_cancel:
        return _Series(square, slope, lost)

    if row_name(application.op) in ("sin", "cos"):
        # A multiple of pi is rounded, so the slope is not exactly 0 at a peak.
        shares = [scale(slopes[0], application.inputs[0])]
    cancels = _is_noise(slope, shares)
    return _Series(square, slope, where(cancels, 0, lost), where(cancels, lost, 0))


def _is_noise(total: Node, terms: Sequence[Node]) -> Node:
    """Whether it is 0, as far as the rounding of terms of that size can tell."""
    size = functools.reduce(operator.add, (call("abs", term) for term in terms))
    is_short = concrete_dtype(size) in {dtypes.F16, dtypes.BF16}
    roundings = _ROUNDINGS_IN_16_BITS if is_short else _ROUNDINGS
    return call("equal", size + call("abs", total) / roundings, size)


def _shares(application: Application, changes: Sequence[Node | None]) -> list[Node]:
    """What each of them adds to the change of the result."""
    given = [k for k, change in enumerate(changes) if change is not None]
    if given and isinstance(application.op, PICKING):
        return [_carried(application, changes)]
    return [
        _carried(application, [x if k == alone else None for k, x in enumerate(changes)])
        for alone in given
    ]


def _carried(application: Application, changes: Sequence[Node | None]) -> Node:
    """How the result changes, to the first order. None stands for zeros."""
    if not isinstance(application.op, PICKING):
        pushed = application.op._push_forward(application, changes)
        (change,) = transposed(application, changes) if pushed is NotImplemented else pushed
        return like(application.outputs[0]) if change is None else change
    inputs = list(application.inputs)
    dtype = next(change.dtype for change in changes if change is not None)
    for k, flag in enumerate(application.op.diff_wrt()):
        change = changes[k]
        if flag:
            zeros = splat(inputs[k].type.shape, dtype)
            inputs[k] = zeros if change is None else stretch_like(change, zeros)
    picked: Node = application.op(*inputs)
    return picked


def _picked_root(application: Application, operands: _Operands, root: Root) -> Root:
    if isinstance(application.op, Cast):  # It moves nothing, and could drop an imaginary part.
        return root

    def part(k: int) -> Node:
        return _carried(application, [root.parts[k] if x else None for x in operands])

    return Root(tuple(map(part, range(len(root.parts)))), root.are_squared)
