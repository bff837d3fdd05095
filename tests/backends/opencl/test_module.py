"""What holds of the generated source and launches, which needs no device."""

import attrs
import pytest

import gorg
from gorg.backends.opencl import module
from gorg.backends.opencl.target import Target
from gorg.ir import regions
from gorg.ir.stages import HostCall
from gorg.types.dtypes import F32, F64
from tests.ir.programs import program_of
from tests.ops.cases import FAMILIES
from tests.ops.test_cases import with_gradients


def generate(inputs, outputs, **limits):
    target = Target(**limits)
    tuning = attrs.asdict(target.tuning, recurse=False)
    return module.generate(program_of(inputs, outputs, **tuning), target)


@pytest.mark.sample(family=sorted(FAMILIES.keys() - {"linalg"}))
@pytest.mark.parametrize("family", FAMILIES)
def test_no_built_in_op_needs_the_host_or_more_precision_than_its_own(family):
    for case in FAMILIES[family]:
        inputs = case.inputs(F32 if F32 in case.dtypes else min(case.dtypes, key=str))
        outputs = with_gradients(case, inputs)
        has_f64 = any(node.dtype == F64 for node in (*inputs, *outputs))
        launches = regions.walk(program_of(inputs, outputs).launches)
        assert all(x.is_effect for x in launches if isinstance(x, HostCall)), case
        assert has_f64 or "double" not in generate(inputs, outputs).text, case


def test_kernels_that_differ_only_in_their_buffers_are_built_once():
    x, w = gorg.input("x", "f32[n, 64]"), gorg.input("w", "f32[64, 64]")
    generated = generate([x, w], [gorg.tanh(gorg.tanh(gorg.tanh(x @ w) @ w) @ w)])
    assert len(generated.steps) == 3
    assert generated.text.count("void contraction_") == 1
