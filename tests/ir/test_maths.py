"""gorg's own maths functions, compiled for every CPU that this machine can run."""

import functools
import importlib.util
from pathlib import Path

import numpy as np
import pytest

from gorg.ir import expr, maths
from gorg.types.dtypes import F32, F64


def _load_tool():
    path = Path(__file__).parents[2] / "tools" / "measure_ulp.py"
    spec = importlib.util.spec_from_file_location("measure_ulp", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


tool = _load_tool()
compiled = functools.cache(tool.compile_function)
every_cpu = pytest.mark.parametrize("cpu", tool.runnable_cpus())
every_dtype = pytest.mark.parametrize("dtype", tool.DTYPES)
inf, nan = np.inf, np.nan

EXACT = {
    "exp": [(0.0, 1), (-0.0, 1), (inf, inf), (-inf, 0.0), (1e4, inf), (-1e4, 0.0)],
    "expm1": [(0.0, 0.0), (-0.0, -0.0), (inf, inf), (-inf, -1), (1e4, inf), (1e-40, 1e-40)],
    "log": [(1, 0.0), (0.0, -inf), (-0.0, -inf), (inf, inf), (-inf, nan), (-1e-40, nan)],
    "log1p": [(0.0, 0.0), (-0.0, -0.0), (-1, -inf), (inf, inf), (-2, nan), (1e-20, 1e-20)],
    "tanh": [(0.0, 0.0), (-0.0, -0.0), (inf, 1), (-inf, -1), (20, 1), (1e-40, 1e-40)],
}


@every_cpu
@every_dtype
@pytest.mark.parametrize("name", maths.OWN)
def test_within_4_ulp(name, dtype, cpu):
    if dtype == "f64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("NumPy has no type wider than f64 here")
    x = tool.arguments(dtype, 10_000)
    errors = tool.ulp_errors(name, x, compiled(name, dtype, cpu)(x))
    assert errors.max() <= 4, f"{name}({x[errors.argmax()]!r})"


@every_cpu
@every_dtype
@pytest.mark.parametrize("name", maths.OWN)
def test_exact_values(name, dtype, cpu):
    x, expected = np.array([*EXACT[name], (nan, nan)], tool.DTYPES[dtype]).T
    result = compiled(name, dtype, cpu)(x)
    np.testing.assert_array_equal(result, expected)
    zero = expected == 0
    np.testing.assert_array_equal(np.signbit(result[zero]), np.signbit(expected[zero]))


@every_cpu
@every_dtype
def test_results_stay_in_range(dtype, cpu):
    x = np.linspace(0, 50, 100_000, dtype=tool.DTYPES[dtype])
    tanh = compiled("tanh", dtype, cpu)
    assert tanh(x).max() == 1
    np.testing.assert_array_equal(tanh(-x), -tanh(x))
    assert compiled("expm1", dtype, cpu)(-x).min() == -1
    assert compiled("exp", dtype, cpu)(-x).max() == 1


@every_cpu
def test_log_of_a_subnormal(cpu):
    (result,) = compiled("log", "f32", cpu)(np.array([1e-40], np.float32))
    assert result == pytest.approx(-92.1034, abs=5e-5)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_inlining_leaves_only_the_backends_functions(dtype):
    nested = expr.load(expr.Buffer(dtype, ()), ())
    for name in ("sin", *maths.OWN):
        nested = expr.apply(name, nested)
    nodes = expr.walk(maths.inline_functions([nested]))
    used = {node.primitive for node in nodes if isinstance(node, expr.Apply)}
    assert used - set(expr.PRIMITIVES) == {"sin"}
    assert not used & {"min", "max", "round", "floor", "cast"}
    assert {node.dtype for node in nodes if node.dtype.kind == "f"} == {dtype}
