"""The rows for linear algebra and Fourier transforms, whose ops take 20 ms to import."""

from __future__ import annotations

from operator import itemgetter

from gorg import linalg
from gorg.frontend.numpy import Row, decompositions, fourier, polynomials, products, systems, then
from gorg.frontend.numpy.layout import ravel

# fmt: off
FUNCTIONS: dict[str, Row] = {
    **fourier.FUNCTIONS,
    **{f"linalg.{name}": getattr(linalg, name) for name in [
        "cross", "diagonal", "matmul", "matrix_transpose", "outer", "tensordot", "trace", "vecdot",
        "vector_norm",
    ]},
    "linalg.det": lambda a: linalg.det(systems.square(a)),
    "linalg.slogdet": lambda a: linalg.slogdet(systems.square(a)),

    # Products.
    "cross": products.cross,
    "inner": products.inner,
    "kron": products.kron,
    "linalg.multi_dot": products.multi_dot,
    "outer": lambda a, b: linalg.outer(ravel(a), ravel(b)),

    # Linear algebra.
    **{f"linalg.{name}": getattr(systems, name) for name in [
        "cholesky", "inv", "matrix_power", "solve", "tensorinv", "tensorsolve",
    ]},
    **{f"linalg.{name}": getattr(decompositions, name) for name in [
        "cond", "eig", "eigh", "lstsq", "matrix_rank", "norm", "pinv", "qr", "svd", "svdvals",
    ]},
    "linalg.eigvals": then(itemgetter(0), decompositions.eig),
    "linalg.eigvalsh": then(itemgetter(0), decompositions.eigh),
    "linalg.matrix_norm": lambda x, keepdims=False, ord="fro": (
        decompositions.norm(x, ord, (-2, -1), keepdims)),
    **{name: getattr(polynomials, name) for name in ["poly", "polyfit", "polymul", "roots"]},
}
# fmt: on
