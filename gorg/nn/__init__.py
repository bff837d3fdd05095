"""Functions for neural networks, under the names that `torch.nn.functional` gives them."""

from gorg.nn.checkpoints import load_checkpoint, save_checkpoint
from gorg.nn.functional import cross_entropy, log_softmax, relu, softmax
from gorg.nn.module import Module
from gorg.nn.spatial import (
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
from gorg.nn.store import Buffer, Parameter

__all__ = [
    "Buffer",
    "Module",
    "Parameter",
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "interpolate",
    "load_checkpoint",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "relu",
    "save_checkpoint",
    "softmax",
]
