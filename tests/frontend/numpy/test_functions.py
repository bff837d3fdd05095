"""Each NumPy function gives on nodes what it gives on arrays."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.special

import gorg
from gorg.frontend.numpy.functions import FUNCTIONS
from gorg.frontend.numpy.ufuncs import UFUNCS
from tests.frontend.numpy import test_creation, test_fourier

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "s": np.array(0.7),
    "v": RANDOM.normal(size=6),
    "w": RANDOM.uniform(0.5, 2, size=6),
    "u": RANDOM.normal(size=3),
    "m": RANDOM.normal(size=(3, 6)),
    "q": np.cov(RANDOM.normal(size=(3, 9))),
    "t": RANDOM.normal(size=(2, 3, 4)),
    "k": np.array([2, 0, -1, 25, -17, 2]),
    "gaps": np.array([[1, np.nan, 3], [np.nan] * 3, [-2, 5, 0.5]]),
    "edges": np.array([np.nan, np.inf, -np.inf, 0, 1]),
}

# One expression a line, or several with `;` between them.
CASES = """
np.all(m > -1, 0); np.any(m > 1, axis=1, keepdims=True); np.count_nonzero(k); np.ptp(m, 1)
np.argmax(m); np.argmin(m, 1); np.max(m, 0); np.min(m); np.amax(t, (0, 2)); np.amin(m, axis=-1)
np.sum(m); np.sum(t, (0, 1), None, None, True); np.sum(k > 0); np.sum(k, dtype=float); np.prod(m, 1)
np.mean(k); np.mean(m, 0, keepdims=True); np.mean(k, dtype=np.float32); np.sum(v, where=True)
np.var(m, ddof=1); np.var(m, 1, None, None, 2); np.std(m, axis=0, correction=1); np.std(k)
np.cumsum(m); np.cumsum(m, 0); np.cumprod(m, axis=1); np.cumsum(k > 0)
np.cumulative_sum(v, include_initial=True); np.cumulative_prod(m, axis=0)
np.average(m); np.average(v, weights=w); np.average(m, 0, u, True); np.average(m, 1, m * m)
np.median(v); np.median(t, 1); np.median(t, (0, 2), keepdims=True); np.median(gaps, 1); np.median(k)
np.quantile(m, [0, 0.3, 1], axis=1); np.quantile(v, s); np.percentile(t, [5, 50], 0, keepdims=True)
np.nansum(gaps, 1); np.nanprod(gaps); np.nanmean(gaps, 1); np.nanmax(gaps, 1); np.nanmin(gaps)
np.nanvar(gaps, 0, ddof=1); np.nanstd(gaps); np.nancumsum(gaps); np.nanmax(k)
np.cov(m); np.cov(v); np.cov(v, w, bias=True); np.cov(m, rowvar=False, ddof=0)
np.corrcoef(m); np.corrcoef(v, w); np.corrcoef(v)
np.shape(m); np.ndim(t); np.size(m); np.size(t, 1); np.iscomplexobj(v); np.isrealobj(v)
np.can_cast(k, float); np.can_cast(v, np.float32)
np.zeros(2, np.result_type(k, np.float32, 1.0), like=v); np.ones((2, 1), like=v)
np.arange(3, like=v); np.arange(1, 7, 2, like=v); np.arange(2, step=0.5, dtype='f', like=v)
q[np.triu_indices_from(q, 1)]; q[np.tril_indices_from(q)]; q[np.diag_indices_from(q)]
np.array([[s, 1], [0, -s]], like=s)
np.asarray(k, dtype=float, like=k); np.array(v, ndmin=2, like=v)
np.eye(2, 3, 1, like=v); np.full(3, 2.5, like=v); np.empty(2, like=v).shape; np.empty_like(m).shape
np.zeros_like(k); np.ones_like(m, int); np.full_like(k, 2.7); np.zeros_like(v, shape=(2, 2))
np.full_like(v, s); np.copy(v); np.astype(v, np.float32); np.real(v); np.imag(v)
np.linspace(0, s, 4); np.linspace(u, 1, 5, False, True, axis=1); np.logspace(0, s, 3, base=2)
np.geomspace(s, 9, 4); np.meshgrid(u, v); np.meshgrid(u, v, w, sparse=True)
np.meshgrid(u, v, indexing="ij", sparse=True); np.vander(v, 3); np.vander(u, increasing=True)
np.concatenate([v, [1.0], k]); np.concatenate((m, q), 1)
np.concatenate(m); np.concatenate([[s], v])
np.concatenate([m, v], axis=None); np.concatenate([k, k], dtype=float); np.append(m, 1)
np.append(m, [v], 0); np.stack([v, w], 1); np.stack([s, 1.0])
np.hstack([s, v, 2]); np.hstack([m, q])
np.vstack([v, m]); np.dstack([v, w]); np.dstack([m, m]); np.column_stack([u, m, np.ones(3)])
np.block([[q, m], [u, v]]); np.block([s, u, 1]); np.unstack(m, axis=1)
np.split(v, 3); np.split(m, [1, 4], axis=1); np.split(t, 2, -1)
np.split(t, 3, 1); np.array_split(v, 4)
np.hsplit(m, 2); np.hsplit(v, [2]); np.vsplit(m, 3)
np.atleast_1d(s); np.atleast_2d(s, v, t); np.atleast_3d(s, v, m, t); np.broadcast_arrays(v, m)
np.broadcast_to(v, (2, 6)); np.expand_dims(m, (0, -1)); np.squeeze(m[:1]); np.ravel(t)
np.reshape(m, (2, -1)); np.transpose(t); np.transpose(t, (1, 0, 2)); np.swapaxes(t, 0, -1)
np.swapaxes(t, 1, 1); np.moveaxis(t, 0, -1); np.matrix_transpose(t); np.linalg.matrix_transpose(m)
np.flip(m); np.flip(m, 1); np.fliplr(m); np.flipud(m); np.roll(m, 2); np.roll(m, -1, axis=0)
np.tile(u, (2, 2)); np.repeat(m, 2); np.repeat(u, [1, 0, 2]); np.repeat(m, 2, axis=0)
np.pad(m, 1); np.pad(v, (2, 1), "reflect")
np.pad(v, 1, constant_values=s); np.pad(m, 1, mode="edge")
np.delete(v, 2); np.delete(m, [0, -1], 1); np.insert(v, 0, s); np.insert(m, 1, u, axis=1)
np.insert(v, [1, 1], [7, 8]); np.take(m, [0, 7]); np.take(m, k[:3], axis=1)
np.take_along_axis(m, np.argsort(m, 1), 1); np.lib.stride_tricks.sliding_window_view(v, 3)
np.lib.stride_tricks.sliding_window_view(m, (2, 3))
np.lib.stride_tricks.sliding_window_view(t, 2, 1)
np.diag(v); np.diag(m, k=1); np.diagflat(q, -1); np.diagonal(t); np.diagonal(t, 1, 2, 1)
np.trace(m); np.trace(t, 0, 1, 2); np.tril(m); np.triu(m, 1)
np.where(v > 0, v, 0); np.where(k, 1.0, w); np.where(np.arange(6) > 2, v, w)
np.select([v > 0.5, v > 0], [v, w], -1); np.clip(v, -0.2, s); np.clip(v, None, 0); np.clip(k, max=3)
np.round(v); np.around(v, 2); np.round(k, -1); np.round(k, 1); np.fix(3 * v); np.sinc(k / 2)
np.nan_to_num(edges); np.nan_to_num(edges, nan=2, posinf=3); np.isposinf(edges); np.isneginf(edges)
np.isclose(edges, edges)
np.isclose(edges, edges[:, None], equal_nan=True); np.allclose(v, w, atol=9)
np.polyval([2, 0, 1], v); np.polyval(u, np.arange(4)); np.polyval(u, 2.0); np.polyval([1, 2], k)
np.sort(m); np.sort(m, None); np.sort(m, 0, kind="stable"); np.argsort(k, stable=True)
np.searchsorted(np.cumsum(w), 4 * w, side="right"); np.searchsorted([0.0, 0.5], v)
np.interp(v, [-1, 0, 1], u); np.interp(np.arange(9.0), np.cumsum(w), v, left=0)
np.diff(m); np.diff(m, 2, 0); np.diff(v, prepend=0); np.diff(k > 0)
np.trapezoid(v); np.trapezoid(m, u, axis=0); np.trapezoid(m, m * m); np.trapezoid(k, dx=s)
np.gradient(v); np.gradient(m, s); np.gradient(v, np.cumsum(w), edge_order=2); np.gradient(k[:2])
np.gradient(t, 0.5, 2, axis=(0, 2)); np.gradient(m, axis=0, edge_order=2)
[np.convolve(a, b, mode) for a, b in [(v, u), (u, v), (v, u[:2]), (u[:2], v)] for mode in MODES]
[np.correlate(a, b, mode) for a, b in [(v, u), (u, v), (v, u[:2]), (u[:2], v)] for mode in MODES]
np.dot(v, w); np.dot(m, v); np.dot(s, m); np.dot(q, t); np.dot(np.eye(3), m); np.vdot(m, m)
np.inner(m, m); np.inner(2, v); np.outer(q, v); np.kron(q, m)
np.kron(u, m); np.tensordot(t, m, (1, 0))
np.einsum("ij,j", m, v); np.einsum("ij,ik,kl->jl", m, q, m, optimize=True)
np.cross(u, q); np.cross(m, m * m, axis=0); np.linalg.cross(u, q); np.linalg.multi_dot([u, q, m, v])
np.linalg.matmul(q, m); np.linalg.outer(u, v)
np.linalg.vecdot(m, v); np.linalg.tensordot(q, m, axes=1)
np.linalg.diagonal(t, offset=1); np.linalg.trace(t); np.linalg.vector_norm(m, axis=0, ord=1)
np.linalg.norm(t); np.linalg.norm(m, axis=1, keepdims=True); np.linalg.norm(v, np.inf)
[np.linalg.norm(m, ord) for ord in ("fro", 1, -1, np.inf, -np.inf)]; np.linalg.norm(t, 1, (2, 0))
np.linalg.matrix_norm(t, ord=1, keepdims=True)
[np.linalg.matrix_power(q, n) for n in (-2, 0, 1, 5)]
np.linalg.solve(q, u); np.linalg.solve(np.eye(3) + 1, m); np.linalg.inv(q); np.linalg.det(q)
np.linalg.slogdet(q); np.linalg.slogdet(q).logabsdet; np.linalg.cholesky(q, upper=True)
np.linalg.eigvalsh(q); np.linalg.eigvalsh(q, UPLO="U"); abs(np.linalg.eigh(q).eigenvectors)
np.sort(abs(np.linalg.eigvals(q))); abs(np.linalg.eig(m[:, :3]).eigenvalues).sum()
np.linalg.svd(t).S; np.linalg.svd(q, compute_uv=False, hermitian=True); np.linalg.svdvals(m)
np.linalg.qr(q); np.linalg.pinv(m, 0.01); np.linalg.matrix_rank(t); np.linalg.cond(m)
np.linalg.lstsq(m, u, 0.01); np.linalg.norm(t, "nuc", (2, 0)); np.linalg.matrix_norm(m, ord=2)
np.linalg.tensorsolve(q[:, None], u, (1,)); np.linalg.tensorinv(q[None])
np.polyfit(v, w, 1); np.sort(abs(np.roots(u))); np.poly(w); np.poly(q); np.polymul(u, v)
np.matmul(q, m); np.vecdot(m, m, axis=0); np.matvec(t, t[0, 0]); np.vecmat(u, t); np.divmod(k, 4)
np.add.reduce(m); np.add.reduce(m, None)
np.multiply.reduce(m, 1, keepdims=True); np.hypot.reduce(m)
np.logaddexp.reduce(m, axis=1); np.maximum.reduce(t, (0, 1)); np.logical_or.reduce(m > 1)
np.subtract.reduce(m, 1, keepdims=True); np.add.accumulate(m); np.multiply.accumulate(k)
np.maximum.accumulate(m, 1); np.logaddexp.accumulate(v); np.minimum.accumulate(v[:1])
np.subtract.outer(u, m); np.add.outer(np.arange(2), v); np.multiply.outer(s, v); np.less.outer(u, s)
np.ones(6) + v; np.eye(3) @ m; np.arange(6) ** w; np.zeros(6) < v; np.arange(6) == k; divmod(7, w)
m.var(0, ddof=1); m.std(ddof=1); m.dot(v); m.trace(); m.cumsum(1); m.cumprod(); v.argsort()
m.take([1, 0], 1); u.repeat(2); t.swapaxes(0, 1); m.diagonal()
v.round(1); v.copy(); v.conj(); v.real
m.flatten(); m.ravel("C"); m.reshape(2, 9, order="C"); np.sort(v).searchsorted(0.0)
np.rot90(m); np.rot90(t, -1, (2, 0)); m[np.ix_(k[:3], [0, 5])]; m[np.ix_(m[:, 0] > 0, m[0] < 1)]
np.unravel_index(np.argmax(t), t.shape)
np.isin(k, [2, 0]); np.array_equal(v, v); np.array_equal(v, m); np.ediff1d(m); np.polyder(v, 2)
k.mean(dtype=np.float32); m.sum(0, None, None, True); m.copy(order="C"); v.imag
np.maximum.accumulate(v[:0]); np.quantile(k, 1); np.angle(v); np.angle(v + 1j * w, deg=True)
np.iscomplex(v * 1j**k); np.isreal(v * 1j**k); np.iscomplexobj(v * 1j)
np.nonzero(m > 0); np.flatnonzero(k); np.argwhere(t > 1); np.compress(k, v); np.extract(m > 0, m)
np.unique(k); np.unique_all(k); np.unique_counts(k); np.unique_inverse(k); np.unique_values(v).sum()
np.bincount(abs(k), w); np.where(k); np.repeat(v, k % 3); np.arange(s, 3, like=s)
np.polynomial.polynomial.polyval(v, [1, 2, 3]); scipy.special.softplus(v)
np.sum(m, 1, where=v > 0, initial=2); np.prod(k, where=k > 0, initial=2.5); m.sum(where=m > 0)
np.max(m, 0, initial=0); np.min(m, where=m > 0, initial=9, keepdims=True); v[:0].max(initial=s)
np.mean(m, 1, where=v > 0); np.mean(k, where=k > 0); np.std(m, 1, ddof=1, where=v > 0)
np.var(v + 1j * w, where=v > 0); np.any(m > 1, 0, where=v > 0); np.all(m > 0, where=m > -0.1)
np.nansum(gaps, 0, 'd', initial=1, where=gaps < 4); np.nanmax(gaps, 1, initial=2); np.nanmean(k)
np.nanmean(gaps, where=gaps < 4); np.nanstd(gaps, where=gaps < 4); np.nancumprod(gaps, 0)
np.nanargmax(gaps, 0); np.nanargmin(gaps, keepdims=True); np.nanargmax(k); np.nanmedian(gaps, 1)
np.nanmedian(gaps); np.nanquantile(gaps, [0.2, 1], 0, keepdims=True); np.nanpercentile(t, 30, 1)
np.add.reduce(k, dtype='i1', initial=100); np.add.reduce(m, 1, where=v > 0); np.fmax.reduce(gaps)
np.subtract.reduce(m, 1, initial=3); np.maximum.reduce(k, dtype='f', initial=99); np.gcd.reduce(k)
np.logaddexp.reduce(v, initial=1, where=v > 0); np.logical_and.reduce(v < 9, initial=False)
np.add.accumulate(k, dtype='f'); np.maximum.accumulate(k, 0, 'd'); np.add.outer(k, k, dtype='i1')
np.add(k, 1, dtype='f'); np.multiply(v, w, dtype='f'); np.sqrt(abs(k), dtype='f')
np.frexp(v * 1e-310)
np.less(v, w, dtype=bool); np.abs(v + 1j, dtype='d'); np.matmul(k, k, dtype='d'); np.modf(9 * v)
np.ldexp(v, k); np.ldexp(v, -1073); np.ldexp(k, 2); np.lcm(k, 6); np.bitwise_count(k * 10**17)
np.histogram(m); np.histogram(v, 3, (-1, 1), True, w); np.histogram(k, [-20, 0, 2], weights=k)
np.histogram(v, 2, weights=w * 1j); np.histogram_bin_edges(k, 4)
np.histogram(v, np.sort(u), None, True)
np.histogram2d(v, w, 3); np.histogram2d(v, k, [[-1, 0, 1], 2], weights=w)
np.histogram2d(v, w, [0, 1, 2])
np.histogramdd(m.T, (2, 3, 2), [(-1, 1), None, (-2, s)], density=True); np.histogramdd(v, 2)
np.digitize(edges, [0, 1, 1, 2]); np.digitize(k, [25, 2, 0], True); np.digitize(m, np.sort(u)[::-1])
np.piecewise(v, [v > 0, v > 0.5], [1, s]); np.piecewise(k, k > 0, [2.5, lambda x: x - x.max()])
np.choose(k % 3, m); np.choose(k, [v, 0, w], mode='wrap'); np.choose(k, [s, 1], mode='clip')
np.unwrap(9 * v); np.unwrap(9 * m, 4, 0); np.unwrap(k, period=4); np.unwrap(k, period=5)
np.resize(v, (2, 4)); np.resize(v[:0], 2); np.rollaxis(t, 2); np.rollaxis(t, 0, 3); np.dsplit(t, 2)
np.array_equiv(m, v); np.array_equiv(v, [v, v]); np.array_equiv(u, v)
np.array_equal(gaps, gaps, True)
np.delete(v, v > 0); np.delete(m, u > 0, 0); np.delete(v, k[:3]); np.delete(m, np.argmax(v), 1)
np.union1d(k, [[7]]); np.intersect1d(k, -k + 2); np.setdiff1d(k, [2]); np.setxor1d(k, k[:3] + 2)
np.isin(k, np.arange(99), invert=True); np.isin(edges, np.tile(edges[:3], 40))
np.isin(k, k[k > 99])
np.lexsort((v, k % 2)); np.lexsort(t > 0, 0); np.partition(m, 2)[:, 2]
v[np.argpartition(v, [1, -1])[1]]
np.polyadd(u, v); np.polysub(v, s); np.polyint(k)
np.polyint(u, 2, [1, 2])
np.gcd.reduce(k[:0]); np.logical_xor.reduce(m); np.triu(u, -np.argmax(v))
np.ravel_multi_index((k % 3, k % 4), (3, 4))
np.ravel_multi_index([k, k], (3, 4), ('clip', 'wrap'), 'F')
"""
LINES = CASES.strip().splitlines()


def assert_as_numpy(expression, arrays):
    names = {"np": np, "scipy": scipy, "MODES": ("full", "same", "valid")}

    def function(**given):
        return eval(expression, names | given)

    with warnings.catch_warnings(action="ignore"):
        expected = function(**arrays)
    actual = gorg.jit(function, backend="numpy")(**arrays)
    for ours, theirs in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-13, 1e-14, err_msg=expression, strict=True)


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition("(")[0].strip("["))
def test_function(line):
    for expression in line.split("; "):
        used = {name: x for name, x in ARRAYS.items() if name in _words(expression)}
        assert_as_numpy(expression, used)


def _words(expression):
    return "".join(c if c.isalnum() else " " for c in expression).split()


def test_every_row_has_a_case():
    cases = CASES + test_creation.CASES + test_fourier.CASES
    assert [name for name in FUNCTIONS if f"np.{name}(" not in cases] == []


def test_each_of_gorgs_functions_that_numpy_dispatches_is_reached():
    def path(function):
        return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")

    for ours, theirs in [(gorg, np), (gorg.linalg, np.linalg)]:
        for name in ours.__all__:
            function = getattr(theirs, name, None)
            if isinstance(function, np.ufunc):
                assert function.__name__ in UFUNCS
            elif type(function) is type(np.sum) and name != "save":  # That is of executables.
                assert path(function) in FUNCTIONS


def test_no_row_has_an_option_that_numpy_cannot_pass():
    """Such an option is misnamed, and NumPy's own would be refused."""
    extras = set()
    for name, row in FUNCTIONS.items():
        theirs = inspect.signature(eval(f"np.{name}")).parameters
        options = (
            p for p in inspect.signature(row).parameters.values() if p.default is not p.empty
        )
        extras |= {f"{name}: {p.name}" for p in options if p.name not in theirs}
    assert extras == {"pad: constant_values"}  # NumPy has it among **kwargs.


