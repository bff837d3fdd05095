"""Values, gradients, running statistics, state dicts and initial weights, against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gorg
from gorg import nn
from tests.nn.cases import ACTIVATIONS, CASES, WEIGHTED, results, scrambled

pytestmark = pytest.mark.peer


def their_results(torch, case, layer, arrays):
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    outputs = gorg.tree.leaves(case.call(layer, *inputs))
    wrt = [x for x in inputs if x.requires_grad] + list(getattr(layer, "parameters", list)())
    grads = torch.autograd.grad(sum(y.sin().sum() for y in outputs), wrt, materialize_grads=True)
    return [y.detach().numpy() for y in (*outputs, *grads)]


def assert_all_close(ours, theirs, tolerance):
    for actual, expected in zip(ours, theirs, strict=True):
        assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-4)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_two_training_calls_and_one_of_inference(torch, case, dtype, tolerance):
    if case.name == "Hardsigmoid":  # PyTorch's slope is 1/6 in f32, whatever the dtype.
        tolerance = max(tolerance, 1e-7)
    ours, theirs = case.make(nn, dtype=dtype), case.make(torch.nn, dtype=getattr(torch, dtype))
    is_layer = isinstance(ours, nn.Module)
    if is_layer:
        assert list(ours.state_dict()) == list(theirs.state_dict())
        theirs.load_state_dict(
            {k: torch.tensor(x) for k, x in scrambled(ours.state_dict()).items()}
        )
        ours.load_state_dict(theirs.state_dict())
    inputs = case.inputs(dtype)
    step, infer = (gorg.compile(inputs, results(case, ours, inputs, x)) for x in (True, False))
    for run, batch in [(step, 5), (step, 19), (infer, 7)]:
        arrays = case.values(dtype, n=batch)
        if is_layer:
            theirs.train(run is step)
        assert_all_close(run(*arrays), their_results(torch, case, theirs, arrays), tolerance)
        if is_layer:
            expected = [x.numpy() for x in theirs.state_dict().values()]
            assert_all_close(ours.state_dict().values(), expected, tolerance)


@pytest.mark.parametrize("case", ACTIVATIONS, ids=str)
def test_activations_at_their_kinks_and_far_out(torch, case):
    x = np.array([[-700, -3, -1, 0, 1, 3, 6, 30, 700]], np.float64)
    inputs = case.inputs("float64")
    ours = gorg.compile(inputs, results(case, case.make(nn), inputs, False))(x)
    assert_all_close(ours, their_results(torch, case, case.make(torch.nn), [x]), 1e-7)


@pytest.mark.parametrize("mask", [None, "bool", "float", "causal"])
def test_attention(torch, mask):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2, 3, *shape)) for shape in [(5, 4), (5, 4), (5, 6)]]
    given = {"bool": rng.random((2, 1, 5, 5)) < 0.5, "float": rng.normal(size=(5, 5))}.get(mask)
    if mask == "bool":
        given[0, 0, 2] = False

    def total(*inputs):
        return gorg.sin(nn.attention(*inputs, given, mask == "causal")).sum()

    value, grads = gorg.jit(gorg.value_and_grad(total, (0, 1, 2)))(*arrays)
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    y = torch.nn.functional.scaled_dot_product_attention(
        *inputs, None if given is None else torch.tensor(given), is_causal=mask == "causal"
    )
    expected = y.sin().sum().detach(), *torch.autograd.grad(y.sin().sum(), inputs)
    assert_all_close([value, *grads], [x.numpy() for x in expected], 1e-10)


def assert_alike(ours, theirs):
    """The same quantiles, up to the noise of a thousand draws."""
    levels = np.linspace(0.1, 0.9, 9)
    found, expected = (np.quantile(np.asarray(x), levels) for x in (ours, theirs))
    assert_allclose(found, expected, atol=0.15 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("kind", "args"),
    [
        ("Linear", (30, 9000)),
        ("Conv1d", (4, 9000, 3)),
        ("Conv2d", (6, 9000, 3, 1, 0, 1, 3)),
        ("ConvTranspose2d", (4, 9000, 2)),
        ("Embedding", (40, 40)),
        ("LSTM", (3, 250)),
        ("GRU", (3, 300)),
        ("MultiheadAttention", (40, 4)),
        ("BatchNorm2d", (3,)),
        ("LayerNorm", (3,)),
        ("GroupNorm", (1, 3)),
    ],
)
def test_initial_weights_have_the_same_distribution(torch, kind, args):
    gorg.random.seed(0)
    torch.manual_seed(0)
    ours, theirs = (getattr(library, kind)(*args).state_dict() for library in (nn, torch.nn))
    for name, expected in theirs.items():
        assert_alike(ours[name], expected)


@pytest.mark.parametrize("name", [x for x in nn.init.__all__ if x.endswith(("al_", "m_", "s_"))])
def test_initialisers(torch, name):
    gorg.random.seed(0)
    torch.manual_seed(0)
    expected = getattr(torch.nn.init, name)(torch.empty(50, 20, 3))
    assert_alike(getattr(nn.init, name)(np.empty((50, 20, 3), np.float32)), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_load_as_they_are(torch, dtype):
    theirs = WEIGHTED[-1].make(torch.nn, dtype=getattr(torch, dtype))
    ours = WEIGHTED[-1].make(nn, dtype=dtype)
    ours.load_state_dict(theirs.state_dict(keep_vars=True))
    for found, expected in zip(*(x.state_dict().values() for x in (ours, theirs)), strict=True):
        assert f"torch.{found.dtype}" == str(expected.dtype)
        assert found.astype(np.float64).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_widened(torch, dtype):
    theirs = WEIGHTED[-1].make(torch.nn).to(getattr(torch, dtype))
    ours = WEIGHTED[-1].make(nn)
    ours.load_state_dict(theirs.state_dict(keep_vars=True))
    expected = [x.numpy() for x in theirs.float().state_dict().values()]
    assert_all_close(ours.state_dict().values(), expected, 0)
