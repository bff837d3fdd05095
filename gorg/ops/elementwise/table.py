"""Elementwise ops: one class, and a table with a row for each scalar function.

A row gives an op its type, NumPy oracle, lowering, both derivatives, `vmap` rule and saved name.
One line in functions.py makes it public.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph.node import Application, Node, as_node, like, refuse
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, apply, select
from gorg.ir.maths import arithmetic, error_function, gamma, powers
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.elementwise import oracles
from gorg.ops.elementwise.casting import (
    as_bool,
    astype,
    is_exact,
    is_float,
    promote,
    result_dtype,
    suggest,
    weak_type,
)
from gorg.ops.shapes.broadcasting import stretch_like, sum_to
from gorg.types import dtypes
from gorg.types.dtypes import ANY, BITS, BOOL, COMPLEX, FLOAT, INEXACT, INTEGRAL, NUM, NUMBER, DType
from gorg.types.promotion import Rule, Weak
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.syntax import parse_scheme
from gorg.types.variables import members


@attrs.frozen
class Scalar:
    """A row of the table."""

    allowed: frozenset[DType]
    dtypes: str
    """The dtype of each operand, then of the result. `a` and `b` are each any of `allowed`, `r` is
    that of the parts of `a`, and `?` is bool."""
    numpy: Callable[..., Any]
    lower: Callable[..., Expr] | str
    """A primitive's name, or a function of expressions."""
    partials: tuple[Callable[..., Node | None] | None, ...] = ()
    """For each operand, `(g, result, *operands)` to g times that partial derivative."""
    rule: Rule | None = None
    """What gives `a` from the operands. By default, that follows from `allowed`."""
    is_arithmetic: bool = False
    """Whether an operand is taken for a number, and not a bool, if nothing decides its dtype."""
    is_holomorphic: bool = True
    """If not, a complex tangent is not just multiplied, and `partials` must be transposed."""
    of_real: Callable[..., Node] | None = None
    """What stands for it where the operands are known to be real."""


@functools.cache
def _scheme(allowed: frozenset[DType], letters: str) -> Scheme:
    names = ["bool" if letter == "?" else letter for letter in letters]
    is_unary = len(names) == 2
    rows = [f"[..{row}]" for row in ("ss" if is_unary else "stuv"[: len(names)])]
    text = " -> ".join(name + row for name, row in zip(names, rows, strict=True))
    if not is_unary:
        text += f" where {rows[-1]} = broadcast({', '.join(rows[:-1])})"
    elif "r" in letters:
        text += " where r = real(a)"
    return parse_scheme(
        text if allowed == ANY else f"forall a: {dtypes.class_name(allowed)}. {text}"
    )


def _names() -> set[str]:
    return {*TABLE, *(f"polygamma{order + 1}" for order in range(gamma.MAX_POLYGAMMA))}


@saved.op("Elementwise", name=saved.OneOf(_names))
@attrs.frozen
class Elementwise(Primitive):
    name: str

    is_speculatable = True

    def __str__(self) -> str:
        return self.name

    @property
    def _is_alias(self) -> bool:
        return self.name == "identity"

    def type(self) -> Scheme:
        return _scheme(TABLE[self.name].allowed, TABLE[self.name].dtypes)

    def diff_wrt(self) -> Sequence[bool]:
        partials = TABLE[self.name].partials or (None,) * self.arity
        return [partial is not None for partial in partials]

    def do(self, *inputs: np.ndarray) -> Any:
        return TABLE[self.name].numpy(*inputs)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        pairs = zip(TABLE[self.name].partials, inputs, strict=True)
        terms = [(partial and partial(grad, output, *inputs), x) for partial, x in pairs]
        return [None if term is None else sum_to(term, x) for term, x in terms]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        (output,) = application.outputs
        row = TABLE[self.name]
        if not row.is_holomorphic and not is_real(application.inputs[0]):
            return NotImplemented  # type: ignore[no-any-return]
        pairs = zip(row.partials, tangents, strict=True)
        found = (f(t, output, *application.inputs) for f, t in pairs if f and t is not None)
        terms = [term for term in found if term is not None]
        return [stretch_like(functools.reduce(operator.add, terms), output) if terms else None]

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        rule = TABLE[self.name].lower
        scalar = functools.partial(apply, rule) if isinstance(rule, str) else rule
        return builder.map(shape, lambda i: scalar(*(x.at(i) for x in inputs)))

    def upper_bound(self, inputs: Sequence[Node], bounds: Sequence[Size | None]) -> Size | None:
        if self.name == "add" and bounds[0] is not None and bounds[1] is not None:
            return bounds[0] + bounds[1]
        if self.name == "minimum" and bounds[0] is not None:
            return bounds[1]
        return None


