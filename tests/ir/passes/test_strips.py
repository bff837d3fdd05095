"""Matrices of all pairs are computed a strip at a time, and are never stored whole."""

import numpy as np
import pytest

import gorg
from gorg import nn
from gorg.backends.llvm.backend import LlvmBackend
from gorg.ir import expr, regions
from gorg.ir.kernels import byte_count
from gorg.ir.passes import strip_loops
from gorg.ir.regions import Loop
from gorg.types import sizes
from tests.ir.programs import count, program_of
from tests.ir.races import check_strips
from tests.random_graphs.checking import with_cached_side
from tests.random_graphs.guards import guarded

LARGE = {"b": 1, "h": 8, "n": 4096, "m": 4096, "d": 64}
HEADS = "f32[b, 8, n, 64]"


def inputs_of(*types):
    return [gorg.input(f"x{k}", text) for k, text in enumerate(types)]


def with_gradients(y, sources):
    """They have to wait for the whole of `y`."""
    y = y.astype(np.float32) if y.dtype == np.float16 else y
    return [y, *gorg.gradients(gorg.sqrt(1 + (y * y).sum()), sources)]


def planned(inputs, outputs):
    return program_of(inputs, outputs, cached_side=LlvmBackend().tuning.cached_side)


def mebibytes(program):
    values = {sizes.Symbol(name): value for name, value in LARGE.items()}
    slots = (max(sizes.evaluate(byte_count(x), values) for x in slot) for slot in program.slots)
    return sum(slots) / 2**20


def loops(program):
    return [x for x in regions.walk(program.launches) if isinstance(x, Loop)]


def by_hand(q, k, v):
    scores = q @ k.mT
    weights = gorg.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def distances(x, y):
    return (x * x).sum(-1)[:, None] - 2 * x @ y.T + (y * y).sum(-1)


def repeated(q, k, v):
    return gorg.fori_loop(0, 2, lambda _, q: nn.attention(q, k, v), q)


ATTENTIONS = {
    "concrete": (nn.attention, *["f32[1, 8, 4096, 64]"] * 3),
    "symbolic": (nn.attention, *["f32[b, h, n, d]"] * 3),
    "other keys": (nn.attention, HEADS, *["f32[b, 8, m, 64]"] * 2),
    "shared keys": (nn.attention, HEADS, *["f32[b, 1, n, 64]"] * 2),
    "f16": (nn.attention, *["f16[b, 8, n, 64]"] * 3),
    "padding": (nn.attention, *[HEADS] * 3, "bool[b, 1, 1, n]"),
    "bias": (nn.attention, *[HEADS] * 3, "f32[n, n]"),
    "dropout": (lambda *qkv: nn.attention(*qkv, causal=True, dropout_p=0.1), *[HEADS] * 3),
    "by hand": (by_hand, *[HEADS] * 3),
    "in a loop": (repeated, *[HEADS] * 3),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_and_its_gradient_store_no_scores(name):
    function, *types = ATTENTIONS[name]
    inputs = inputs_of(*types)
    y = function(*inputs)
    # One copy of the scores takes 512 MiB, and one of the queries 8.
    assert mebibytes(planned(inputs, [y])) < 32
    assert mebibytes(planned(inputs, with_gradients(y, inputs[:3]))) < 128


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: gorg.exp(-distances(x, y)) @ y[:, 0],
        lambda x, y: x[:, 0] @ gorg.exp(-distances(x, y)),
        lambda x, y: distances(x, y).argmin(-1),
        lambda x, y: distances(x, y).argmin(0),
        lambda x, y: ((x[:, None] - y) ** 2).sum(-1).argmin(-1),
    ],
)
def test_nor_is_any_other_matrix_of_all_pairs_stored(function):
    inputs = inputs_of("f32[n, 16]", "f32[m, 16]")
    assert mebibytes(planned(inputs, [function(*inputs)])) < 4  # The matrix takes 64.


def test_a_gradient_that_need_not_wait_computes_the_scores_once():
    inputs = inputs_of(*[HEADS] * 3)
    y = nn.attention(*inputs)
    assert count(planned(inputs, gorg.gradients((y * y).sum(), inputs)), "exp") == 1


def test_one_that_waits_computes_them_again_but_not_their_maxima():
    inputs = inputs_of(*[HEADS] * 3)
    program = planned(inputs, with_gradients(nn.attention(*inputs), inputs))
    nests = [nest for kernel in program.kernels for nest in kernel.nests]
    assert count(program, "exp") == 2
    assert [x.kind for nest in nests for x in nest.reductions].count("max") == 1


