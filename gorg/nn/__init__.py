"""Neural networks: layers as `torch.nn` names them, and functions as `torch.nn.functional` does."""

from gorg.nn import init
from gorg.ops.functions import sigmoid, tanh
from gorg.nn.activations import relu, softmax, log_softmax, gelu, silu, mish, leaky_relu, elu, selu, softplus, log_sigmoid, hardtanh, relu6, hardsigmoid, hardswish
from gorg.nn.containers import ModuleList, Sequential
from gorg.nn.convolutional import Conv1d, Conv2d, ConvTranspose2d, MaxPool1d, MaxPool2d, AvgPool1d, AvgPool2d, AdaptiveAvgPool2d, Upsample
from gorg.nn.dense import Linear, Embedding, MultiheadAttention
from gorg.nn.functional import linear, embedding, dropout, attention
from gorg.nn.losses import cross_entropy, nll_loss, binary_cross_entropy_with_logits, mse_loss, l1_loss, huber_loss
from gorg.nn.norms import layer_norm, group_norm, batch_norm, BatchNorm1d, BatchNorm2d, LayerNorm, GroupNorm
from gorg.nn.recurrent import LSTM, GRU
from gorg.nn.scoring import accuracy
from gorg.nn.spatial import conv1d, conv2d, conv_transpose2d, max_pool1d, max_pool2d, avg_pool1d, avg_pool2d, adaptive_avg_pool2d, interpolate
from gorg.nn.stateless import Identity, Flatten, Dropout, Softmax, LogSoftmax, ReLU, ReLU6, LeakyReLU, ELU, SELU, GELU, SiLU, Mish, Softplus, LogSigmoid, Hardtanh, Hardsigmoid, Hardswish, Sigmoid, Tanh, CrossEntropyLoss, NLLLoss, BCEWithLogitsLoss, MSELoss, L1Loss, HuberLoss
from gorg.nn.checkpoints import load_checkpoint, save_checkpoint
from gorg.nn.module import Module, functional_call
from gorg.nn.store import Buffer, Parameter

# fmt: off
__all__ = [
    "AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d", "BCEWithLogitsLoss", "BatchNorm1d",
    "BatchNorm2d", "Buffer", "Conv1d", "Conv2d", "ConvTranspose2d", "CrossEntropyLoss", "Dropout",
    "ELU", "Embedding", "Flatten", "GELU", "GRU", "GroupNorm", "Hardsigmoid", "Hardswish",
    "Hardtanh", "HuberLoss", "Identity", "L1Loss", "LSTM", "LayerNorm", "LeakyReLU", "Linear",
    "LogSigmoid", "LogSoftmax", "MSELoss", "MaxPool1d", "MaxPool2d", "Mish", "Module", "ModuleList",
    "MultiheadAttention", "NLLLoss", "Parameter", "ReLU", "ReLU6", "SELU", "Sequential", "SiLU",
    "Sigmoid", "Softmax", "Softplus", "Tanh", "Upsample", "accuracy", "adaptive_avg_pool2d",
    "attention", "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy_with_logits",
    "conv1d", "conv2d", "conv_transpose2d", "cross_entropy", "dropout", "elu", "embedding",
    "functional_call", "gelu", "group_norm", "hardsigmoid", "hardswish", "hardtanh", "huber_loss",
    "init", "interpolate", "l1_loss", "layer_norm", "leaky_relu", "linear", "load_checkpoint",
    "log_sigmoid", "log_softmax", "max_pool1d", "max_pool2d", "mish", "mse_loss", "nll_loss",
    "relu", "relu6", "save_checkpoint", "selu", "sigmoid", "silu", "softmax", "softplus", "tanh",
]
# fmt: on