def call(name: str, *operands: Any) -> Node:
    """Apply a row of the table, after the casts that NumPy's ufunc would make."""
    row = TABLE[name]
    conditions = row.dtypes[:-1].count("?")
    rest = operands[conditions:]
    if row.dtypes == "ab?":
        return Elementwise(name)(*_compared(*rest))
    rule = row.rule or (Rule.INEXACT if row.allowed <= INEXACT else Rule.PROMOTE)
    promoted = promote(rest, rule) if rest else []
    if row.of_real and is_real(promoted[0]):
        return row.of_real(*promoted)
    if row.is_arithmetic:
        suggest(promoted[0].dtype, NUM)
    return Elementwise(name)(*map(as_bool, operands[:conditions]), *promoted)


def is_real(x: Node) -> bool:
    """Whether it is already known not to be complex."""
    return COMPLEX.isdisjoint(members(x.dtype))


def _compared(*operands: Any) -> list[Node]:
    """Integers are compared exactly, so they keep their dtypes where no common one holds both."""
    given = [x if weak_type(x) else as_node(x) for x in operands]
    arrays = [x for x in given if not weak_type(x)]
    if len(arrays) == 2:
        common = result_dtype(Rule.PROMOTE, (x.dtype for x in arrays))
        may_round = dtypes.F64 in members(common) and not any(is_float(x.dtype) for x in arrays)
        return arrays if may_round else promote(arrays)
    if not all(map(is_exact, arrays)) or {*map(weak_type, given)} - {Weak.INT, None}:
        return promote(given)
    if arrays and all(type(x) is int and _fits(x, arrays[0]) for x in given if weak_type(x)):
        return promote(given)
    # An int of over 64 bits is beyond every integer, as an infinity is.
    is_huge = [type(x) is int and not -(2**63) <= x < 2**64 for x in given]
    return [
        as_node((math.inf if x > 0 else -math.inf) if y else x)
        for x, y in zip(given, is_huge, strict=True)
    ]


def _fits(value: int, array: Node) -> bool:
    limits = map(dtypes.limits, members(array.dtype))
    return all(least <= value <= greatest for least, greatest in limits)


def scale(g: Any, factor: Any) -> Node:
    """`g * factor`, except that where either is 0 the result is 0, even beside NaN or infinity.

    Derivatives multiply with this. So the branch that a `where` did not take adds exactly 0, and
    so does the infinite slope of `sqrt(t * x)` where `t` is 0.
    """
    return call("scale", g, factor)


def where(condition: Any, x1: Any, x2: Any) -> Node:
    """`bool[..s] -> a[..t] -> a[..u] -> a[..v]`: `x1` where the condition holds, else `x2`.

    >>> gorg.evaluate(gorg.where([True, False], 1.0, [5.0, 6.0]))
    array([1., 6.])
    """
    return call("where", condition, x1, x2)


def clip(x: Any, min: Any = None, max: Any = None) -> Node:
    """`forall a: Num. a[..s] -> a[..s]`: `x` limited to the range from `min` to `max`.

    The limits may be arrays, which broadcast. At a limit, the gradient goes to `x`.

    >>> gorg.evaluate(gorg.clip([-2.0, 0.5, 2.0], 0, 1))
    array([0. , 0.5, 1. ])
    """
    result = as_node(x)
    if members(result.dtype) <= INTEGRAL:  # As in NumPy, an int that nothing can pass is no limit.
        ends = [end for dtype in members(result.dtype) for end in dtypes.limits(dtype)]
        min = None if type(min) is int and all(min <= end for end in ends) else min
        max = None if type(max) is int and all(max >= end for end in ends) else max
    limits = {name: y for name, y in (("at_least", min), ("at_most", max)) if y is not None}
    result, *promoted = promote([result, *limits.values()])
    for name, limit in zip(limits, promoted, strict=True):
        result = call(name, result, limit)
    return result


