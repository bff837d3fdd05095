"""The table of layers, functions and losses. Each row is built from gorg's names or PyTorch's."""

import zlib
from collections.abc import Callable

import attrs
import numpy as np

import gorg
from gorg.types import dtypes

SIZES = {"n": 5, "t": 4, "s": 6}


@attrs.frozen
class Case:
    name: str
    make: Callable
    """From `gorg.nn` or `torch.nn`, and `dtype=`, to a layer."""
    types: str
    """Of its inputs. The dtype `a` is the one under test, and integers are below 3."""
    call: Callable = lambda layer, *inputs: layer(*inputs)

    def __str__(self):
        return self.name

    def inputs(self, dtype):
        name = f"{dtypes.NAMES[np.dtype(dtype)]}["
        types = self.types.replace("a[", name).split("; ")
        return [gorg.input(f"x{k}", text) for k, text in enumerate(types)]

    def values(self, dtype, **sizes):
        rng, arrays = np.random.default_rng(zlib.crc32(self.name.encode())), []
        for node in self.inputs(dtype):
            shape = [(SIZES | sizes).get(str(size), size) for size in node.type.shape.sizes]
            if node.dtype.kind == "b":  # Some of each row is False, so no mask hides all keys.
                arrays.append((rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0))
            else:
                draws = (
                    rng.normal(0.3, 2, shape)
                    if node.dtype in dtypes.FLOAT
                    else rng.integers(0, 3, shape)
                )
                arrays.append(np.asarray(draws, node.dtype))
        return arrays


def layer(name, types, *args, call=None, **keywords):
    kind = name.partition("-")[0]

    def make(nn, **dtype):
        has_weights = any(
            x in kind for x in ("Linear", "Conv", "Norm", "Emb", "LSTM", "GRU", "Att")
        )
        return getattr(nn, kind)(*args, **keywords, **(dtype if has_weights else {}))

    return Case(name, make, types, *[call] if call else [])


def attending(**options):
    """The last inputs are masks, passed by these names."""
    masks = options.pop("masks", ())

    def call(layer, *inputs):
        given = dict(zip(masks, inputs[len(inputs) - len(masks) :], strict=True))
        inputs = inputs[: len(inputs) - len(masks)]
        return layer(*(inputs * 3)[:3], **given, **options)

    return call


def _small_cnn(nn, **dtype):
    features = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False, **dtype), nn.BatchNorm2d(3, **dtype))
    head = nn.Flatten(), nn.Linear(12, 3, **dtype)
    return nn.Sequential(features, nn.ReLU(inplace=True), nn.MaxPool2d(2), *head)


def _twice(layer, x):
    return layer(layer(x) * x)


def _from_state(layer, x, h, c):
    return layer(x, (h, c))


IMAGES = "a[n, 4, 6, 5]"

# fmt: off
WEIGHTED = [
    layer("Linear", "a[n, t, 3]", 3, 4),
    layer("Linear-plain", "a[3]", 3, 2, bias=False),
    layer("Embedding", "i64[n, t]", 4, 3, padding_idx=-3),
    layer("Conv1d", "a[n, 4, 7]", 4, 2, 3, 2, 1, groups=2),
    layer("Conv2d", IMAGES, 4, 3, (3, 2), padding=(1, 0), dilation=(1, 2)),
    layer("ConvTranspose2d", "a[n, 4, 3, 2]", 4, 6, 3, 2, 1, (1, 0), 2, dilation=(1, 2)),
    layer("BatchNorm1d", "a[n, 3]", 3),
    layer("BatchNorm1d-twice", "a[n, 3, t]", 3, 1e-3, 0.3, call=_twice),
    layer("BatchNorm1d-cumulative", "a[n, 3]", 3, momentum=None, affine=False, call=_twice),
    layer("BatchNorm2d", IMAGES, 4),
    layer("BatchNorm2d-untracked", IMAGES, 4, track_running_stats=False),
    layer("LayerNorm", "a[n, t, 7]", 7),
    layer("LayerNorm-axes", "a[n, 2, 3]", (2, 3), bias=False),
    layer("LayerNorm-plain", "a[n, 2, 3]", [2, 3], 0.1, elementwise_affine=False),
    layer("GroupNorm", "a[n, 6, t]", 2, 6),
    layer("LSTM", "a[t, n, 3]", 3, 2),
    layer("LSTM-deep", "a[n, t, 3]; a[4, n, 2]; a[4, n, 2]", 3, 2, 2, batch_first=True,
          bidirectional=True, call=_from_state),
    layer("LSTM-unbatched", "a[t, 3]; a[1, 2]; a[1, 2]", 3, 2, bias=False, call=_from_state),
    layer("GRU", "a[t, n, 3]; a[1, n, 2]", 3, 2),
    layer("GRU-deep", "a[n, t, 3]", 3, 2, 2, batch_first=True, bidirectional=True),
    layer("MultiheadAttention", "a[n, t, 6]; bool[n, t]; bool[t, t]", 6, 2, batch_first=True,
          call=attending(masks=["key_padding_mask", "attn_mask"])),
    layer("MultiheadAttention-across", "a[t, 2, 4]; a[s, 2, 3]; a[s, 2, 5]; a[4, t, s]", 4, 2,
          kdim=3, vdim=5, call=attending(masks=["attn_mask"], average_attn_weights=False)),
    layer("MultiheadAttention-unbatched", "a[t, 4]; bool[t]", 4, 2, bias=False,
          call=attending(masks=["key_padding_mask"])),
    Case("Sequential", _small_cnn, "a[n, 2, 6, 7]"),
]

