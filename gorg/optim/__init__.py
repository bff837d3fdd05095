"""Optimisers. Each builds the updates of a step as nodes, so they fuse with its gradients."""

from gorg.optim import schedules
from gorg.optim.optimizer import Optimizer
from gorg.optim.rules import SGD, Adadelta, Adagrad, Adam, AdamW, RMSProp

RMSprop = RMSProp
"""As PyTorch spells it."""

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSProp",
    "RMSprop",
    "schedules",
]
