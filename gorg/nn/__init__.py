"""Neural networks: layers as `torch.nn` names them, and functions as `torch.nn.functional` does.

| Where | What |
|---|---|
| `functional/` | Functions of nodes. They hold no variables |
| `layers/` | The built-in modules, each of which is some of those functions with its weights |
| `module.py`, `context.py` | `Module`, and what a call of one hands down to those that it calls |
| `state/` | What a module holds: finding and naming it, and copying, loading and saving it |
"""

from gorg.nn import init
from gorg.nn.functional.activations import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from gorg.nn.functional.dense import attention, dropout, embedding, linear
from gorg.nn.functional.losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from gorg.nn.functional.norms import batch_norm, group_norm, layer_norm
from gorg.nn.functional.spatial import (
    adaptive_avg_pool2d,
    avg_pool1d,
    avg_pool2d,
    conv1d,
    conv2d,
    conv_transpose2d,
    interpolate,
    max_pool1d,
    max_pool2d,
)
from gorg.nn.layers.containers import ModuleList, Sequential
from gorg.nn.layers.convolutional import Conv1d, Conv2d, ConvTranspose2d
from gorg.nn.layers.dense import Embedding, Linear, MultiheadAttention
from gorg.nn.layers.norms import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm
from gorg.nn.layers.recurrent import GRU, LSTM
from gorg.nn.layers.stateless import (
    ELU,
    GELU,
    SELU,
    AdaptiveAvgPool2d,
    AvgPool1d,
    AvgPool2d,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    HuberLoss,
    Identity,
    L1Loss,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    MaxPool1d,
    MaxPool2d,
    Mish,
    MSELoss,
    NLLLoss,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    Upsample,
)
from gorg.nn.module import Module, functional_call
from gorg.nn.scoring import accuracy
from gorg.nn.state.checkpoints import load_checkpoint, save_checkpoint
from gorg.nn.state.variables import Buffer, Parameter

# fmt: off
__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "SELU", "AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d",
    "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d", "Buffer", "Conv1d", "Conv2d",
    "ConvTranspose2d", "CrossEntropyLoss", "Dropout", "Embedding", "Flatten", "GroupNorm",
    "Hardsigmoid", "Hardswish", "Hardtanh", "HuberLoss", "Identity", "L1Loss", "LayerNorm",
    "LeakyReLU", "Linear", "LogSigmoid", "LogSoftmax", "MSELoss", "MaxPool1d", "MaxPool2d", "Mish",
    "Module", "ModuleList", "MultiheadAttention", "NLLLoss", "Parameter", "ReLU", "ReLU6",
    "Sequential", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh", "Upsample", "accuracy",
    "adaptive_avg_pool2d", "attention", "avg_pool1d", "avg_pool2d", "batch_norm",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv_transpose2d", "cross_entropy",
    "dropout", "elu", "embedding", "functional_call", "gelu", "group_norm", "hardsigmoid",
    "hardswish", "hardtanh", "huber_loss", "init", "interpolate", "l1_loss", "layer_norm",
    "leaky_relu", "linear", "load_checkpoint", "log_sigmoid", "log_softmax", "max_pool1d",
    "max_pool2d", "mish", "mse_loss", "nll_loss", "relu", "relu6", "save_checkpoint", "selu",
    "sigmoid", "silu", "softmax", "softplus", "tanh",
]
# fmt: on