def test_scores_that_take_long_to_compute_are_stored_for_the_gradient():
    inputs = inputs_of(*["f32[n, 1024]"] * 3)
    assert count(planned(inputs, with_gradients(nn.attention(*inputs), inputs)), "exp") == 1


def iterated(x, y):
    kernel = gorg.exp(-distances(x, y))
    u = x[:, 0]
    for _ in range(4):
        u = 1 / (kernel @ (1 / (u @ kernel)))
    return [u]


def layers(x, first, second):
    return with_gradients(gorg.tanh(x @ first) @ second, [first, second])


@pytest.mark.parametrize(
    ("function", "types"),
    [
        (lambda *qkv: [nn.attention(*qkv)], ["f32[8, 4, 128, 64]"] * 3),
        (lambda *qkv: [nn.attention(*qkv)], ["f32[b, 8, 1, 64]", HEADS, HEADS]),
        (lambda x, y: [(d := distances(x, y)), d.min(-1)], ["f32[n, 16]", "f32[m, 16]"]),
        (lambda x: [((s := x @ x.T) * s.T).max(-1)], ["f32[n, 16]"]),
        (iterated, ["f32[n, 16]", "f32[m, 16]"]),
        (layers, ["f32[n, 16]", "f32[16, 256]", "f32[256, 10]"]),
        (layers, ["f32[n, 256]", "f32[256, 1024]", "f32[1024, 256]"]),
        (layers, ["f32[n, d]", "f32[d, h]", "f32[h, m]"]),
    ],
)
def test_what_would_gain_nothing_is_left_whole(function, types):
    inputs = inputs_of(*types)
    assert not loops(planned(inputs, function(*inputs)))


def test_the_work_of_the_pass_is_linear_in_the_layers(monkeypatch):
    def rewrites(depth):
        (x,) = inputs_of(HEADS)
        y = x
        for _ in range(depth):
            y = nn.attention(y, y, y)
        calls.clear()
        assert len(loops(planned([x], with_gradients(y, [x])))) >= 2 * depth
        return len(calls)

    calls = []
    rewrite = expr.rewrite
    monkeypatch.setattr(expr, "rewrite", lambda *a, **k: calls.append(0) or rewrite(*a, **k))
    assert rewrites(8) < 2.2 * rewrites(4)


def arrays_for(inputs, **lengths):
    random = np.random.default_rng(0)
    shapes = ([lengths.get(str(size), size) for size in x.shape] for x in inputs)
    return [random.standard_normal(shape) for shape in shapes]


def in_strips(inputs, outputs):
    """With strips of a few rows, and a page that cannot be read beside each buffer."""
    with with_cached_side(12), guarded():
        executable = gorg.compile(inputs, outputs)
        assert "loop" in executable.explain()
    return executable


def assert_agrees(executable, inputs, outputs, arrays):
    expected = gorg.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))
    for found, wanted in zip(executable(*arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-10, 1e-12)


@pytest.mark.sample(keys=["b, 3"])
@pytest.mark.parametrize("keys", ["b, 3", "b, 1", "1, 1"])
def test_any_number_of_rows_gives_the_same_values(keys):
    inputs = inputs_of("f64[b, 3, n, 4]", *[f"f64[{keys}, m, 4]"] * 2)
    outputs = with_gradients(nn.attention(*inputs, causal=True), inputs)
    executable = in_strips(inputs, outputs)
    for b, n, m in [(2, 37, 41), (1, 1, 9), (2, 8, 3), (0, 5, 5), (2, 0, 5), (2, 5, 0)]:
        assert_agrees(executable, inputs, outputs, arrays_for(inputs, b=b, n=n, m=m))


@pytest.mark.sample(rows=["n"])
@pytest.mark.parametrize("rows", ["n", 64, 67, 129])
def test_sums_over_runs_of_strips_take_each_row_once_on_any_threads(rows, monkeypatch):
    x, y = inputs = inputs_of(f"f64[{rows}, 4]", "f64[900, 4]")
    near = gorg.exp(-distances(x, y))
    outputs = [near.T @ x, near.max(0), near.sum(), near.cumsum(-1).sum(-1)]
    executables = []
    for threads in "12":
        monkeypatch.setenv("GORG_NUM_THREADS", threads)
        executables.append(in_strips(inputs, outputs))
    for n in (1, 65, 67, 129, 530):
        arrays = arrays_for(inputs, n=n)
        assert_agrees(executables[0], inputs, outputs, arrays)
        for one, two in zip(*(executable(*arrays) for executable in executables), strict=True):
            np.testing.assert_array_equal(one, two)


def test_nan_and_infinities_reach_the_same_elements():
    inputs = inputs_of(*["f64[2, 50, 4]"] * 3)
    y = nn.attention(*inputs, causal=True)
    outputs = [y, *gorg.gradients(gorg.where(gorg.isfinite(y), y, 0).sum(), inputs)]
    executable = in_strips(inputs, outputs)
    for which in range(3):
        arrays = arrays_for(inputs)
        arrays[which][0, 47, 1] = np.nan
        arrays[which][1, 20, 2] = np.inf
        with np.errstate(all="ignore"):
            assert_agrees(executable, inputs, outputs, arrays)


def test_dropout_drops_the_same_weights_when_they_are_computed_again():
    inputs = inputs_of(*["f64[2, 50, 4]"] * 3)
    outputs = with_gradients(nn.attention(*inputs, dropout_p=0.5), inputs)
    with with_cached_side(12):
        executables = [gorg.compile(inputs, outputs, backend=name) for name in ("llvm", "numpy")]
        assert "loop" in executables[0].explain()
    results = []
    for executable in executables:
        gorg.random.seed(0)
        results.append(executable(*arrays_for(inputs)))
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-10, 1e-12)


