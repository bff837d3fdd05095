"""Cases for `gorg.linalg` and the ops behind it."""

from functools import partial

import numpy as np

import gorg
from gorg.ops.linalg.determinants import Cofactors, CofactorSlope
from gorg.ops.linalg.pivoted import Factorise
from gorg.ops.linalg.triangular import Cholesky, CholeskyGradient
from gorg.types.dtypes import ANY, INEXACT
from tests.ops.case import Case, Operand, dominant, rearranged, shuffled


def _cofactors(x):
    return np.linalg.det(x)[..., None, None] * np.linalg.inv(x).mT


def _cofactor_slope(x, direction):
    turned = direction.mT @ np.linalg.inv(x).mT
    own = np.linalg.trace(turned)[..., None, None] * np.eye(x.shape[-1], dtype=x.dtype)
    return _cofactors(x) @ (own - turned)


def _cholesky_gradient(a, grad):
    factor = np.linalg.cholesky(a)
    halves = (np.tri(len(a)) - np.eye(len(a)) / 2).astype(a.dtype)
    inverse = np.linalg.inv(factor)
    half = inverse.conj().T @ (factor.conj().T @ np.tril(grad) * halves) @ inverse
    return (half + half.conj().T) * halves


inexact = partial(rearranged, dtypes=INEXACT)
SQUARES, DEFINITE = Operand("a[2, n, n]", shuffled), Operand("a[n, n]", dominant)

# fmt: off
CASES = [
    inexact("cholesky_gradient", [DEFINITE, "a[n, n]"],
            lambda a, g: CholeskyGradient()(gorg.linalg.cholesky(a), g), _cholesky_gradient),
    inexact("cholesky", [DEFINITE], gorg.linalg.cholesky, np.linalg.cholesky),
    inexact("solve_triangular", [DEFINITE, "a[n, m]"], gorg.linalg.solve_triangular,
            lambda a, b: np.linalg.solve(np.triu(a), b)),
    inexact("solve", [SQUARES, "a[n, m]"], gorg.linalg.solve, np.linalg.solve),
    inexact("cho_solve", [DEFINITE, "a[n, m]"], lambda a, b: gorg.linalg.cho_solve((a, True), b),
            lambda a, b: np.linalg.solve(np.tril(a) @ np.tril(a).conj().T, b)),
    inexact("inv", [SQUARES], gorg.linalg.inv, np.linalg.inv),
    inexact("det", [SQUARES], gorg.linalg.det, np.linalg.det),
    inexact("cofactors", [SQUARES], lambda x: Cofactors()(x, *Factorise()(x)), _cofactors),
    inexact("cofactor_slope", [SQUARES], lambda x: CofactorSlope()(x, *Factorise()(x), x * x),
            lambda x: _cofactor_slope(x, x * x)),
    inexact("cholesky-marking", [DEFINITE], Cholesky(marks_pivot=True), np.linalg.cholesky),
    inexact("slogdet", [SQUARES], lambda x: gorg.stack(gorg.linalg.slogdet(x), -1),
            lambda x: np.stack(np.linalg.slogdet(x), -1)),
    rearranged("vector_norm", "a[m, n]", partial(gorg.linalg.vector_norm, axis=-1),
               partial(np.linalg.vector_norm, axis=-1), dtypes=ANY),
    *(rearranged(f"vector_norm-{power}", "a[m, n]", partial(gorg.linalg.vector_norm, ord=power),
                 partial(np.linalg.vector_norm, ord=power), dtypes=INEXACT, least=least)
      for power, least in [(0, 0), (1, 0), (3, 0), (-np.inf, 1)]),
    Case("outer", "a[m]; a[n]", gorg.linalg.outer, np.outer, complex_rounding="maths"),
    rearranged("trace", "a[2, n, m]", partial(gorg.linalg.trace, offset=1),
               partial(np.linalg.trace, offset=1), needs_rank=True, dtypes=ANY),
]
# fmt: on