ACTIVATIONS = [
    *(layer(name, "a[n, 9]") for name in (
        "ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Softplus",
        "LogSigmoid", "Hardtanh", "Hardsigmoid", "Hardswish", "Sigmoid", "Tanh")),
    layer("GELU-tanh", "a[n, 9]", approximate="tanh"),
    layer("LeakyReLU-steep", "a[n, 9]", 0.3),
    layer("ELU-deep", "a[n, 9]", alpha=2.0),
    layer("Softplus-sharp", "a[n, 9]", 2.0, 3.0),
]

PLAIN = [
    layer("Softmax", "a[n, 3, 2]", dim=1),
    layer("LogSoftmax", "a[n, 3]", 0),
    layer("Identity", "a[n]", 3, unused=True),
    layer("Flatten", "a[n, 2, t, 3]", 0, -2),
    layer("MaxPool1d", "a[n, 2, 7]", 2, ceil_mode=True),
    layer("MaxPool2d", IMAGES, 3, 2, 1),
    layer("AvgPool1d", "a[n, 2, 7]", 3, 2),
    layer("AvgPool2d", IMAGES, (2, 3), padding=1, count_include_pad=False),
    layer("AdaptiveAvgPool2d", IMAGES, 1),
    layer("Upsample", IMAGES, scale_factor=2),
]


def _weighted(name, **keywords):
    """Its last input is for the loss's settings. It is squared, to be positive."""
    setting = keywords.pop("setting", "weight")

    def call(nn, x, target, weight):
        weight = (gorg.stop_gradient(weight) if nn is gorg.nn else weight.detach()) ** 2
        return getattr(nn, name)(**{setting: weight}, **keywords)(x, target)

    return {"make": lambda nn, **_: nn, "call": call}


LOSSES = [
    *(layer(f"{name}-{reduction}", types, reduction=reduction)
      for reduction in ("mean", "sum", "none")
      for name, types in [("CrossEntropyLoss", "a[n, 3]; i64[n]"), ("MSELoss", "a[n]; a[n]")]),
    layer("CrossEntropyLoss-soft", "a[n, 3]; a[n, 3]", label_smoothing=0.2),
    Case("CrossEntropyLoss-weights", types="a[n, 3]; i64[n]; a[3]",
         **_weighted("CrossEntropyLoss", ignore_index=1)),
    Case("CrossEntropyLoss-smooth", types="a[n, 3]; i64[n]; a[3]",
         **_weighted("CrossEntropyLoss", ignore_index=2, label_smoothing=0.1)),
    Case("CrossEntropyLoss-soft-weights", types="a[n, 3]; a[n, 3]; a[3]",
         **_weighted("CrossEntropyLoss")),
    Case("NLLLoss", types="a[n, 3]; i64[n]; a[3]", **_weighted("NLLLoss", ignore_index=0)),
    layer("BCEWithLogitsLoss", "a[n, 2]; a[n, 2]"),
    Case("BCEWithLogitsLoss-weights", types="a[n, 2]; a[n, 2]; a[n, 1]",
         **_weighted("BCEWithLogitsLoss", reduction="none")),
    Case("BCEWithLogitsLoss-positives", types="a[n, 2]; a[n, 2]; a[2]",
         **_weighted("BCEWithLogitsLoss", setting="pos_weight")),
    layer("L1Loss", "a[n]; a[n]"),
    layer("HuberLoss", "a[n, 4]; a[n, 4]"),
    layer("HuberLoss-wide", "a[n, 4]; a[n, 4]", "sum", 2.5),
]
# fmt: on

CASES = WEIGHTED + ACTIVATIONS + PLAIN + LOSSES


def scrambled(state):
    """Other values for a state dict, so that no weight is 1 and no bias 0."""
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(
            x + rng.uniform(0.1, 0.5, x.shape) if x.dtype in dtypes.FLOAT else x + 2, x.dtype
        )
        for name, x in state.items()
    }


class Calling(gorg.nn.Module):
    def __init__(self, case, layer):
        self.case, self.layer = case, layer

    def forward(self, *inputs):
        return self.case.call(self.layer, *inputs)


def results(case, layer, inputs, train):
    """The outputs, then the gradients of a sum over them by each float input and parameter."""
    model = Calling(case, layer)
    outputs = gorg.tree.leaves(model(*inputs, train=train))
    total = sum(gorg.sin(y).sum() for y in outputs)
    floats = [x for x in inputs if x.dtype in dtypes.FLOAT]
    return outputs + gorg.gradients(total, floats + model.parameters())
