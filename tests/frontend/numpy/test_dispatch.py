"""The protocols: what is refused, scalars and sizes beside nodes, and other libraries' arrays."""

import contextlib
import math

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
import scipy.spatial
import scipy.special
import scipy.stats

import gorg


def test_the_second_example_of_the_interface():
    def log_density(w, x, y):
        z = x @ w
        return np.sum(y * z - np.log1p(np.exp(z)))

    w, x, y = np.array([0.5, -1.0]), np.arange(6.0).reshape(3, 2), np.array([1.0, 0.0, 1.0])
    value, gradient = gorg.jit(gorg.value_and_grad(log_density))(w, x, y)
    np.testing.assert_allclose(value, log_density(w, x, y))
    np.testing.assert_allclose(gradient, (y - scipy.special.expit(x @ w)) @ x)
    assert gorg.infer(lambda a, b: np.tanh(np.matmul(a, b))) == gorg.infer(
        lambda a, b: gorg.tanh(a @ b)
    )


def test_a_numpy_scalar_has_a_dtype_of_its_own():
    x, half = gorg.input("x", "f32[n]"), np.sqrt(0.25)
    results = [half * x, half**x, half - x, np.maximum(half, x), np.int64(2) / x]
    assert {str(node.type) for node in results} == {"f64[n]"}
    found = gorg.evaluate([half < x, half == x, x < half], {x: [0, 0.5, 1]})
    assert np.array(found).tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]


def test_a_numpy_scalar_accumulates_nodes():
    total = np.float64(1)
    total += gorg.constant(2.0)
    assert gorg.evaluate(total) == 3


def test_the_array_namespace():
    x = gorg.input("x", "f32[n]")
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is gorg
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.12")


def test_a_call_that_fails_binds_nothing():
    a = gorg.input("a", shape=[2, None])
    with pytest.raises(gorg.TypeCheckError):
        np.linalg.multi_dot([a, np.ones((2, 2), np.float32), np.ones(3, np.float32)])
    assert str(a.type) == "a[2, _]"


