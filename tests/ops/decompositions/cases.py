"""Cases for the decompositions. None depends on a vector's sign or phase, or on an order."""

from functools import partial

import numpy as np

import gorg
from gorg import linalg
from gorg.ops.linalg.general import AsRoots
from gorg.ops.linalg.least_squares import LeastSquares
from gorg.ops.linalg.orthogonal import Reflectors
from gorg.types.dtypes import INEXACT, NUMBER
from tests.ops.case import Operand, normal, rearranged


def separated(rng, shape, dtype, sizes):
    """Near a diagonal of 4 and then from 1 to 2. So the leading vectors are well conditioned."""
    places = np.arange(shape[-1])
    diagonal = np.where(places, 1 + places / max(min(shape[-2:]), 1), 4)
    return np.eye(*shape[-2:]) * diagonal + normal(rng, shape, dtype) / (8 * max(*shape[-2:], 1))


def adjoint(x):
    return x.conj().mT


def weighted(vectors, weights):
    return vectors * weights[..., None, :]


def leading(values):
    return values * (abs(values) > 3)


def by_eigh(library, x):
    values, vectors = library.eigh(x)
    return weighted(vectors, leading(values)) @ adjoint(vectors)


def by_eig(library, x):
    values, vectors = library.eig(x)
    return weighted(vectors, leading(values)) @ adjoint(vectors)


def by_svd(library, x):
    u, values, vh = library.svd(x, full_matrices=False)
    return weighted(u, leading(values)) @ vh


def by_full_svd(library, x):
    u, _, vh = library.svd(x)
    return u[..., 0, None] * vh[..., 0, None, :]


def by_qr(library, x, mode):
    q, r = library.qr(x, mode=mode)
    return q @ r @ adjoint(r) @ r


def as_complex(x):
    return x.astype(np.result_type(x, 1j))


def least_squares(a, b):
    ratio = gorg.full((1, 1), 1e-3, dtype=gorg.real(a).dtype)
    solution, values = LeastSquares()(a, b, ratio)
    return solution * gorg.mean(gorg.concat([values, ratio], axis=-1))


def least_squares_in_numpy(a, b):
    solution, _, _, values = np.linalg.lstsq(a, b, 1e-3)
    return solution * np.mean([*values, 1e-3], dtype=values.dtype)


def root_of_line(line):
    return AsRoots()(line, gorg.stop_gradient(-line[1:] / line[:1]))


def lines(rng, shape, dtype, sizes):
    return 2 + normal(rng, shape, dtype) / 4


inexact = partial(rearranged, dtypes=INEXACT)


def in_both(name, operands, function, **options):
    return inexact(
        name, operands, partial(function, linalg), partial(function, np.linalg), **options
    )


SQUARES = Operand("a[2, n, n]", separated)
MATRIX = Operand("a[n, m]", separated)

# fmt: off
CASES = [
    inexact("eigvalsh", [SQUARES], linalg.eigvalsh, np.linalg.eigvalsh),
    in_both("eigh", [SQUARES], by_eigh),
    inexact("eigvals", [SQUARES], lambda x: gorg.mean(linalg.eigvals(x) ** 2, -1),
            lambda x: np.mean(as_complex(np.linalg.eigvals(x)) ** 2, -1)),
    inexact("eig", [SQUARES], partial(by_eig, linalg),
            lambda x: as_complex(by_eig(np.linalg, x))),
    inexact("svdvals", [MATRIX], linalg.svdvals, np.linalg.svdvals),
    in_both("svd", [MATRIX], by_svd),
    in_both("svd-full", [MATRIX], by_full_svd, least=1),
    in_both("qr", [MATRIX], partial(by_qr, mode="reduced")),
    in_both("qr-complete", [MATRIX], partial(by_qr, mode="complete")),
    inexact("qr-raw", [MATRIX], lambda x: Reflectors()(gorg.stop_gradient(x))[0],
            lambda x: np.linalg.qr(x, "raw")[0], step=None),
    in_both("pinv", [MATRIX], lambda library, x: library.pinv(x, rtol=1e-3)),
    in_both("matrix_rank", [MATRIX], lambda library, x: library.matrix_rank(x, rtol=1e-3)),
    inexact("least_squares", [MATRIX, Operand("a[n, 2]", separated)], least_squares,
            least_squares_in_numpy, needs_rank=True),
    *(in_both(f"matrix_norm-{ord}", [MATRIX],
              lambda library, x, ord=ord: library.matrix_norm(x, ord=ord), least=least)
      for ord, least in [("nuc", 0), (2, 0), (-2, 1), (1, 0)]),
    in_both("matrix_power", [SQUARES], lambda library, x: library.matrix_power(x, -3)),
    rearranged("cross", "a[n, 3]; a[3]", linalg.cross, np.linalg.cross, dtypes=NUMBER,
               needs_rank=True),
    inexact("as_roots", [Operand("a[2]", lines)], root_of_line, lambda x: -x[1:] / x[:1],
            needs_rank=True),
]
# fmt: on
