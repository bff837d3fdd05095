"""Optimisers. Each builds the updates of a step as nodes, so they fuse with its gradients."""

from gorg.optim.optimizer import Optimizer
from gorg.optim.rules import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer"]
