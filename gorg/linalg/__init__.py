"""Linear algebra on the last two axes. The axes before those are a batch, and broadcast."""

from gorg.linalg.decompositions import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from gorg.linalg.norms import matrix_norm, vector_norm
from gorg.linalg.products import cross, diagonal, matrix_power, outer, trace
from gorg.linalg.systems import cho_solve, cholesky, det, inv, slogdet, solve, solve_triangular
from gorg.ops.namespace import matmul, matrix_transpose, tensordot, vecdot

__all__ = [
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