def _share(g: Node, loses: Node, ties: Node) -> Node:
    """The gradient of `maximum` and `minimum`, which a tie splits evenly. NaN does not lose."""
    return where(loses, 0, where(ties, g / 2, g))


def _limit(numpy: Callable[..., Any], primitive: str, partials: tuple[Any, ...]) -> Scalar:
    """A tie keeps `x`, with the sign of its zero, as in `np.clip(x, 0, 1)`."""

    def lower(x: Expr, y: Expr) -> Expr:
        return apply(primitive, x, y) if x.dtype in COMPLEX else apply(primitive, y, x)

    return _arithmetic(ANY, "aaa", lambda x, y: np.where(x == y, x, numpy(x, y)), lower, partials)


def _rounding(numpy: Callable[..., Any], primitive: str) -> Scalar:
    def whole(x: np.ndarray) -> Any:
        return numpy(x) if x.dtype in INEXACT else x

    return _arithmetic(NUM | {BOOL}, "aa", whole, functools.partial(arithmetic.rounded, primitive))


def _maths(numpy: Callable[..., Any], lower: Any, derivative: Callable[..., Node]) -> Scalar:
    return Scalar(INEXACT, "aa", numpy, lower, (lambda g, z, x: scale(g, derivative(z, x)),))


def _real(numpy: Callable[..., Any], lower: Any, derivative: Callable[..., Node]) -> Scalar:
    return attrs.evolve(_maths(numpy, lower, derivative), allowed=FLOAT)


def _over(numpy: Callable[..., Any], lower: Any, divisor: Callable[[Node], Node]) -> Scalar:
    """A function whose derivative is the reciprocal of `divisor(x)`."""
    return Scalar(INEXACT, "aa", numpy, lower, (lambda g, z, x: call("unscale", g, divisor(x)),))


def _imaginary(part: Node, x: Node) -> Node:
    """i times the real `part`, in the dtype of `x`. In a real one, that is 0."""
    return call("complex", 0, astype(part, x.dtype))


def _sign_gradient(g: Node, z: Node, x: Node) -> Node | None:
    """Only turning a complex number changes its sign."""
    return None if is_real(x) else call("unscale", _imaginary(call("imag", scale(g, z)), x), x)


def _log(x: Node) -> Node:
    """Of `x` as it was rounded, which is what the function saw: the plus prevents a rewrite."""
    return call("log", +x)


def _one_less_square(x: Node) -> Node:
    return (1 - x) * (1 + x)


def _direction(x: Node, length: Node) -> Node:
    """`x / length` for a component of a vector: 0 at the origin, and the limit at infinity."""
    return where(call("isinf", x), call("sign", x), call("unscale", x, length))


def _turn(x: Node, y: Node) -> Node:
    """`x / (x**2 + y**2)`, without overflow."""
    length = call("hypot", x, y)
    return call("unscale", _direction(x, length), length)


def _weight(x: Node, y: Node) -> Node:
    """`exp(x) / (exp(x) + exp(y))`. Equal infinities share evenly, as other equals do."""
    return call("sigmoid", where(call("isinf", x) & (x == y), 0, x - y))


@functools.cache
def _polygamma(order: int) -> Scalar:
    if order > gamma.MAX_POLYGAMMA:
        refuse(
            f"lgamma can be differentiated {order} times and digamma {order - 1} times, no more",
            BadValueError,
        )
    lower = functools.partial(gamma.polygamma, order) if order else gamma.digamma
    return _real(oracles.polygamma(order), lower, lambda z, x: call(f"polygamma{order + 1}", x))


class _Table(dict[str, Scalar]):
    """Derivatives of digamma beyond those that are listed are made when they are asked for."""

    def __missing__(self, name: str) -> Scalar:
        if not name.startswith("polygamma"):
            raise KeyError(name)
        return _polygamma(int(name.removeprefix("polygamma")))


_arithmetic = functools.partial(Scalar, is_arithmetic=True)


def _comparison(numpy: Callable[..., Any], compare: Callable[[Expr, Expr], Expr]) -> Scalar:
    return Scalar(ANY, "ab?", numpy, functools.partial(arithmetic.compared, compare))


