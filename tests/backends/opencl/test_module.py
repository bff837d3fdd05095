"""What holds of the generated source and launches, which needs no device."""

import pytest

import gorg
from benchmarks import gpu
from gorg.backends import effort
from gorg.backends.opencl import module
from gorg.backends.opencl.target import Target
from gorg.compiler.freeze import freeze
from gorg.compiler.lower import Lowering
from gorg.ir import pipeline, regions
from gorg.ir.stages import HostCall
from gorg.types import sizes
from gorg.types.dtypes import F32, F64
from tests.ir.programs import program_of, temporaries
from tests.ops.cases import FAMILIES
from tests.ops.test_cases import with_gradients


def program_for(target, inputs, outputs):
    frozen = freeze(inputs, outputs, {})
    lowered = Lowering(frozen, frozen.signature().symbols)
    return pipeline.optimize(lowered.builder.steps, lowered.interface, target.tuning)


def generate(inputs, outputs, **limits):
    target = Target(**limits)
    return module.generate(program_for(target, inputs, outputs), target)


@pytest.mark.sample(family=sorted(FAMILIES.keys() - {"decompositions", "linalg"}))
@pytest.mark.parametrize("family", FAMILIES)
def test_only_decompositions_need_the_host_and_no_op_more_precision_than_its_own(family):
    for case in FAMILIES[family]:
        inputs = case.inputs(F32 if F32 in case.dtypes else min(case.dtypes, key=str))
        outputs = with_gradients(case, inputs)
        has_f64 = any(node.dtype == F64 for node in (*inputs, *outputs))
        launches = regions.walk(program_of(inputs, outputs).launches)
        on_host = [x for x in launches if isinstance(x, HostCall) and not x.is_effect]
        assert family == "decompositions" or not on_host, case
        assert has_f64 or "double" not in generate(inputs, outputs).text, case


def test_kernels_that_differ_only_in_their_buffers_are_built_once():
    x, w = gorg.input("x", "f32[n, 64]"), gorg.input("w", "f32[64, 64]")
    generated = generate([x, w], [gorg.tanh(gorg.tanh(gorg.tanh(x @ w) @ w) @ w)])
    assert len(generated.steps) == 3
    assert generated.text.count("void contraction_") == 1


@pytest.mark.parametrize("name", gpu.CASES)
def test_a_heavy_kernel_has_a_group_for_each_compute_unit(name):
    case, target = gpu.CASES[name], Target(compute_units=132)
    inputs = case.inputs()
    program = program_for(target, inputs, [case.function(gorg, *inputs)])
    values = {symbol: case.sizes[str(symbol)] for symbol in program.interface.symbols}
    steps = module.generate(program, target).steps
    works = [sizes.evaluate(effort.work(step.launch), values) for step in steps]
    for step, work in zip(steps, works, strict=True):
        if work > sum(works) / 100:
            assert sizes.evaluate(step.grid.groups, values) >= target.compute_units, step.function


def test_a_reduction_that_turns_out_to_have_many_results_takes_one_pass_and_no_memory():
    x, target = gorg.input("x", "f32[n, m]"), Target()
    program = program_for(target, [x], [x.sum(1)])
    values = dict.fromkeys(program.interface.symbols, 100_000)
    steps = module.generate(program, target).steps
    assert [sizes.evaluate(step.grid.groups, values) for step in steps] == [100_000, 0, 0]
    assert [sizes.evaluate(buffer.length, values) for buffer in temporaries(program)] == [0]
