"""The routines for matrices: their operands' layouts, both of their forms, and LAPACK's threads."""

import numpy as np
import pytest
import threadpoolctl

import gorg
from gorg import linalg
from gorg.types.dtypes import C64, C128, F32, F64, NAMES
from tests.backends.llvm.routines.building import between_guards, compiled
from tests.backends.training import run_python
from tests.ops.case import normal


def definite(*shape, dtype=F64):
    x = normal(np.random.default_rng(shape), (*shape, shape[-1]), dtype)
    return (x @ x.conj().mT / shape[-1] + np.eye(shape[-1])).astype(dtype)


def everything(a):
    factor = linalg.cholesky(a)
    values, vectors = linalg.eigh(a)
    u, singular, vh = linalg.svd(a[..., :-1, :], full_matrices=False)
    return [
        factor,
        gorg.gradients(abs(factor).sum(), a),
        linalg.solve(a[..., ::-1, :], a[..., :1]),
        linalg.solve_triangular(a.mT, a, trans=1),
        linalg.inv(a.mT),
        vectors * values[..., None, :] ** 2 @ vectors.conj().mT,
        u * singular[..., None, :] ** 2 @ vh,
        linalg.svdvals(a[..., 1:]),
        *linalg.qr(a[..., 1:]),
    ]


@pytest.mark.sample(cpu=["host"], dtype=[F64])
@pytest.mark.parametrize("dtype", [F64, F32, C128, C64], ids=NAMES.get)
def test_one_compile_on_either_side_of_each_threshold(dtype, cpu):
    text = f"{NAMES[dtype]}[s, n, n]"
    f = between_guards(everything, text)
    a = gorg.input("a", text)
    reference = gorg.compile([a], everything(a), backend="numpy")
    for count, n in [
        (1, 2),
        (1, 8),
        (1, 9),
        (3, 9),
        (19, 3),
        (9, 16),
        (9, 17),
        (4, 32),
        (4, 33),
        (1, 150),
    ]:
        x = definite(count, n, dtype=dtype)
        for k, (found, expected) in enumerate(zip(f(x), reference(x), strict=True)):
            limit = 200 * np.finfo(dtype).eps * abs(expected).max()
            np.testing.assert_allclose(found, expected, 0, limit, err_msg=f"{k}, {x.shape}")


def test_a_matrix_in_a_batch_does_not_depend_on_the_others():
    f = compiled(everything, "f64[s, n, n]")
    a = definite(11, 5)
    others = a.copy()
    others[::2] *= np.logspace(-200, 200, 6)[:, None, None]
    others[4, 2, 1] = np.nan
    others[6] = 0
    for found, expected in zip(f(others), f(a), strict=True):
        assert found[1::2].tobytes() == expected[1::2].tobytes()


def test_views_are_read_where_they_are():
    def solutions(a, b):
        return linalg.solve_triangular(a[5:, 5:].T, b), linalg.solve(a[:-5, :-5], b)

    f = compiled(solutions, "f64[45, 45]", "f64[6, 40, 2]")
    assert f.explain().count("40, 40]") == 1  # That is the factors.
    a, b = definite(45), np.random.default_rng(0).normal(size=(6, 40, 2))
    triangular, general = f(a, b)
    np.testing.assert_allclose(np.triu(a[5:, 5:].T) @ triangular, b, atol=1e-13)
    np.testing.assert_allclose(a[:-5, :-5] @ general, b, atol=1e-13)


def test_a_loop_factorises_a_matrix_that_does_not_change_only_once():
    def implicit_steps(a, x):
        for _ in range(50):
            x = np.linalg.solve(a, x)
        return x

    given = definite(40), np.ones(40)
    f = gorg.jit(implicit_steps)
    np.testing.assert_allclose(f(*given), implicit_steps(*given), rtol=1e-9)
    profile = f.executable(*given).profile(*given)
    assert [row.launches for row in profile.kernels if row.name == "lu"] == [1]


def test_threads_share_a_loop_of_routines_whose_sizes_change(monkeypatch):
    def spectra(stack):
        out = np.zeros(len(stack))
        for i in range(len(stack)):
            out[i] = (
                np.linalg.eigvalsh(stack[i])[-1] + np.linalg.slogdet(stack[i, : i % 9, : i % 9])[1]
            )
        return out

    monkeypatch.setenv("GORG_NUM_THREADS", "2")
    stack = definite(300, 12)
    np.testing.assert_allclose(gorg.jit(spectra)(stack), spectra(stack), rtol=1e-12)


def test_vectors_that_nothing_uses_are_not_computed():
    text = compiled(lambda a: [linalg.eigvalsh(a), linalg.svd(a).S], "f64[n, n]").explain()
    calls = [line for line in text.splitlines() if " = eigh(" in line or " = svd(" in line]
    assert [line.partition(" = ")[0].count(",") for line in calls] == [0, 0]


def test_one_matrix_has_numpys_signs():
    a = np.random.default_rng(0).normal(size=(60, 20))

    def decomposed(a):
        return [*np.linalg.svd(a), *np.linalg.qr(a), *np.linalg.eigh(a.T @ a), *np.linalg.svd(a.T)]

    for found, expected in zip(gorg.jit(decomposed)(a), decomposed(a), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)


def test_factors_do_not_depend_on_the_threads(monkeypatch):
    a = definite(400)
    found = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("GORG_NUM_THREADS", threads)
        found.append(
            np.array(compiled(lambda a: [*everything(a)[:2], linalg.inv(a)], "f64[n, n]")(a))
        )
    assert found[0].tobytes() == found[1].tobytes() == found[2].tobytes()


def test_the_librarys_own_number_of_threads_is_put_back():
    f = compiled(everything, "f64[s, n, n]")
    with threadpoolctl.threadpool_limits(3):
        before = threadpoolctl.threadpool_info()
        f(definite(1, 60))
        assert threadpoolctl.threadpool_info() == before


THREAD_TIMES = """
import time, numpy as np, gorg
f = gorg.jit(lambda a: (np.linalg.eigh(a), np.linalg.inv(a)))
a = np.random.default_rng(0).normal(size=(500, 500))
f(a)
time.sleep(0.5)
own, whole = time.thread_time(), time.process_time()
f(a)
print((time.process_time() - whole) / (time.thread_time() - own))
"""


def test_lapack_obeys_the_setting_for_threads():
    """With one, all the work is the calling thread's, however busy the machine is."""
    run = run_python("-c", THREAD_TIMES, GORG_NUM_THREADS="1", OPENBLAS_NUM_THREADS="2")
    assert float(run.stdout) < 1.1, run.stderr


SMALL_AND_LARGE = """
import sys, numpy as np, gorg
a = np.eye(8) + np.ones((20, 8, 8))
gorg.jit(lambda a: (np.linalg.inv(a), np.linalg.eigh(a), np.sort(a), np.fft.fft(a)))(a)
before = "scipy" in sys.modules
print(before, gorg.jit(np.linalg.det)(2 * np.eye(40)) == 2**40, "scipy" in sys.modules)
"""


def test_scipy_is_imported_when_it_is_first_needed_and_cached_code_links_again(tmp_path):
    for _ in range(2):
        run = run_python("-c", SMALL_AND_LARGE, GORG_CACHE_DIR=str(tmp_path))
        assert run.stdout == "False True True\n", run.stderr
