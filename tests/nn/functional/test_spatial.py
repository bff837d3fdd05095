"""Convolution and pooling with many settings. The table of op cases has their derivatives."""

import random
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import nn
from tests.ir.programs import count, kinds, program_of, temporaries


def pair(draw, *choices):
    return draw.choice(choices), draw.choice(choices)


def drawn(seed):
    """The name of a function, the shapes of its operands, and its settings."""
    draw = random.Random(seed)
    name = ["conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d", "conv2d"][seed % 5]
    taps, stride, dilation = pair(draw, 1, 2, 3, 4), pair(draw, 1, 1, 2, 3), pair(draw, 1, 1, 2)
    groups, ins, outs = draw.choice([1, 1, 3]), *pair(draw, 1, 2, 5, 17)
    x = (draw.choice([1, 3]), groups * ins, *pair(draw, 7, 8, 11))
    settings = {"stride": stride, "padding": pair(draw, 0, 1, 3), "dilation": dilation}
    if name == "conv2d":
        return name, [x, (groups * outs, ins, *taps)], settings | {"groups": groups}
    if name == "conv_transpose2d":
        extra = tuple(draw.randrange(max(s, d)) for s, d in zip(stride, dilation, strict=True))
        more = {"groups": groups, "output_padding": extra}
        return name, [x, (groups * ins, outs, *taps)], settings | more
    padding = tuple(draw.randint(0, k // 2) for k in taps)
    settings |= {"kernel_size": taps, "padding": padding, "ceil_mode": draw.random() < 0.5}
    if name == "avg_pool2d":
        del settings["dilation"]
        settings["count_include_pad"] = draw.random() < 0.5
    return name, [x], settings


def with_gradients(function):
    def both(*operands):
        value, pull_back = gorg.vjp(function, *operands)
        return value, *pull_back(value + 1)

    return both


def operands_of(shapes):
    """Values are rounded, so that windows have ties."""
    return [np.random.default_rng(0).standard_normal(shape).round(1) for shape in shapes]


def compare_with_do(seed, backend):
    name, shapes, settings = drawn(seed)
    f, values = with_gradients(partial(getattr(nn, name), **settings)), operands_of(shapes)
    inputs = [gorg.input(f"x{k}", dtype=gorg.float64, shape=s) for k, s in enumerate(shapes)]
    if seed % 2:
        inputs[0] = gorg.input("x", dtype=gorg.float64, shape=("n", shapes[0][1], "h", "w"))
    found = gorg.compile(inputs, f(*inputs), backend=backend)(*values)
    for ours, theirs in zip(found, f(*values), strict=True):
        assert_allclose(ours, theirs, 1e-10, 1e-10, strict=True)


@pytest.mark.sample(seed=range(10))
@pytest.mark.parametrize("seed", range(40))
def test_random_settings_on_the_cpu(seed):
    compare_with_do(seed, "llvm")


@pytest.mark.sample(seed=[3])
@pytest.mark.parametrize("seed", range(5))
def test_random_settings_on_opencl(seed, opencl):
    compare_with_do(seed, opencl)


@pytest.mark.parametrize(
    ("image", "weights", "settings"),
    [
        ((7, 6), (32, 17, 5, 3), {}),
        ((9, 8), (66, 2, 5, 4), {"stride": (2, 1), "groups": 2}),
        ((7, 5), (33, 1, 3, 2), {"dilation": (3, 2), "padding": (1, 0)}),
        ((4, 3), (1100, 3, 4, 3), {}),
    ],
)
def test_taps_that_see_only_padding_are_skipped(image, weights, settings, compiled_backend):
    f, channels = with_gradients(partial(nn.conv2d, **settings)), settings.get("groups", 1)
    x = gorg.input("x", dtype=gorg.float64, shape=("n", channels * weights[1], *image))
    w = gorg.input("w", dtype=gorg.float64, shape=weights)
    slope = f(x, w)[1]
    assert count(program_of([x, w], [slope]), "sparse") == 1
    compiled = gorg.compile([x, w], slope, backend=compiled_backend)
    for batch in (0, 1, 11):
        values = operands_of([(batch, *x.shape[1:]), weights])
        assert_allclose(compiled(*values), f(*values)[1], 1e-10, 1e-10, strict=True)


@pytest.mark.peer
@pytest.mark.parametrize(
    ("name", "shapes", "settings"),
    [
        *map(drawn, range(200)),
        ("conv1d", [(2, 4, 9), (6, 2, 4), (6,)], {"padding": "same", "groups": 2}),
        ("conv2d", [(3, 6, 5), (2, 3, 3, 3), (2,)], {"padding": "valid"}),
        ("max_pool1d", [(2, 3, 9)], {"kernel_size": 2}),
        ("avg_pool1d", [(2, 3, 9)], {"kernel_size": 4, "stride": 3, "ceil_mode": True}),
        ("adaptive_avg_pool2d", [(2, 3, 7, 9)], {"output_size": 1}),
        ("adaptive_avg_pool2d", [(2, 3, 7, 9)], {"output_size": (3, 11)}),
        ("adaptive_avg_pool2d", [(3, 7, 9)], {"output_size": (None, 4)}),
        ("interpolate", [(2, 3, 4, 5)], {"scale_factor": (2.0, 3.0)}),
        ("interpolate", [(2, 3, 4, 5)], {"size": (7, 3)}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_values_and_gradients_are_those_of_pytorch(name, shapes, settings):
    import torch

    values = operands_of(shapes)
    tensors = [torch.tensor(x, requires_grad=True) for x in values]
    y = getattr(torch.nn.functional, name)(*tensors, **settings)
    y.backward(y + 1)
    found = with_gradients(partial(getattr(nn, name), **settings))(*values)
    for ours, theirs in zip(found, [y.detach(), *(x.grad for x in tensors)], strict=True):
        assert_allclose(ours, theirs.numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_a_transposed_convolution_keeps_nan_and_infinity_local(stride, backend):
    f = gorg.jit(partial(nn.conv_transpose2d, stride=stride), backend=backend)
    for x, w in [([1, np.inf, 2], [1, 0, 3, 4]), ([1, 0, 2], [1, np.inf, 3, 4])]:
        expected = np.zeros(2 * stride + 4)
        with np.errstate(invalid="ignore"):
            for place, value in enumerate(x):
                expected[place * stride :][:4] += value * np.array(w)
        assert_array_equal(f(np.float64([[[x]]]), np.float64([[[w]]]))[0, 0, 0], expected)


def test_the_first_of_equal_values_takes_the_gradient(backend):
    slope = gorg.jit(gorg.grad(lambda x: nn.max_pool1d(x, 3, 2, 1).sum()), backend=backend)
    assert_array_equal(slope(np.array([-np.inf, -np.inf, 5, 5, np.nan])), [1, 0, 1, 0, 1])


def test_adaptive_pooling_and_resizing_take_symbolic_sizes(backend):
    @gorg.jit(signature="f64[1, 1, h, w] -> (f64[1, 1, 1, 2], f64[1, 1, 1, 3])", backend=backend)
    def f(x):
        return nn.adaptive_avg_pool2d(x, (1, 2)), nn.interpolate(x, (1, 3))

    assert [y.ravel().tolist() for y in f([[[[0, 3, 9]]]])] == [[1.5, 6], [0, 3, 9]]
    assert [y.ravel().tolist() for y in f([[[[1, 2], [3, 4]]]])] == [[2, 3], [1, 1, 2]]


def test_a_convolution_fuses_what_follows_and_needs_no_buffer_of_patches():
    x, w = gorg.input("x", "f32[n, 8, 12, 12]"), gorg.input("w", "f32[16, 8, 3, 3]")
    y = nn.max_pool2d(nn.relu(nn.conv2d(x, w, np.ones(16, np.float32) + w[:, 0, 0, 0])), 2)
    program = program_of([x, w], [y])
    (kernel,) = (k for k in program.kernels if k.kind == "contraction")
    assert kernel.writes[0].shape[1:] == (10, 10, 16)
    assert "reduce" not in kinds(program)
    assert {len(b.shape) == 4 and b.shape[1:] for b in temporaries(program)} <= {
        False, (3, 8, 16), (10, 10, 16)
    }  # fmt: skip


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: nn.conv2d(x[:, :2], w), "conv2d: x has 2 channels, but w takes 3"),
        (lambda x, w: nn.conv2d(x, w[0]), "has no axis -4"),
        (lambda x, w: nn.conv2d(x, w[None]), "w must have 4 axes"),
        (lambda x, w: nn.conv2d(x, w[:, :1], groups=3), "size 4, which 3 groups do not divide"),
        (lambda x, w: nn.conv2d(x, w, w[0, :, 0, 0]), r"bias is f32\[3\], but there are 4"),
        (lambda x, w: nn.conv2d(x[..., :4], w), "window spans 5, more than the padded size, 4"),
        (lambda x, w: nn.conv2d(x, w, stride=0), "stride is an int from 1 up, or 2 of them"),
        (lambda x, w: nn.conv2d(x, w, stride=2, padding="same"), "needs a stride of 1"),
        (lambda x, w: nn.conv2d(x, w, padding="full"), "padding is an int from 0 up"),
        (lambda x, w: nn.max_pool2d(x, 2, padding=2), "at most half of kernel_size"),
        (lambda x, w: nn.interpolate(x, scale_factor=1.5), "scale_factor is an int"),
        (lambda x, w: nn.interpolate(x, 4, mode="bilinear"), "only mode is 'nearest'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(gorg.GorgError, match=message):
        call(gorg.input("x", "f32[n, 3, 9, 9]"), gorg.input("w", "f32[4, 3, 5, 5]"))


@pytest.mark.parametrize(
    "f", [lambda x: nn.conv1d(x, np.ones((1, 1, 3))), lambda x: nn.max_pool1d(x, 3)]
)
def test_an_image_that_is_smaller_than_the_window_is_refused_on_entry(f):
    x = gorg.input("x", "f64[1, n]")
    with pytest.raises(gorg.TypeCheckError, match="n >= 3, but n is 2"):
        gorg.compile([x], f(x))(np.ones((1, 2)))