# Each line is a statement, then what its error must say.
# Where no hook sees them, as in code that `exec` runs.
REFUSED = """
np.exp(x, out=array)                  | use the result
np.exp(x, array)                      | use the result
np.sum(m, 0, None, array)             | use the result
np.dot(m, x, out=array)               | use the result
scipy.stats.multivariate_normal(x, m) | for its logpdf, write
np.random.default_rng(0).normal(s)    | a node has no value
np.add(x, 1, where=array > 0)         | where= is not supported
np.reshape(m, -1, order="F")          | order='F' is not supported
m.flatten("F")                        | order='F' is not supported
m.reshape(9, order="F")               | order='F' is not supported
np.take(x, [5], mode="clip")          | mode='clip' is not supported
np.pad(x, 1, "reflect", reflect_type="odd") | reflect_type='odd' is not supported
np.interp(x, x, x, period=1)          | period=1 is not supported
np.quantile(x, 0.5, method="closest") | the method is one of
np.cov(m, aweights=array)             | aweights= is not supported
np.einsum("i,i", x, x, dtype=int)     | dtype= is not supported
np.linalg.norm(m, 3)                  | a matrix's ord is 'fro'
np.where(x > 0, x)                    | give both x and y, or neither
np.i0(m)                              | i0 cannot take a node
np.i0(x)                              | gorg.Op
np.add.at(array, k, x)                | np.zeros(3, like=x)
np.fill_diagonal(m, 0)                | is from outside the function
np.frompyfunc(abs, 1, 1)(x)           | cannot take a node
np.vectorize(abs)(x)                  | gorg.vmap
x.sort()                              | is from outside the function
array += x                            | a = a + b
array *= x - 1                        | a = a + b
array[0] = s                          | a node has no value
array[:] = x                          | a node has no value
array[0] += s                         | a node has no value
array[1:] += x[1:]                    | a = a + b
array[k]                              | gorg.asarray to join nodes or to index
array[k[0]]                           | gorg.asarray to join nodes or to index
np.eye(3)[k, 0]                       | gorg.asarray to join nodes or to index
np.take(array, k)                     | list or array through gorg.asarray
array.dot(x)                          | a node has no value
np.array([s, s])                      | gorg.asarray to join nodes
np.array([x, x], dtype=object)        | gorg.asarray to join nodes
np.array([[1.0, s], [s, 1.0]])        | gorg.asarray to join nodes
np.asarray(x)                         | gorg.asarray to join nodes
np.exp([s, s])                        | gorg.asarray to join nodes
np.sum([x, x], axis=0)                | list or array through gorg.asarray
np.diag([s, s])                       | list or array through gorg.asarray
np.full(3, s)                         | gorg.full(shape, value)
np.full_like(array, s)                | np.zeros(3, like=x)
np.r_[0, x]                           | np.hstack
np.c_[x, x]                           | np.column_stack
np.zeros(k[0])                        | a node has no value
np.zeros(long.shape[0])               | the size n is not known
np.ma.array(array) * x                | .filled(value)
parts = [s, s]; np.mean(parts)        | list or array through gorg.asarray
np.zeros(long.shape)                  | the size n is not known
np.arange(long.shape[0])              | the size n is not known
np.linspace(0, 1, long.shape[0])      | the size n is not known
range(k[0])                           | a node has no value
math.exp(s)                           | np.exp and its like
float(s)                              | a node has no value
int(s)                                | a node has no value
np.float32(s)                         | a node has no value
round(s)                              | a node has no value
max(s, 0)                             | gorg.where
s.item()                              | a node has no value
f"{s:.2f}"                            | a node has no value
scipy.special.logsumexp(x)            | gorg.logsumexp
scipy.special.softmax(x)              | gorg.nn.softmax
scipy.special.log_softmax(x)          | gorg.nn.log_softmax
scipy.special.factorial(x)            | scipy.special.gamma
scipy.special.j0(x)                   | gorg.Op
scipy.stats.norm.logpdf(array, x)     | -((x - loc) / scale)**2 / 2
scipy.stats.norm.pdf(x)               | np.exp(-((x - loc)
scipy.stats.norm(0, 1).cdf(x)         | ndtr((x - loc) / scale)
scipy.stats.norm(s, 1).logpdf(array)  | scipy.stats.norm
scipy.stats.poisson.logpmf(2, s)      | xlogy(k, mu) - mu
scipy.stats.multivariate_normal.logpdf(array, x, m) | np.linalg.slogdet
scipy.stats.gumbel_r.logpdf(x)        | write its formula
scipy.linalg.solve_triangular(m, x)   | gorg.linalg.solve_triangular
scipy.linalg.cho_factor(m)            | np.linalg.cholesky
scipy.linalg.cho_solve((m, True), x)  | gorg.linalg.cho_solve
scipy.linalg.cholesky(m)              | np.linalg.cholesky
scipy.linalg.solve(m, x)              | np.linalg.solve
scipy.linalg.expm(m)                  | scipy.linalg.expm cannot take a node
scipy.spatial.distance.cdist(m, m)    | np.linalg.norm
scipy.integrate.trapezoid(x)          | np.trapezoid
scipy.integrate.solve_ivp(lambda t, y: s * y, (0, 1), [1.0]) | write its steps as a loop
scipy.sparse.eye_array(3) @ x         | .toarray()
"""


@pytest.mark.parametrize("line", REFUSED.strip().splitlines(), ids=lambda x: x.split("  ")[0])
def test_a_refusal_has_the_users_line_and_what_to_write(line, tmp_path):
    statement, expected = (part.strip() for part in line.split("|"))
    (path := tmp_path / "model.py").write_text(statement)
    types = {"s": "f64[]", "x": "f64[3]", "m": "f64[3, 3]", "k": "i64[3]", "long": "f64[n]"}
    names = {name: gorg.input(name, type) for name, type in types.items()}
    names |= {"np": np, "scipy": scipy, "math": math, "array": np.ones(3)}
    with pytest.raises(gorg.GorgError) as caught:
        gorg.jit(lambda: exec(compile(statement, path, "exec"), names))()
    assert expected in str(caught.value)
    assert "model.py:1" in str(caught.value)
    assert names["array"].tolist() == [1, 1, 1]


WITH_SIZES = {
    "np.log": lambda x: x * np.log(x.shape[0]) + np.log2(x.size),
    "of a product": lambda x: x - x.shape[0] / 2 * np.log(2 * np.pi * x.shape[0]),
    "scalar first": lambda x: x * (np.float64(0.999) ** (1000.0 * x.shape[0])),
    "gammaln": lambda x: x * scipy.special.gammaln(x.shape[0] + 1),
    "two operands": lambda x: x * np.hypot(x.shape[0], 3) * np.floor(x.shape[0] / 2),
    "a size again": lambda x: x[: np.minimum(x.shape[0], 4)] * np.square(np.abs(3 - x.size)),
    "beside an array": lambda x: x[:2] * np.maximum(np.array([3, 5]), x.shape[0]),
    "np.size": lambda x: x / np.size(x) / np.shape(x)[0],
    "like": lambda x: x + np.ones(x.shape, x.dtype, like=x) * np.arange(x.shape[0], like=x),
    "np.zeros": lambda x: x + np.zeros(x.shape, np.float32),
    "np.arange": lambda x: x * np.arange(x.shape[0]),
    "np.eye": lambda x: np.eye(len(x), dtype=x.dtype) @ x,
    "np.linspace": lambda x: x * np.linspace(0, 1, x.size, dtype=np.float32),
    "np.array": lambda x: x * np.array(x.shape)[:1],
    "np.isfinite": lambda x: x if np.isfinite(x.shape[0]) else -x,
    "statistics": lambda x: np.median(x) * np.gradient(x) * np.convolve(x, x[:2], "same"),
}
WITH_NUMBERS = {
    "np.delete": lambda x: np.delete(x, 1),
}


