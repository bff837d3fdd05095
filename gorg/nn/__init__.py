"""Functions for neural networks, under the names that `torch.nn.functional` gives them."""

from gorg.nn.functional import cross_entropy, log_softmax, relu, softmax

__all__ = ["cross_entropy", "log_softmax", "relu", "softmax"]
