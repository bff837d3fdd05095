"""The public function for each row of the elementwise table that has one."""

from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import Node, as_node, refuse
from gorg.ops.base import literal_of
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import astype, is_exact, is_float, is_float_dtype
from gorg.ops.elementwise.table import Elementwise, call
from gorg.types import dtypes
from gorg.types.variables import members


def _publish(name: str, meaning: str, function: Callable[..., Node]) -> None:
    function.__code__ = function.__code__.replace(co_name=name)  # What an error calls the op.
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{Elementwise(name).type()}`\n\n{meaning}"


def unary(name: str, meaning: str) -> Callable[[Any], Node]:
    def function(x: Any, /) -> Node:
        return call(name, x)

    _publish(name, meaning, function)
    return function


def binary(name: str, meaning: str) -> Callable[[Any, Any], Node]:
    def function(x1: Any, x2: Any, /) -> Node:
        return call(name, x1, x2)

    _publish(name, meaning, function)
    return function


def pow(x1: Any, x2: Any, /) -> Node:
    """`forall a: Number. a[..s] -> a[..t] -> a[..u] where [..u] = broadcast([..s], [..t])`

    `x1 ** x2`. As in NumPy, a negative power of an integer raises `BadValueError`.
    """
    result = call("pow", x1, x2)
    exponent = result.inputs[1]
    literal = literal_of(exponent)
    if is_float(result.dtype) or members(result.dtype) <= dtypes.UNSIGNED:
        return result
    if literal is not None and (literal >= 0).all():
        return result
    problem = "an integer has no negative powers; make the base a float"
    if literal is not None and is_exact(result):
        refuse(problem, BadValueError)
    return guarded(result, (exponent >= 0) | is_float_dtype(result.dtype), BadValueError, problem)


def round(x: Any, /) -> Node:
    """`forall a: Number. a[..s] -> a[..s]`

    The nearest whole numbers. Ties go to the even one. As in NumPy, bools give f16.
    """
    node = as_node(x)
    return call("round", astype(node, dtypes.F16) if node.dtype is dtypes.BOOL else node)


abs = unary("abs", "The magnitude of each element. The gradient at 0 is 0.")
acos = unary("acos", "The inverse cosine of each element, from 0 to pi.")
acosh = unary("acosh", "The inverse hyperbolic cosine of each element.")
asin = unary("asin", "The inverse sine of each element, from -pi/2 to pi/2.")
asinh = unary("asinh", "The inverse hyperbolic sine of each element.")
atan = unary("atan", "The inverse tangent of each element, from -pi/2 to pi/2.")
atanh = unary("atanh", "The inverse hyperbolic tangent of each element.")
bitwise_invert = unary("bitwise_invert", "`~x`: each bit flipped.")
ceil = unary("ceil", "Each element rounded up.")
cos = unary("cos", "The cosine of each element, in radians.")
cosh = unary("cosh", "The hyperbolic cosine of each element.")
digamma = unary("digamma", "The derivative of `lgamma`. NaN at the negative integers.")
erf = unary("erf", "The error function of each element.")
erfc = unary("erfc", "`1 - erf(x)`, accurate for large `x`.")
exp = unary("exp", "e to the power of each element.")
expm1 = unary("expm1", "`exp(x) - 1`, accurate near 0.")
floor = unary("floor", "Each element rounded down.")
isfinite = unary("isfinite", "Whether each element is neither infinite nor NaN.")
isinf = unary("isinf", "Whether each element is infinite.")
isnan = unary("isnan", "Whether each element is NaN.")
lgamma = unary("lgamma", "`log(abs(gamma(x)))`. Infinite at 0 and the negative integers.")
log = unary("log", "The natural logarithm of each element.")
log10 = unary("log10", "The logarithm of each element to base 10.")
log1p = unary("log1p", "`log(1 + x)`, accurate near 0.")
log2 = unary("log2", "The logarithm of each element to base 2.")
logical_not = unary("logical_not", "Whether each element is false, or 0.")
negative = unary("negative", "`-x`. Integers wrap.")
positive = unary("positive", "`+x`.")
reciprocal = unary("reciprocal", "`1 / x`. As in NumPy, an integer stays one.")
rsqrt = unary("rsqrt", "`1 / sqrt(x)`.")
sigmoid = unary("sigmoid", "`1 / (1 + exp(-x))`, without overflow.")
sign = unary("sign", "-1, 0 or 1 for each element, and NaN for NaN. If complex, `x / abs(x)` or 0.")
signbit = unary("signbit", "Whether the sign bit of each element is set, as it is in -0.0.")
sin = unary("sin", "The sine of each element, in radians.")
sinh = unary("sinh", "The hyperbolic sine of each element.")
softplus = unary("softplus", "`log(1 + exp(x))`, without overflow.")
sqrt = unary("sqrt", "The square root of each element.")
square = unary("square", "`x * x`.")
tan = unary("tan", "The tangent of each element, in radians.")
tanh = unary("tanh", "The hyperbolic tangent of each element.")
trunc = unary("trunc", "Each element rounded towards 0.")

add = binary("add", "`x1 + x2`. Integers wrap.")
atan2 = binary("atan2", "The angle of the point `(x2, x1)`, from -pi to pi.")
bitwise_and = binary("bitwise_and", "`x1 & x2`.")
bitwise_left_shift = binary("bitwise_left_shift", "`x1 << x2`, or 0 if no bit is left.")
bitwise_or = binary("bitwise_or", "`x1 | x2`.")
bitwise_right_shift = binary("bitwise_right_shift", "`x1 >> x2`, which keeps the sign.")
bitwise_xor = binary("bitwise_xor", "`x1 ^ x2`.")
copysign = binary("copysign", "The magnitude of `x1` with the sign bit of `x2`.")
divide = binary("divide", "`x1 / x2`. Integers are cast to floats.")
equal = binary("equal", "`x1 == x2`. NaN is equal to nothing.")
floor_divide = binary("floor_divide", "`x1 // x2`, rounded down. An integer `// 0` is 0.")
greater = binary("greater", "`x1 > x2`.")
greater_equal = binary("greater_equal", "`x1 >= x2`.")
hypot = binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow or underflow.")
less = binary("less", "`x1 < x2`.")
less_equal = binary("less_equal", "`x1 <= x2`.")
logaddexp = binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow.")
logical_and = binary("logical_and", "Whether both are true, or not 0.")
logical_or = binary("logical_or", "Whether either is true, or not 0.")
logical_xor = binary("logical_xor", "Whether exactly one is true, or not 0.")
maximum = binary("maximum", "The greater of each pair. NaN wins; a tie splits the gradient.")
minimum = binary("minimum", "The lesser of each pair. NaN wins; a tie splits the gradient.")
multiply = binary("multiply", "`x1 * x2`. Integers wrap.")
nextafter = binary("nextafter", "The float next to `x1` in the direction of `x2`.")
not_equal = binary("not_equal", "`x1 != x2`.")
remainder = binary("remainder", "`x1 % x2`, with the sign of `x2`. An integer `% 0` is 0.")
subtract = binary("subtract", "`x1 - x2`. Integers wrap.")
xlogy = binary("xlogy", "`x1 * log(x2)`, but 0 where `x1` is 0 and `x2` is not NaN.")