_PRODUCT = (lambda g, z, x, y: scale(g, y), lambda g, z, x, y: scale(g, x))
_SCALE = Scalar(
    NUMBER, "aaa", lambda x, y: np.where((x == 0) | (y == 0), 0, x * y), "scale", _PRODUCT
)
_ERF_SLOPE = 2 / math.sqrt(math.pi)

# fmt: off
TABLE: dict[str, Scalar] = _Table({
    "add": _arithmetic(ANY, "aaa", np.add, lambda x, y: x | y if x.dtype == BOOL else x + y, (
        lambda g, *_: g,
        lambda g, *_: g)),
    "subtract": Scalar(NUMBER, "aaa", np.subtract, "sub", (lambda g, *_: g, lambda g, *_: -g)),
    "multiply": _arithmetic(
        ANY, "aaa", np.multiply, lambda x, y: x & y if x.dtype == BOOL else x * y, _PRODUCT),
    "scale": _SCALE,
    "scale_either": _SCALE,  # Saved graphs have it by this name too.
    "divide": Scalar(INEXACT, "aaa", np.divide, "div", (
        lambda g, z, x, y: call("unscale", g, y),
        lambda g, z, x, y: -scale(g, z / y)), Rule.QUOTIENT),
    "unscale": Scalar(INEXACT, "aaa", oracles.unscale, arithmetic.unscale, (
        lambda g, z, x, y: call("unscale", g, y),
        lambda g, z, x, y: -scale(g, call("unscale", z, y)))),
    "floor_divide": Scalar(
        NUM, "aaa", np.floor_divide, lambda x, y: arithmetic.divmod_(x, y)[0], rule=Rule.NUMBER),
    "remainder": Scalar(NUM, "aaa", np.remainder, lambda x, y: arithmetic.divmod_(x, y)[1], (
        lambda g, *_: g,
        lambda g, z, x, y: -scale(g, x // y)), Rule.NUMBER),
    "pow": Scalar(NUMBER, "aaa", oracles.power, arithmetic.power, (
        lambda g, z, x, y: scale(g, scale(y, x ** (y - 1))),
        lambda g, z, x, y: scale(g, scale(where((x == 0) & (y >= 0), 0, z), _log(x)))),
        Rule.NUMBER),
    "maximum": Scalar(ANY, "aaa", np.maximum, "max", (
        lambda g, z, x, y: _share(g, x < y, x == y),
        lambda g, z, x, y: _share(g, y < x, x == y))),
    "minimum": Scalar(ANY, "aaa", np.minimum, "min", (
        lambda g, z, x, y: _share(g, x > y, x == y),
        lambda g, z, x, y: _share(g, y > x, x == y))),
    "at_least": _limit(np.maximum, "max", (
        lambda g, z, x, y: where(x >= y, g, 0),
        lambda g, z, x, y: where(x < y, g, 0))),
    "at_most": _limit(np.minimum, "min", (
        lambda g, z, x, y: where(x <= y, g, 0),
        lambda g, z, x, y: where(x > y, g, 0))),
    "where": Scalar(ANY, "?aaa", np.where, select, (
        None,
        lambda g, z, c, x, y: where(c, g, 0),
        lambda g, z, c, x, y: where(c, 0, g))),

    "positive": Scalar(NUMBER, "aa", np.positive, lambda x: x, (lambda g, *_: g,)),
    "negative": Scalar(NUMBER, "aa", np.negative, "neg", (lambda g, *_: -g,)),
    "abs": _arithmetic(ANY, "ar", np.abs, arithmetic.absolute, (
        lambda g, z, x: scale(astype(g, x.dtype), call("conj", call("sign", x))),),
        is_holomorphic=False),
    "sign": Scalar(NUMBER, "aa", oracles.sign, arithmetic.sign, (_sign_gradient,),
                   is_holomorphic=False),
    "imag": Scalar(ANY, "ar", np.imag, lambda x: x.imag, (lambda g, z, x: _imaginary(-g, x),),
                   is_holomorphic=False, of_real=like),
    "conj": Scalar(ANY, "aa", np.ndarray.conj, Expr.conj, (lambda g, *_: call("conj", g),),
                   of_real=lambda x: x),
    # The real parts of its operands, as the parts of one number. One dtype serves all three, so
    # that it can be used where that may yet be real, and then has no room for the second.
    "complex": Scalar(INEXACT, "aaa", oracles.from_parts, arithmetic.from_parts, (
        lambda g, *_: call("complex", g, 0),
        lambda g, *_: astype(-call("imag", g), g.dtype)),
        is_holomorphic=False),
    "copysign": Scalar(FLOAT, "aaa", np.copysign, "copysign", (
        lambda g, z, x, y: scale(g, call("sign", x) * call("sign", z)),
        None)),
    "nextafter": Scalar(FLOAT, "aaa", np.nextafter, arithmetic.next_after, (
        lambda g, *_: g,
        None)),
    "square": Scalar(
        NUMBER, "aa", np.square, lambda x: x * x, (lambda g, z, x: scale(g, 2 * x),), Rule.NUMBER),
    # The derivative looks at the result, so that a layer need not keep what went into relu.
    "relu": Scalar(NUM, "aa", lambda x: np.where(x <= 0, 0, x), lambda x: select(x <= 0, 0, x), (
        lambda g, z, x: where(z <= 0, 0, g),)),
    "floor": _rounding(np.floor, "floor"),
    "ceil": _rounding(np.ceil, "ceil"),
    "trunc": _rounding(np.trunc, "trunc"),
    "round": attrs.evolve(_rounding(np.rint, "round"), allowed=NUMBER),
    "identity": Scalar(ANY, "aa", lambda x: x, lambda x: x, (lambda g, *_: g,)),
    "stop_gradient": Scalar(ANY, "aa", lambda x: x, lambda x: x),

    "reciprocal": Scalar(NUMBER, "aa", oracles.reciprocal, arithmetic.reciprocal, (
        lambda g, z, x: scale(g, -(z * z)),), Rule.NUMBER),
    # The same bits as `0.5 / z`, with a division that `1 / sqrt(x)` has already done.
    "sqrt": _maths(np.sqrt, "sqrt", lambda z, x: 0.5 * call("reciprocal", z)),
    "rsqrt": _real(lambda x: 1 / np.sqrt(x), lambda x: 1 / apply("sqrt", x),
                   lambda z, x: -0.5 * z / x),
    "cbrt": _real(oracles.cbrt, powers.cbrt, lambda z, x: 1 / (3 * z * z)),
    "exp": _maths(np.exp, "exp", lambda z, x: z),
    "expm1": _maths(oracles.expm1, "expm1", lambda z, x: call("exp", x)),
    "log": _over(np.log, "log", lambda x: x),
    "log1p": _over(oracles.log1p, "log1p", lambda x: 1 + x),
    "log2": _over(np.log2, "log2", lambda x: x * math.log(2)),
    "log10": _maths(oracles.log10, "log10", lambda z, x: math.log10(math.e) / x),
    "logaddexp": Scalar(FLOAT, "aaa", oracles.logaddexp, arithmetic.logaddexp, (
        lambda g, z, x, y: scale(g, _weight(x, y)),
        lambda g, z, x, y: scale(g, _weight(y, x)))),
    "xlogy": Scalar(FLOAT, "aaa", oracles.xlogy, arithmetic.xlogy, (
        lambda g, z, x, y: scale(g, where((x == 0) & (y <= 0), 0, _log(y))),
        lambda g, z, x, y: scale(g, call("unscale", x, y)))),
    "softplus": _real(oracles.softplus, arithmetic.softplus, lambda z, x: call("sigmoid", x)),
    # The plus keeps `1 - z` from being rewritten as another sigmoid, which would need `x` kept.
    "sigmoid": _real(oracles.sigmoid, arithmetic.sigmoid, lambda z, x: z * (1 - +z)),

    "sin": _maths(np.sin, "sin", lambda z, x: call("cos", x)),
    "cos": _maths(np.cos, "cos", lambda z, x: -call("sin", x)),
    "tan": _maths(np.tan, "tan", lambda z, x: 1 + z * z),
    "asin": _over(np.arcsin, "asin", lambda x: call("cos_asin", x)),
    "acos": _over(np.arccos, "acos", lambda x: -call("cos_asin", x)),
    "atan": _over(np.arctan, "atan", lambda x: 1 + x * x),
    "atan2": Scalar(FLOAT, "aaa", np.arctan2, "atan2", (
        lambda g, z, y, x: scale(g, _turn(x, y)),
        lambda g, z, y, x: -scale(g, _turn(y, x)))),
    "hypot": Scalar(FLOAT, "aaa", np.hypot, "hypot", (
        lambda g, z, x, y: scale(g, _direction(x, z)),
        lambda g, z, x, y: scale(g, _direction(y, z)))),
    # These are gorg's own on every backend, as PoCL's are NaN just before they overflow.
    "sinh": _maths(np.sinh, arithmetic.sinh, lambda z, x: call("cosh", x)),
    "cosh": _maths(np.cosh, arithmetic.cosh, lambda z, x: call("sinh", x)),
    "tanh": _maths(np.tanh, "tanh", lambda z, x: _one_less_square(z)),
    "asinh": _over(np.arcsinh, "asinh", lambda x: call("cosh_asinh", x)),
    # Subtracting keeps an imaginary part of -0.0, which says which side of the cut `x` is on.
    "acosh": _over(np.arccosh, "acosh", lambda x: call("sqrt", x - 1) * call("sqrt", x - -1)),
    "atanh": _over(np.arctanh, "atanh", _one_less_square),
    # The roots of 1 - x**2 and 1 + x**2, with the cuts of the functions that they are named after.
    "cos_asin": _maths(oracles.cos_asin, arithmetic.cos_asin, lambda z, x: -call("unscale", x, z)),
    "cosh_asinh": _maths(oracles.cosh_asinh, arithmetic.cosh_asinh,
                         lambda z, x: call("unscale", x, z)),

    "erf": _real(oracles.erf, "erf", lambda z, x: _ERF_SLOPE * call("exp", -(x * x))),
    "erfc": _real(oracles.erfc, "erfc", lambda z, x: -_ERF_SLOPE * call("exp", -(x * x))),
    "erfinv": _real(oracles.erfinv, error_function.erfinv,
                    lambda z, x: call("exp", z * z) * (1 / _ERF_SLOPE)),
    "ndtri": _real(oracles.ndtri, error_function.ndtri,
                   lambda z, x: call("exp", z * z / 2) * math.sqrt(2 * math.pi)),
    "lgamma": _real(oracles.lgamma, "lgamma", lambda z, x: call("digamma", x)),
    "digamma": _polygamma(0),
    "polygamma1": _polygamma(1),
    "polygamma2": _polygamma(2),

    "equal": _comparison(np.equal, Expr.equals),
    "not_equal": _comparison(np.not_equal, lambda x, y: ~x.equals(y)),
    "less": _comparison(np.less, operator.lt),
    "less_equal": _comparison(np.less_equal, operator.le),
    "greater": _comparison(np.greater, operator.gt),
    "greater_equal": _comparison(np.greater_equal, operator.ge),
    "signbit": _arithmetic(NUM | {BOOL}, "a?", np.signbit, arithmetic.sign_bit),
    "isnan": Scalar(ANY, "a?", np.isnan, Expr.is_nan),
    "isinf": Scalar(ANY, "a?", np.isinf, arithmetic.is_infinite),
    "isfinite": Scalar(ANY, "a?", np.isfinite, arithmetic.is_finite),

    "logical_and": Scalar(ANY, "???", np.logical_and, "and"),
    "logical_or": Scalar(ANY, "???", np.logical_or, "or"),
    "logical_xor": Scalar(ANY, "???", np.logical_xor, "xor"),
    "logical_not": Scalar(ANY, "??", np.logical_not, "not"),
    "bitwise_and": Scalar(BITS, "aaa", np.bitwise_and, "and"),
    "bitwise_or": Scalar(BITS, "aaa", np.bitwise_or, "or"),
    "bitwise_xor": Scalar(BITS, "aaa", np.bitwise_xor, "xor"),
    "bitwise_invert": Scalar(BITS, "aa", np.invert, "not"),
    "bitwise_left_shift": Scalar(INTEGRAL, "aaa", np.left_shift, arithmetic.shift_left,
                                 rule=Rule.NUMBER),
    "bitwise_right_shift": Scalar(INTEGRAL, "aaa", np.right_shift, arithmetic.shift_right,
                                  rule=Rule.NUMBER),
})
# fmt: on
