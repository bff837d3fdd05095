"""Functions for neural networks, under the names that `torch.nn.functional` gives them."""

from gorg.nn.functional import cross_entropy, log_softmax, relu, softmax
from gorg.nn.module import Module
from gorg.nn.store import Buffer, Parameter

__all__ = ["Buffer", "Module", "Parameter", "cross_entropy", "log_softmax", "relu", "softmax"]