@pytest.mark.parametrize("name", WITH_SIZES | WITH_NUMBERS)
def test_sizes_that_jit_makes_symbolic_change_no_result(name):
    function = (WITH_SIZES | WITH_NUMBERS)[name]
    shared = gorg.jit(function, backend="numpy")
    for size in (5, 6, 7, 8):
        x = np.sqrt(np.arange(size, dtype=np.float32))
        np.testing.assert_array_equal(
            shared(x), gorg.jit(function, backend="numpy")(x), strict=True
        )
        np.testing.assert_allclose(shared(x), function(x), 1e-5)
    assert shared.compile_count == (2 if name in WITH_SIZES else 4)


def test_ufuncs_of_a_declared_size():
    @gorg.jit(signature="f32[n] -> f64[n]", backend="numpy")
    def f(x):
        return x * np.log(x.shape[0]) / np.sqrt(x.shape[-1])

    np.testing.assert_allclose(f([1, 2, 3]), np.log(3) / np.sqrt(3) * np.arange(1, 4), 1e-6)


class Series:
    """As in pandas, an index is a label."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __getitem__(self, label):
        raise KeyError(label)


class Tensor:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def _ways(wrap):
    """Each way for an array to come in."""
    data, indices = np.arange(12, dtype=np.float32)[::-3], np.array([3, 0])
    x = gorg.input("x", "f32[n]")
    fixed = gorg.constant(np.ones(4, np.float32))
    variable = gorg.variable(wrap(data))
    variable.value = wrap(2 * data)
    jitted = gorg.jit(lambda x: 2 * x)
    gorg.check_gradients(np.sin, wrap(data))
    return [
        gorg.compile([x], 2 * x)(wrap(data)),
        [jitted(argument) for argument in (data, data, data, wrap(data), wrap(data), wrap(-data))],
        gorg.jit(lambda p: p["x"].sum(), signature="{x: f32[n]} -> f32[]")({"x": wrap(data)}),
        gorg.grad(lambda x: (x * x).sum())(wrap(data)),
        gorg.vmap(np.square)(wrap(data)),
        gorg.evaluate([x, variable, gorg.constant(wrap(data))], {x: wrap(data)}),
        gorg.evaluate([fixed + wrap(data), wrap(data) @ fixed, np.hypot(wrap(data), fixed)]),
        gorg.evaluate([np.concatenate([fixed, wrap(data)]), variable[wrap(indices)]]),
        gorg.evaluate([gorg.asarray(wrap(data)), gorg.scan(lambda c, x: (c, x), 0, wrap(data))]),
        gorg.tree.ravel([wrap(data)])[0],
    ]


def test_whatever_exports_an_array_is_that_array():
    expected = gorg.tree.leaves(_ways(np.asarray))
    for wrap in (Series, Tensor, memoryview):
        for ours, theirs in zip(gorg.tree.leaves(_ways(wrap)), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_an_export_that_fails_says_why():
    class OnDevice(Tensor):
        def __dlpack__(self, **options):
            raise BufferError("it is on a GPU")

    with pytest.raises(
        gorg.TypeCheckError, match="x is a OnDevice that gives no array: it is on a"
    ):
        gorg.jit(lambda x: x)(OnDevice(np.ones(2)))


def test_outside_a_trace_numpys_own_error_has_ours_as_its_cause():
    with pytest.raises(ValueError, match="setting an array element") as caught:
        np.zeros(2)[0] = gorg.constant(1.0)
    assert "a function for gorg.jit" in str(caught.value.__cause__)


def test_a_refusal_that_was_caught_hides_no_later_error():
    def f(x):
        with contextlib.suppress(TypeError):
            float(x)
        raise ValueError("the function's own")

    with pytest.raises(ValueError, match="the function's own"):
        gorg.jit(f)(1.0)
