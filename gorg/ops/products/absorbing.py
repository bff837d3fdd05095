"""Sums of products that leave out each term with a factor of 0, even beside NaN or infinity.

They are to `matmul`, `einsum` and convolution what `scale` is to `*`. Derivatives are made of them,
so a row that the loss discards adds exactly 0, whatever it holds. Each of those ops says with its
field `absorbs` which kind of sum it is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.ir.expr import Expr, apply


def term(x: Expr, y: Expr, *, absorbs: bool) -> Expr:
    """The body of a "dot" reduction."""
    return apply("scale" if absorbs else "mul", x, y)


def sum_of_products(
    plain: Callable[[np.ndarray, np.ndarray], Any], x: np.ndarray, y: np.ndarray, *, absorbs: bool
) -> Any:
    """For `do`, given the function that takes every term."""
    result = plain(x, y)
    if not absorbs or not np.isnan(result).any():
        return result
    finite = plain(*(np.where(np.isfinite(factor), factor, 0) for factor in (x, y)))

    def tally(weigh: Callable[[np.ndarray], Any]) -> Any:
        """The sum of the weights of the terms, once for each factor that is not finite."""
        left, right = (weigh(factor).astype(np.float64) for factor in (x, y))
        return plain(left * ~np.isfinite(x), right) + plain(left, right * ~np.isfinite(y))

    count = tally(lambda factor: factor != 0)
    if np.iscomplexobj(result):  # Complex terms that are not finite have no sign to agree on.
        return np.where(count == 0, finite, result)
    balance = tally(lambda factor: np.sign(np.nan_to_num(factor)))
    # The other terms add up to an infinity only if all are infinities of one sign.
    others = np.where(np.abs(balance) == count, np.copysign(np.inf, balance), np.nan)
    return np.where(count == 0, finite, finite + others).astype(x.dtype)
