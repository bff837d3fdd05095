"""Which kernels a graph becomes. Nothing here runs them."""

import numpy as np
import pytest

import gorg
from gorg.ir import expr, printing
from gorg.ir.stages import Check, HostCall
from gorg.types import sizes
from tests.ir.programs import count, kinds, program_of, temporaries
from tests.random_graphs import Mirror


@pytest.fixture
def x():
    return gorg.input("x", "f32[n, m]")


def test_elementwise_ops_are_one_loop(x):
    program = program_of([x], [gorg.tanh(x * 2 + 1) * gorg.exp(-x)])
    ((nest,),) = (kernel.nests for kernel in program.kernels)
    assert [str(axis.extent) for axis in nest.axes] == ["m*n"]
    assert not program.slots


def test_a_shared_costly_value_is_computed_once_and_not_stored(x):
    y = gorg.exp(x)
    program = program_of([x], [y + 1, y * y])
    assert (kinds(program), count(program, "exp"), program.slots) == (["map"], 1, ())


def test_a_costly_value_is_not_recomputed_under_a_broadcast(x):
    row = gorg.input("row", "f32[m]")
    program = program_of([x, row], [x + gorg.exp(row)])
    assert [buffer.shape for buffer in temporaries(program)] == [row.type.shape.sizes]


def test_a_cheap_value_is_recomputed_under_a_broadcast(x):
    row = gorg.input("row", "f32[m]")
    assert kinds(program_of([x, row], [x + 2 * row])) == ["map"]


def test_views_cost_no_kernel(x):
    assert kinds(program_of([x], [gorg.flip(x.T[1:, ::2], 0)[None] + 1])) == ["map"]


def test_the_divisions_of_reshapes_cancel():
    x = gorg.input("x", "f32[n, 6, 4]")
    (kernel,) = program_of([x], [gorg.exp(x.reshape(-1, 8)).reshape(-1, 2, 12) + 1]).kernels
    assert not any(map(sizes.compounds, expr.indices(kernel.nests[0].values)))


def test_a_slice_of_a_concatenation_reads_only_its_part():
    a, b = gorg.input("a", "f32[n]"), gorg.input("b", "f32[m]")
    program = program_of([a, b], [gorg.concat([a, b])[: a.shape[0]] * 2])
    assert [kernel.reads for kernel in program.kernels] == [[program.interface.inputs[0].buffer]]
    assert count(program, "select") == 0


@pytest.mark.parametrize("function", [gorg.nn.softmax, gorg.nn.log_softmax])
def test_softmax_is_one_row_kernel(x, function):
    program = program_of([x], [function(x)])
    assert (kinds(program), program.slots) == (["row"], ())


def test_layer_norm_and_its_gradient_are_one_row_kernel(x):
    g = gorg.input("g", "f32[n, m]")
    centred = x - gorg.mean(x, -1, keepdims=True)
    y = centred * gorg.rsqrt(gorg.mean(centred * centred, -1, keepdims=True) + 1e-5)
    program = program_of([x, g], [y, gorg.gradients(y, x, seed=g)])
    assert (kinds(program), program.slots) == (["row"], ())


def test_a_row_that_does_not_fit_scratch_is_a_temporary(x):
    program = program_of([x], [gorg.nn.softmax(x)], fits_scratch=lambda row: not row.shape)
    assert kinds(program) == ["row"]
    assert [buffer.shape for buffer in temporaries(program)] == [x.type.shape.sizes]


def test_reductions_down_columns_are_not_rows(x):
    assert "row" not in kinds(program_of([x], [gorg.nn.softmax(x, 0)]))


def test_sibling_reductions_share_a_loop(x):
    (kernel,) = program_of([x], [x.sum(-1), (x * x).sum(-1), x.max(-1)]).kernels
    assert [reduction.kind for reduction in kernel.nests[0].reductions] == ["sum", "sum", "max"]


def test_rows_wait_for_a_later_operand_even_if_they_have_consumers(x):
    other = gorg.input("other", "f32[k]")
    shifted = x - x.max(-1, keepdims=True)
    outputs = [shifted.sum(), gorg.exp(shifted * other.sum()).sum(-1)]
    program = program_of([x, other], outputs)
    assert kinds(program) == ["reduce", "row", "reduce"]


def test_cross_entropy_and_its_gradient_pass_over_the_logits_once(x):
    labels = gorg.input("labels", "i64[n]")
    loss = gorg.nn.cross_entropy(x, labels)
    program = program_of([x, labels], [loss, gorg.gradients(loss, x)])
    logits = program.interface.inputs[0].buffer
    assert [k.kind for k in program.kernels if logits in k.reads] == ["row"]