POINTS = np.array([-np.inf, -40, -7.5, -2, -1, -0.3, 0, 1e-30, 1e-4, 0.004, 0.4, 0.5000001, 0.995])
POINTS = np.concatenate([POINTS, [1, 2.5, 3, 27, np.inf, np.nan]])
INTEGERS = np.array([-9, -4, -1, 0, 1, 2, 7])
FINITE = POINTS[np.isfinite(POINTS)]
# At their poles, SciPy's take limits, or differ from C's.
DOMAINS = {
    "beta": POINTS[POINTS != 1e-30],
    "betaln": POINTS[POINTS != 1e-30],
    "boxcox": POINTS[POINTS != 1e-30],
    "gammaln": POINTS[1:],
    "kl_div": FINITE,
}


@pytest.mark.parametrize(
    "name", sorted(UFUNCS.keys() - {"ldexp", "matmul", "matvec", "vecdot", "vecmat"})
)
def test_ufunc(name):
    for ufunc in {getattr(home, name, None) for home in (np, scipy.special)} - {None}:
        takes = {loop[: ufunc.nin] for loop in ufunc.types}
        floats = DOMAINS.get(name, POINTS)
        samples = [floats] * ("d" * ufunc.nin in takes) + [INTEGERS] * ("l" * ufunc.nin in takes)
        assert samples
        for x in samples:
            if x is INTEGERS and name in ("power", "reciprocal"):
                x = abs(x) if name == "power" else x[x != 0]  # NumPy raises, or leaves it open.
            operands = np.meshgrid(*[x] * ufunc.nin)
            with warnings.catch_warnings(action="ignore"):
                expected = ufunc(*operands)
            actual = gorg.evaluate(ufunc(*map(gorg.constant, operands)))
            for pair in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
                np.testing.assert_allclose(*pair, 1e-12, 1e-300, strict=True)


