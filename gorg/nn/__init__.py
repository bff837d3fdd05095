"""Functions for neural networks, under the names that `torch.nn.functional` gives them."""

from gorg.nn.checkpoints import load_checkpoint, save_checkpoint
from gorg.nn.functional import cross_entropy, log_softmax, relu, softmax
from gorg.nn.module import Module
from gorg.nn.store import Buffer, Parameter

__all__ = [
    "Buffer",
    "Module",
    "Parameter",
    "cross_entropy",
    "load_checkpoint",
    "log_softmax",
    "relu",
    "save_checkpoint",
    "softmax",
]