def test_a_layer_is_a_contraction_with_an_epilogue(x):
    w, b = gorg.input("w", "f32[k, m]"), gorg.input("b", "f32[k]")
    program = program_of([x, w, b], [gorg.nn.relu(x @ w.T + b)])
    assert (kinds(program), program.slots) == (["contraction"], ())


def test_the_operand_of_a_contraction_is_computed_once(x):
    w = gorg.input("w", "f32[m, k]")
    assert kinds(program_of([x, w], [(x + 1) @ w])) == ["map", "contraction"]


def test_the_weight_gradient_of_a_batched_product_is_one_contraction():
    x, w = gorg.input("x", "f32[b, t, k]"), gorg.input("w", "f32[k, n]")
    g = gorg.input("g", "f32[b, t, n]")
    program = program_of([x, w, g], [gorg.gradients(x @ w, w, seed=g)])
    assert (kinds(program), program.slots) == (["contraction"], ())
    assert [str(axis.extent) for axis in program.kernels[0].nests[0].reduced] == ["b*t"]


def test_a_sum_that_the_user_wrote_keeps_its_accuracy():
    a, b = gorg.input("a", "f32[s, m, k]"), gorg.input("b", "f32[s, k, n]")
    assert kinds(program_of([a, b], [(a @ b).sum(0)])) == ["contraction", "reduce"]


def test_batch_axes_that_only_the_left_operand_has_become_rows():
    x, w = gorg.input("x", "f32[b, t, k]"), gorg.input("w", "f32[k, n]")
    (kernel,) = program_of([x, w], [x @ w]).kernels
    assert [str(axis.extent) for axis in kernel.nests[0].contraction.rows] == ["b*t"]


def test_a_long_sum_with_few_results_is_split_into_fixed_chunks(x):
    program = program_of([x], [x.sum()], few_outputs=4, chunk=1000)
    assert kinds(program) == ["reduce", "reduce"]
    assert [str(b.shape[0]) for b in temporaries(program)] == ["(m*n + 999)//1000"]


def test_a_gather_and_its_gradient_share_one_check(x):
    indices = gorg.input("indices", "i32[k]")
    total = gorg.exp(x[indices]).sum()
    program = program_of([x, indices], [total, gorg.gradients(total, x)])
    assert sum(isinstance(launch, Check) for launch in program.launches) == 1


def test_a_host_call_comes_after_the_check_of_what_it_is_given():
    x, order = gorg.input("x", "f32[3]"), gorg.variable(np.arange(3))
    moved = order + 1
    program = program_of([x], [Mirror()(x[moved])], {order: moved})
    assert [type(x) for x in program.launches if x not in program.kernels] == [Check, HostCall]


def test_no_kernel_takes_more_arguments_than_a_device_promises():
    inputs = [gorg.input(f"x{k}", "f32[n]") for k in range(147)]
    a, b, c = (sum(inputs[k + 3 :: 3], inputs[k]) for k in range(3))
    program = program_of(inputs, [gorg.where(a > 0, b, c)])
    assert max(len(kernel.buffers) for kernel in program.kernels) <= 48


def test_the_text_of_a_program_defines_each_value_before_its_use():
    x, w = gorg.input("x", "f32[n, 4]"), gorg.input("w", "f32[4, 3]")
    heading, *rest = printing.show(program_of([x, w], [gorg.nn.relu(x @ w + 1)])).splitlines()
    assert heading.startswith("contraction_0: matmul, add, relu    test_fusion.py:")
    assert rest == [
        "  for i0 < n, i1 < 3",
        "    r0 = dot over i2 < 4 of (in0[4*i0 + i2] * in1[i1 + 3*i2])",
        "    v0 = (r0 + 1.0)",
        "    out0[3*i0 + i1] = select((v0 <= 0.0), 0.0, v0)",
    ]


def test_a_long_product_with_few_results_is_cut_into_chunks(compiled_backend):
    a, b = gorg.input("a", "f64[n, 9]"), gorg.input("b", "f64[n, 20]")
    compiled = gorg.compile([a, b], a.T @ b + 1, backend=compiled_backend)
    assert [kernel.name.partition("_")[0] for kernel in compiled.kernels] == [
        "contraction",
        "reduce",
    ]
    for rows in (0, 1, 2048, 5000):
        x, y = (np.random.default_rng(0).standard_normal((rows, width)) for width in (9, 20))
        np.testing.assert_allclose(compiled(x, y), x.T @ y + 1, 1e-10)