@pytest.mark.sweep
def test_special_functions_have_derivatives_in_every_branch():
    names = ["expit", "log_expit", "ndtr", "log_ndtr", "exprel", "cbrt", "gamma", "gammaln", "psi"]
    x = np.array([-12.5, -2.3, -0.4, 2e-4, 0.6, 4.2])
    p = np.array([0.002, 0.2, 0.5, 0.7, 0.996])
    special = scipy.special
    for name in names:
        gorg.check_gradients(getattr(special, name), x[x != 2e-4] if "xp" not in name else x)
    for function in (special.logit, special.ndtri, special.entr, special.erfinv):
        gorg.check_gradients(function, p)
    for function in (special.xlog1py, special.betaln, special.boxcox, special.rel_entr):
        gorg.check_gradients(function, p + 1, p - (0.2 if function is special.boxcox else -1))
    assert gorg.grad(special.xlog1py)(0.0, 3.0) == np.log(4)
    assert gorg.grad(special.log_ndtr)(0.0) == pytest.approx(np.sqrt(2 / np.pi))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_betaln_keeps_its_digits_at_large_arguments(dtype):
    """For a whole `k`, `1 / B(x, k)` is `x (x + 1) ... (x + k - 1) / (k - 1)!`."""
    x, k = np.meshgrid(dtype([0.25, 9.5, 10, 33, 1e3, 3e6, 1e12, 1e18]), dtype([1, 3, 9, 10, 40]))
    factors = x[..., None] + np.arange(40)
    is_used = np.arange(40) < k[..., None]
    value = scipy.special.gammaln(np.float64(k)) - np.log(factors).sum(-1, where=is_used)
    slope = -(1 / factors).sum(-1, where=is_used)

    def both(x, k):
        slopes = gorg.grad(lambda x: scipy.special.betaln(x, k).sum())(x)
        return scipy.special.betaln(x, k), scipy.special.betaln(k, x), slopes

    results = gorg.jit(both, watch=True)(x, k)
    for result, expected in zip(results, [value, value, slope], strict=True):
        np.testing.assert_allclose(result, expected, 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "line",
    [
        "np.gradient(v[:2], np.arange(5.0))",
        "np.lib.stride_tricks.sliding_window_view(v, 4)",
        "np.lib.stride_tricks.sliding_window_view(v, -1)",
        "np.linalg.matrix_power(v, 2)",
        "np.linalg.matrix_power(x, 0)",
        "np.polyder(x)",
        "np.vander(v, -1)",
        "np.round(v, 1.5)",
        "np.delete(v, 7)",
        "np.insert(v, 9, 0)",
        "np.triu_indices_from(v)",
        "np.percentile(v, None)",
        "np.max(v, where=v > 0)",
        "np.sum(v, where=x > 0)",
        "np.sum(v, where=v)",
        "np.add(v, v, dtype=int)",
        "np.delete(v, x[:, 0] > 0)",
        "np.gcd(v, 2)",
    ],
)
def test_what_numpy_refuses_is_refused_with_one_of_gorgs_errors(line):
    arrays = {"v": np.arange(3.0), "x": np.ones((2, 3))}
    with pytest.raises((IndexError, TypeError, ValueError)):
        eval(line, {"np": np}, arrays)
    with pytest.raises(gorg.GorgError):
        eval(line, {"np": np}, gorg.tree.map(gorg.constant, arrays))


