"""gorg's own maths functions, as scalar expressions.

LLVM has no vector maths library, but these vectorise and fuse like any other arithmetic. Each but
lgamma is within 4 ulp over its whole domain, subnormals included, whether `fma` rounds once or
twice. tools/measure_ulp.py measures that, and tools/fit_coefficients.py fits the polynomials.

They avoid what some x86 level does slowly: `min` and `max` (which must propagate NaN from both
sides), `round`, casts between floats and integers, and arithmetic shifts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gorg.ir.expr import Apply, Expr, rewrite
from gorg.ir.maths import (
    error_function,
    exponentials,
    gamma,
    logarithms,
    magnitudes,
    powers,
    remainders,
    slow_paths,
    trigonometry,
)

OWN: dict[str, Callable[..., Expr]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log1p": logarithms.log1p,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "asinh": logarithms.asinh,
    "acosh": logarithms.acosh,
    "atanh": logarithms.atanh,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "hypot": trigonometry.hypot,
    "pow": powers.power,
    "multiplied_pow": powers.multiplied_power,
    "fmod": remainders.fmod,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "lgamma": gamma.lgamma,
}


def inline_functions(roots: Iterable[Expr]) -> list[Expr]:
    """Replace each function in `OWN` by its primitives. Any that it uses itself is libm's."""

    def expand(expr: Expr) -> Expr:
        if isinstance(expr, Apply) and expr.primitive in OWN:
            return OWN[expr.primitive](*expr.arguments)
        return magnitudes.in_integers(expr)

    return slow_paths.deferred(rewrite(roots, expand))
