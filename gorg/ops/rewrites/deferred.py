"""Stable forms for an operand whose dtype is not known yet.

They are for real floats. With integers `1 + x` may wrap, and with complex numbers it decides the
side of a branch cut. So the choice between a form and the formula waits for the dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.evaluate import evaluate
from gorg.graph.node import Application, Node, array_constant, like
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.elementwise.table import call, scale
from gorg.types import dtypes
from gorg.types.variables import members


@attrs.frozen
class _Form:
    stable: Callable[[Node], Node]
    written: Callable[[Node], Node]
    """A plus, or for what may be a bool an `identity`, keeps it from being rewritten."""
    slope: Callable[[Node, Node, Node], Node]
    """`(g, result, x)` to g times the derivative, which is the same for both."""


_FORMS = {
    "log1p": _Form(
        lambda x: call("log1p", x),
        lambda x: call("log", call("identity", like(x, 1) + x)),
        lambda g, z, x: call("unscale", g, 1 + x),
    ),
    "log1m": _Form(
        lambda x: call("log1p", -x),
        lambda x: call("log", +(1 - x)),
        lambda g, z, x: -call("unscale", g, 1 - x),
    ),
    "softplus": _Form(
        lambda x: call("softplus", x),
        lambda x: call("log", +(1 + call("exp", x))),
        lambda g, z, x: scale(g, stable("sigmoid", x)),
    ),
    "sigmoid": _Form(
        lambda x: call("sigmoid", x),
        lambda x: 1 / +(1 + call("exp", -x)),
        lambda g, z, x: scale(g, z * (1 - +z)),
    ),
}


@saved.op("Deferred", name=saved.one_of(*_FORMS))
@attrs.frozen
class Deferred(BuiltIn):
    """A stable form if its operand turns out to be a real float, and otherwise the formula."""

    name: str

    signature = "a[..s] -> b[..s] where b = inexact(a)"
    is_speculatable = True

    def __str__(self) -> str:
        return self.name

    def do(self, x: np.ndarray) -> Any:
        return evaluate(self._chosen(array_constant(x)))

    def expand(self, x: Node) -> Node:
        """Lowering asks for f32 in place of f16, which a small integer would give."""
        return widened(self._chosen(x))

    def _chosen(self, x: Node) -> Node:
        form = _FORMS[self.name]
        return form.stable(x) if _is_real_float(x) else form.written(x)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        (x,) = inputs
        return [astype(self._times_slope(grad, output, x), x.dtype)]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        (tangent,) = tangents
        assert tangent is not None
        return [self._times_slope(tangent, *application.outputs, *application.inputs)]

    def _times_slope(self, g: Node, output: Node, x: Node) -> Node:
        return _FORMS[self.name].slope(astype(g, output.dtype), output, astype(x, output.dtype))


def _is_real_float(x: Node) -> bool:
    return members(x.dtype) <= dtypes.FLOAT


def stable(name: str, x: Node) -> Node:
    """The form itself, if the dtype of `x` already allows it."""
    result: Node = _FORMS[name].stable(x) if _is_real_float(x) else Deferred(name)(x)
    return result
