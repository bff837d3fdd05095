"""Weights as the rules see them: real numbers of at least 32 bits.

A complex number is its two parts, along a new last axis. A 16-bit float is an f32, since `eps` and
the square of a gradient underflow in f16, and a step below half a unit would never move a weight.
"""

from __future__ import annotations

import numpy as np

from gorg.graph.node import Node, Variable
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.elementwise.complexes import from_parts, imag, real
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.slicing import stack
from gorg.types import dtypes
from gorg.types.dtypes import DType

UNROUNDED = "unrounded"
"""The state of a 16-bit weight: its value before the last step rounded it."""


def _stored(weight: Variable) -> DType:
    return dtypes.as_dtype(weight._storage.host.dtype)


def working_dtype(weight: Variable) -> DType:
    return dtypes.INFO[dtypes.INFO[_stored(weight)].arithmetic].part


def is_narrow(weight: Variable) -> bool:
    return working_dtype(weight).itemsize > _stored(weight).itemsize


def zeros_for(weight: Variable) -> np.ndarray:
    """Of the type that `as_reals` gives it. They take no memory."""
    shape = (*weight.shape, 2) if _stored(weight) in dtypes.COMPLEX else weight.shape
    return np.broadcast_to(np.zeros((), working_dtype(weight)), shape)


def as_reals(value: Node, weight: Variable) -> Node:
    """For a value of the weight's type."""
    if _stored(weight) in dtypes.COMPLEX:
        return stack([real(value), imag(value)], -1)
    return widened(value)


def from_reals(reals: Node, weight: Variable) -> Node:
    if _stored(weight) in dtypes.COMPLEX:
        return from_parts(reals[..., 0], reals[..., 1])
    return astype(reals, weight.dtype)


def restored(weight: Variable, unrounded: Node) -> Node:
    """A 16-bit weight with the digits that it lost, where nothing else has changed it since."""
    return where(astype(unrounded, weight.dtype) == weight, unrounded, widened(weight))
