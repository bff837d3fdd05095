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
from gorg.graph.node import Application, Node, as_node, refuse
from gorg.ir.builder import Builder
from gorg.ir.expr import Const, Expr, apply, const, select
from gorg.ir.maths import arithmetic, error_function, exponentials, gamma
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.elementwise import oracles
from gorg.ops.elementwise.casting import (
    as_bool,
    is_exact,
    is_float,
    promote,
    result_dtype,
    suggest,
    weak_type,
)
from gorg.ops.shapes.broadcasting import stretch_like, sum_to
from gorg.types import dtypes
from gorg.types.dtypes import ANY, BITS, BOOL, FLOAT, INEXACT, INTEGRAL, NUM, NUMBER, DType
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
    partials: tuple[Callable[..., Node] | None, ...] = ()
    """For each operand, `(g, result, *operands)` to g times that partial derivative."""
    rule: Rule | None = None
    """What gives `a` from the operands. By default, that follows from `allowed`."""
    is_arithmetic: bool = False
    """Whether an operand is taken for a number, and not a bool, if nothing decides its dtype."""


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
        return [partial and sum_to(partial(grad, output, *inputs), x) for partial, x in pairs]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        (output,) = application.outputs
        pairs = zip(TABLE[self.name].partials, tangents, strict=True)
        terms = (f(t, output, *application.inputs) for f, t in pairs if f and t is not None)
        return [stretch_like(functools.reduce(operator.add, terms), output)]

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        rule = TABLE[self.name].lower
        scalar = functools.partial(apply, rule) if isinstance(rule, str) else rule
        return builder.map(shape, lambda i: scalar(*(x.at(i) for x in inputs)))

    def upper_bound(self, inputs: Sequence[Node], bounds: Sequence[Size | None]) -> Size | None:
        if self.name == "add" and bounds[0] is not None and bounds[1] is not None:
            return bounds[0] + bounds[1]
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
    if row.is_arithmetic:
        suggest(promoted[0].dtype, NUM)
    return Elementwise(name)(*map(as_bool, operands[:conditions]), *promoted)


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


def _power(x: np.ndarray, y: np.ndarray) -> Any:
    if x.dtype in FLOAT:
        # `np.power` takes a lone 0.5 for a square root, which differs at -0.0 and -inf.
        return np.float_power(x, y).astype(x.dtype)
    unit = np.abs(x) == 1
    return np.where((y < 0) & ~unit, 0, np.power(x, np.where(y < 0, y & 1, y))).astype(x.dtype)


def _unscale(g: Expr, x: Expr) -> Expr:
    """`scale(g, 1 / x)`, rounded once."""
    if any(isinstance(y, Const) and 0 < abs(y.value) < math.inf for y in (g, x)):
        return g / x
    return select(g.equals(0) | _is_infinite(x), 0, g / x)


def _reciprocal(x: Expr) -> Expr:
    return 1 / x if x.dtype in INEXACT else select(arithmetic.absolute(x).equals(1), x, 0)


def _rounding(numpy: Callable[..., Any], primitive: str) -> Scalar:
    def whole(x: np.ndarray) -> Any:
        return numpy(x) if x.dtype in FLOAT else x

    return _arithmetic(NUM | {BOOL}, "aa", whole, functools.partial(arithmetic.rounded, primitive))


def _maths(numpy: Callable[..., Any], lower: Any, derivative: Callable[..., Node]) -> Scalar:
    return Scalar(FLOAT, "aa", numpy, lower, (lambda g, z, x: scale(g, derivative(z, x)),))


def _over(numpy: Callable[..., Any], lower: Any, divisor: Callable[[Node], Node]) -> Scalar:
    """A function whose derivative is the reciprocal of `divisor(x)`."""
    return Scalar(FLOAT, "aa", numpy, lower, (lambda g, z, x: call("unscale", g, divisor(x)),))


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
    return _maths(oracles.polygamma(order), lower, lambda z, x: call(f"polygamma{order + 1}", x))


class _Table(dict[str, Scalar]):
    """Derivatives of digamma beyond those that are listed are made when they are asked for."""

    def __missing__(self, name: str) -> Scalar:
        if not name.startswith("polygamma"):
            raise KeyError(name)
        return _polygamma(int(name.removeprefix("polygamma")))


