"""Every row of the table of cases, compiled and compared with `do`."""

import itertools
import platform

import llvmlite.binding
import numpy as np
import pytest

import gorg
from gorg.types.dtypes import (
    ANY,
    BF16,
    BOOL,
    C64,
    C128,
    F16,
    F32,
    F64,
    I32,
    NAMES,
    U8,
)
from tests.ops.cases import CASES, ELEMENTWISE, FAMILIES
from tests.ops.checks import assert_same
from tests.ops.test_cases import DTYPES, SIZES, special_values, with_gradients

every_family = pytest.mark.parametrize("family", FAMILIES)
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=NAMES.get)


def executable_cpus():
    """The CPUs, other than its own, whose code this host can run."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return []
    features = llvmlite.binding.get_host_cpu_features()
    needed = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
    return ["x86-64"] + ["haswell"] * all(features.get(feature) for feature in needed)


class Batch:
    """Cases as the outputs of one executable, since each compile has a fixed cost."""

    def __init__(self, cases, dtype, backend, *, gradients=False):
        self.cases, self.dtype, self.backend, self.inputs = cases, dtype, backend, {}
        outputs = {}
        for case in cases:
            inputs = [self._input(case, k) for k in range(len(case.operands))]
            outputs[case.name] = with_gradients(case, inputs, order=int(gradients))
        self.compiled, self.interpreted = (
            gorg.compile(list(self.inputs.values()), outputs, backend=name)
            for name in (backend, "numpy")
        )

    def _input(self, case, position):
        operand = case.operands[position]
        new = gorg.input(f"x{len(self.inputs)}", operand.type_in(self.dtype))
        return self.inputs.setdefault((operand, position), new)

    def failures(self, values, where):
        results, expected = self.compiled(*values), self.interpreted(*values)
        for case in self.cases:
            for k, pair in enumerate(zip(results[case.name], expected[case.name], strict=True)):
                rounding = "order" if k else case.rounding_in(self.dtype)
                try:
                    assert_same(*pair, rounding, self.backend, signed_zeros=case.signed_zeros)
                except AssertionError as error:
                    yield f"{case}, {f'gradient {k}' if k else 'value'}, {where}: {error}"

    def failures_at_each_size(self):
        for sizes in SIZES:
            values = [operand.value(self.dtype, sizes, seed) for operand, seed in self.inputs]
            if all(sizes["n"] >= case.least for case in self.cases):
                yield from self.failures(values, sizes)
            else:
                with pytest.raises(gorg.TypeCheckError, match="n is"):
                    self.compiled(*values)

    def failures_at_special_values(self):
        """Each pair of them, for the first two operands whose dtype is under test."""
        special = special_values(self.dtype, subnormals=self.backend != "opencl")
        grids = [grid.ravel() for grid in np.meshgrid(special, special)]
        flags = np.random.default_rng(0).random((2, len(grids[0]))) < 0.5
        values = [(grids if x.is_generic else flags)[k % 2] for x, k in self.inputs]
        for shift in range(17):  # So that each pair visits every lane of a vector.
            yield from self.failures([np.roll(value, shift) for value in values], "special")


def check(cases, dtype, backend, *, gradients=False):
    """Compare a backend with `do`, and name every case that differs."""
    cases = sorted((case for case in cases if dtype in case.dtypes), key=lambda case: case.least)
    failures = {}
    for _, group in itertools.groupby(cases, key=lambda case: case.least):
        batch = Batch(list(group), dtype, backend, gradients=gradients)
        found = batch.failures_at_each_size()
        if not gradients and set(cases) <= set(ELEMENTWISE):
            found = itertools.chain(found, batch.failures_at_special_values())
        for failure in found:
            failures.setdefault(failure.partition(",")[0], failure)
    assert not failures, "\n".join([f"these differ: {list(failures)}", *failures.values()])


STRUCTURAL = [
    pytest.param(family, dtype, id=f"{family}-{NAMES[dtype]}")
    for family, cases in FAMILIES.items()
    for dtype in (I32, U8, BOOL, F16, BF16, C64)
    if cases is not ELEMENTWISE and any(dtype in case.dtypes for case in cases)
]


@pytest.mark.sample(dtype=list(ANY - {BF16, C128}))
@pytest.mark.opencl_sample(dtype=[F32])
@every_dtype
def test_compiled_elementwise_ops_match_do(dtype, compiled_backend):
    check(ELEMENTWISE, dtype, compiled_backend)


@pytest.mark.opencl_sample(family=["control"])
@every_family
def test_compiled_values_and_gradients_match_do(family, compiled_backend):
    check(FAMILIES[family], F32, compiled_backend, gradients=True)


@pytest.mark.sample(family=["elementwise", "products"])
@every_family
def test_compiled_values_and_gradients_match_do_in_f64(family):
    check(FAMILIES[family], F64, "llvm", gradients=True)


@pytest.mark.sample(family=["reductions", "products"], dtype=[C64])
@pytest.mark.parametrize("dtype", [C64, C128], ids=NAMES.get)
@every_family
def test_compiled_complex_values_and_gradients_match_do(family, dtype):
    check(FAMILIES[family], dtype, "llvm", gradients=True)


@pytest.mark.sweep
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"elementwise"}))
def test_values_on_opencl_match_do_in_f64(family, opencl):
    check(FAMILIES[family], F64, opencl)


@pytest.mark.sample(dtype=[I32])
@pytest.mark.sample(family=["sorting"])
@pytest.mark.parametrize(("family", "dtype"), STRUCTURAL)
def test_compiled_values_match_do_in_other_dtypes(family, dtype, compiled_backend):
    check(FAMILIES[family], dtype, compiled_backend)


@pytest.mark.parametrize("cpu", executable_cpus())
class TestOtherCpus:
    @pytest.fixture(autouse=True)
    def _target(self, cpu, monkeypatch):
        monkeypatch.setenv("GORG_CPU", cpu)

    @pytest.mark.sample(cpu=executable_cpus()[:1], dtype=[F32, I32])
    @every_dtype
    def test_elementwise_ops_match_do(self, dtype):
        check(ELEMENTWISE, dtype, "llvm")

    @pytest.mark.sample(cpu=executable_cpus()[:1], family=["products"])
    @every_family
    def test_values_and_gradients_match_do(self, family):
        check(FAMILIES[family], F32, "llvm", gradients=True)

    @pytest.mark.sweep
    @pytest.mark.parametrize("dtype", [F64, I32], ids=NAMES.get)
    def test_values_match_do_in_other_dtypes(self, dtype):
        check([case for case in CASES if case not in ELEMENTWISE], dtype, "llvm")