@pytest.mark.parametrize(
    "expression",
    [
        "np.sum(x**2, where=x > 0, initial=x[0, 0]) + np.prod(x, where=x > 0, initial=2)",
        "np.max(x, 1, where=x < 4, initial=x[0, 0] - 1) + np.std(x, where=x > -9)",
        "np.nanmedian(x) + np.nanmean(x) + np.nanvar(x) + np.nanquantile(x, 0.3, 0)",
        "np.unwrap(9 * x[2]) + np.ldexp(x[2], 3) + np.frexp(x[2] + 0.1)[0] + np.modf(x[2] / 3)[0]",
        "np.piecewise(x[2], [x[2] > 0], [np.square, x[0, 0]]) * np.delete(x[2], x[2] < 0).sum()",
    ],
)
def test_gradients_leave_out_what_is_masked(expression):
    def total(x):
        return np.sum(eval(expression))

    x = ARRAYS["gaps"]
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.reshape([total(x + step) - total(x - step) for step in steps], x.shape) / 2e-6
    np.testing.assert_allclose(gorg.jit(gorg.grad(total))(x), slopes, 1e-7, 1e-8)


@pytest.mark.parametrize(
    "expression",
    [
        "np.nanargmax(x * np.nan)",
        "np.choose(np.argsort(x), [1, 2])",
        "np.ravel_multi_index([np.argsort(x)], [2])",
        "np.delete(x, x[x > 0] > 1)",
    ],
)
def test_a_value_that_numpy_raises_for_is_an_error(expression, backend):
    function = eval(f"lambda x: {expression}")
    for caller in function, gorg.jit(function, backend=backend):
        with pytest.raises(ValueError):
            caller(np.arange(3.0))


def test_the_median_of_nothing_is_nan():
    assert np.isnan(gorg.jit(np.median)(np.zeros(0)))


def test_a_median_beside_an_infinity():
    x = np.array([[-np.inf, 1], [np.inf, np.inf], [1, np.inf], [-np.inf, -np.inf]])
    np.testing.assert_array_equal(gorg.jit(lambda x: np.median(x, 1))(x), np.median(x, 1))


def test_a_computed_quantile_that_is_out_of_range_raises():
    quantile = gorg.jit(lambda x, q: np.quantile(x, q))
    assert quantile(np.arange(5.0), 0.25) == 1
    for q in (-0.25, 1.01, np.nan):
        with pytest.raises(ValueError):
            quantile(np.arange(5.0), q)