def test_a_diagonal_beside_a_sum_of_each_row():
    def loss(a, b):
        scores = a @ b.T
        return np.log(np.exp(scores).sum(1)) - np.diagonal(scores), np.trace(scores)

    a, b = np.random.default_rng(0).normal(size=(2, 2048, 8)) / 3
    for found, expected in zip(gorg.jit(loss)(a, b), loss(a, b), strict=True):
        np.testing.assert_allclose(found, expected, 1e-12)


def reductions_of_pairs(x, y):
    near = gorg.exp(-distances(x, y))
    return [near.T @ x, near.max(0), near.sum(), near.argmin(-1), near.cumsum(-1).sum(-1)]


def stacked_steps(q, k, v):
    return gorg.scan(lambda q, _: (nn.attention(q, k, v),) * 2, q, gorg.arange(2))


def attention_gradients(*qkv):
    return with_gradients(nn.attention(*qkv, causal=True), qkv)


SHARED = {
    "pairs": (reductions_of_pairs, "f64[{n}, 2]", "f64[m, 2]"),
    "joined": (lambda x, y: [gorg.concat([by_hand(x, y, y), x])], "f64[{n}, 2]", "f64[m, 2]"),
    "reshaped": (lambda x, y: [by_hand(x, y, y).reshape(-1)], "f64[b, {n}, 2]", "f64[b, m, 2]"),
    "carried": (lambda *qkv: [repeated(*qkv)], "f64[b, {n}, 2]", *["f64[b, m, 2]"] * 2),
    "stacked": (stacked_steps, "f64[b, {n}, 2]", *["f64[b, m, 2]"] * 2),
    "gradient": (attention_gradients, "f64[b, 3, {n}, 2]", *["f64[b, 3, m, 2]"] * 2),
    "shared keys": (attention_gradients, "f64[b, 3, {n}, 2]", *["f64[1, 1, m, 2]"] * 2),
}


def program_in_strips(inputs, outputs, updates=None):
    machine = LlvmBackend().tuning.machine
    return program_of(inputs, outputs, updates, cached_side=12, machine=machine, few_outputs=64)


def lengths(**named):
    return {sizes.Symbol(name): value for name, value in named.items()}


@pytest.mark.parametrize("rows", ["n", 67])
@pytest.mark.parametrize("name", SHARED)
def test_no_turn_touches_what_another_writes(name, rows):
    function, *types = SHARED[name]
    inputs = inputs_of(*(text.format(n=rows) for text in types))
    program = program_in_strips(inputs, list(function(*inputs)))
    counts = (0, 1, 2, 7, 16, 65, 67, 130) if rows == "n" else (rows,)
    assert sum(check_strips(program, lengths(b=2, n=n, m=5)) for n in counts) > 1


def test_nor_where_the_result_replaces_a_variable_that_all_turns_read():
    x = gorg.variable(np.zeros((67, 2)))
    program = program_in_strips([], [], {x: by_hand(x, x, x)})
    assert check_strips(program, {}) > 1


def test_strips_that_wrote_their_overlap_would_be_found(monkeypatch):
    def whole(*parts, skipped, **more):
        return regions.Window(*parts, skipped=(0,) * len(skipped), **more)

    monkeypatch.setattr(strip_loops, "Window", whole)
    x, y = inputs = inputs_of("f64[67, 2]", "f64[m, 2]")
    with pytest.raises(AssertionError, match="two turns write it"):
        check_strips(program_in_strips(inputs, [by_hand(x, y, y)]), lengths(m=5))