def _is_infinite(x: Expr) -> Expr:
    return apply("abs", x).equals(math.inf) if x.dtype in FLOAT else x.is_nan()


def _arithmetic(*fields: Any, rule: Rule | None = None) -> Scalar:
    return attrs.evolve(Scalar(*fields), rule=rule, is_arithmetic=True)


def _comparison(numpy: Callable[..., Any], compare: Callable[[Expr, Expr], Expr]) -> Scalar:
    def lower(x: Expr, y: Expr) -> Expr:
        common = Rule.PROMOTE([x.dtype, y.dtype])
        if common in BITS or not {x.dtype, y.dtype} <= BITS:
            return compare(x.cast(common), y.cast(common))
        # u64 beside a signed integer. If that is negative, it is the lesser.
        is_negative = (y if x.dtype == dtypes.U64 else x) < 0
        signs = [const(z.dtype == dtypes.U64, dtypes.U8) for z in (x, y)]
        return select(is_negative, compare(*signs), compare(x.cast(dtypes.U64), y.cast(dtypes.U64)))

    return Scalar(ANY, "ab?", numpy, lower)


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
    "unscale": Scalar(
        INEXACT, "aaa", lambda g, x: np.where((g == 0) | np.isinf(x), 0, g / x), _unscale, (
            lambda g, z, x, y: call("unscale", g, y),
            lambda g, z, x, y: -scale(g, call("unscale", z, y)))),
    "floor_divide": Scalar(
        NUM, "aaa", np.floor_divide, lambda x, y: arithmetic.divmod_(x, y)[0], rule=Rule.NUMBER),
    "remainder": Scalar(NUM, "aaa", np.remainder, lambda x, y: arithmetic.divmod_(x, y)[1], (
        lambda g, *_: g,
        lambda g, z, x, y: -scale(g, x // y)), Rule.NUMBER),
    "pow": Scalar(NUMBER, "aaa", _power, arithmetic.power, (
        lambda g, z, x, y: scale(g, scale(y, x ** (y - 1))),
        lambda g, z, x, y: scale(g, scale(where((x == 0) & (y >= 0), 0, z), _log(x)))),
        Rule.NUMBER),
    "maximum": Scalar(ANY, "aaa", np.maximum, "max", (
        lambda g, z, x, y: _share(g, x < y, x == y),
        lambda g, z, x, y: _share(g, y < x, x == y))),
    "minimum": Scalar(ANY, "aaa", np.minimum, "min", (
        lambda g, z, x, y: _share(g, x > y, x == y),
        lambda g, z, x, y: _share(g, y > x, x == y))),
    "at_least": _arithmetic(ANY, "aaa", np.maximum, "max", (
        lambda g, z, x, y: where(x >= y, g, 0),
        lambda g, z, x, y: where(x < y, g, 0))),
    "at_most": _arithmetic(ANY, "aaa", np.minimum, "min", (
        lambda g, z, x, y: where(x <= y, g, 0),
        lambda g, z, x, y: where(x > y, g, 0))),
    "where": Scalar(ANY, "?aaa", np.where, select, (
        None,
        lambda g, z, c, x, y: where(c, g, 0),
        lambda g, z, c, x, y: where(c, 0, g))),

    "positive": Scalar(NUMBER, "aa", np.positive, lambda x: x, (lambda g, *_: g,)),
    "negative": Scalar(NUMBER, "aa", np.negative, "neg", (lambda g, *_: -g,)),
    "abs": _arithmetic(ANY, "ar", np.abs, arithmetic.absolute, (
        lambda g, z, x: scale(g, call("sign", x)),)),
    "sign": Scalar(NUMBER, "aa", np.sign, arithmetic.sign),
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
    "round": _rounding(np.rint, "round"),
    "identity": Scalar(ANY, "aa", lambda x: x, lambda x: x, (lambda g, *_: g,)),
    "stop_gradient": Scalar(ANY, "aa", lambda x: x, lambda x: x),

    "reciprocal": Scalar(
        NUMBER, "aa", lambda x: np.where(x == 0, 0, np.reciprocal(x)) if x.dtype in BITS else 1 / x,
        _reciprocal, (lambda g, z, x: scale(g, -(z * z)),), Rule.NUMBER),
    # The same bits as `0.5 / z`, with a division that `1 / sqrt(x)` has already done.
    "sqrt": _maths(np.sqrt, "sqrt", lambda z, x: 0.5 * call("reciprocal", z)),
    "rsqrt": _maths(lambda x: 1 / np.sqrt(x), lambda x: 1 / apply("sqrt", x),
                    lambda z, x: -0.5 * z / x),
    "exp": _maths(np.exp, "exp", lambda z, x: z),
    "expm1": _maths(np.expm1, "expm1", lambda z, x: call("exp", x)),
    "log": _over(np.log, "log", lambda x: x),
    "log1p": _over(np.log1p, "log1p", lambda x: 1 + x),
    "log2": _over(np.log2, "log2", lambda x: x * math.log(2)),
    "log10": _maths(oracles.log10, "log10", lambda z, x: math.log10(math.e) / x),
    "logaddexp": Scalar(FLOAT, "aaa", oracles.logaddexp, arithmetic.logaddexp, (
        lambda g, z, x, y: scale(g, _weight(x, y)),
        lambda g, z, x, y: scale(g, _weight(y, x)))),
    "xlogy": Scalar(FLOAT, "aaa", oracles.xlogy, arithmetic.xlogy, (
        lambda g, z, x, y: scale(g, where((x == 0) & (y <= 0), 0, _log(y))),
        lambda g, z, x, y: scale(g, call("unscale", x, y)))),
    "softplus": _maths(oracles.softplus, arithmetic.softplus, lambda z, x: call("sigmoid", x)),
    # The plus keeps `1 - z` from being rewritten as another sigmoid, which would need `x` kept.
    "sigmoid": _maths(oracles.sigmoid, arithmetic.sigmoid, lambda z, x: z * (1 - +z)),

    "sin": _maths(np.sin, "sin", lambda z, x: call("cos", x)),
    "cos": _maths(np.cos, "cos", lambda z, x: -call("sin", x)),
    "tan": _maths(np.tan, "tan", lambda z, x: 1 + z * z),
    "asin": _over(np.arcsin, "asin", lambda x: call("sqrt", _one_less_square(x))),
    "acos": _over(np.arccos, "acos", lambda x: -call("sqrt", _one_less_square(x))),
    "atan": _over(np.arctan, "atan", lambda x: 1 + x * x),
    "atan2": Scalar(FLOAT, "aaa", np.arctan2, "atan2", (
        lambda g, z, y, x: scale(g, _turn(x, y)),
        lambda g, z, y, x: -scale(g, _turn(y, x)))),
    "hypot": Scalar(FLOAT, "aaa", np.hypot, "hypot", (
        lambda g, z, x, y: scale(g, _direction(x, z)),
        lambda g, z, x, y: scale(g, _direction(y, z)))),
    # These are gorg's own on every backend, as PoCL's are NaN just before they overflow.
    "sinh": _maths(np.sinh, exponentials.sinh, lambda z, x: call("cosh", x)),
    "cosh": _maths(np.cosh, exponentials.cosh, lambda z, x: call("sinh", x)),
    "tanh": _maths(np.tanh, "tanh", lambda z, x: _one_less_square(z)),
    "asinh": _over(np.arcsinh, "asinh", lambda x: call("hypot", x, 1)),
    "acosh": _over(np.arccosh, "acosh", lambda x: call("sqrt", x - 1) * call("sqrt", x + 1)),
    "atanh": _over(np.arctanh, "atanh", _one_less_square),

    "erf": _maths(oracles.erf, "erf", lambda z, x: _ERF_SLOPE * call("exp", -(x * x))),
    "erfc": _maths(oracles.erfc, "erfc", lambda z, x: -_ERF_SLOPE * call("exp", -(x * x))),
    "erfinv": _maths(oracles.erfinv, error_function.erfinv,
                     lambda z, x: call("exp", z * z) * (1 / _ERF_SLOPE)),
    "lgamma": _maths(oracles.lgamma, "lgamma", lambda z, x: call("digamma", x)),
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
    "isinf": Scalar(ANY, "a?", np.isinf, _is_infinite),
    "isfinite": Scalar(ANY, "a?", np.isfinite, lambda x: ~(x.is_nan() | _is_infinite(x))),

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
