"""The warning for `[n, 1]` against `[n]`, which makes `[n, n]` and is seldom meant to."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections.abc import Sequence
from types import FrameType

import numpy as np

from gorg.errors import BroadcastWarning, TypeCheckError, entry_frame
from gorg.graph import guesses, hints, provenance, source
from gorg.graph.calls import Call, Operand
from gorg.graph.node import Constant, Node
from gorg.types.schemes import Scheme
from gorg.types.terms import Shape, TensorType

# An op's own code sees operands that have lost their history.
_OP_METHODS = ("sym_diff", "do_diff", "expand")
_ADDS_AN_AXIS = re.compile(r"\b(None|newaxis|reshape|expand_dims|keepdims)\b")


def is_elementwise(scheme: Scheme) -> bool:
    """Whether it says nothing of any one axis."""
    parts = (*scheme.parameters, scheme.result)
    if not all(isinstance(part, TensorType) and not part.shape.sizes for part in parts):
        return False
    return isinstance(scheme.result, TensorType) and scheme.result.shape.row is not None


def check(scheme: Scheme, inputs: Sequence[Node], result: TensorType) -> None:
    """Warn if the user's own operands make this square by accident."""
    made = result.shape.sizes
    if len(made) < 2 or made[-1] != made[-2] or made[-1] == 1 or not is_elementwise(scheme):
        return
    shapes = [node.type.shape for node in inputs]
    columns = [x for x in inputs if x.type.shape.sizes[-2:] == (made[-1], 1)]
    if result.shape in shapes:
        return
    for column in columns:
        flat = Shape(column.type.shape.sizes[:-1], column.type.shape.row), Shape(made[-1:])
        vectors = [node for node in inputs if node.type.shape in flat]
        if vectors and not is_deliberate(column):
            return _warn(column, vectors[0], result)


def is_deliberate(column: Node) -> bool:
    """Whether the last axis is 1 because an op was asked for that, as by `x[:, None]`.

    Answers are kept in the nodes, so that a long chain of columns is not walked at every step.
    """
    stack, seen = [column], {column}
    while stack:
        node = stack.pop()
        earlier = _carriers(node) if node._is_deliberate is None else node._is_deliberate
        if earlier is True:
            column._is_deliberate = True
            return True
        if earlier:
            stack += [other for other in earlier if other not in seen]
            seen.update(earlier)
    for node in seen:
        node._is_deliberate = False
    return False


def _carriers(node: Node) -> bool | list[Node]:
    """Whether the node's op put the 1 there, or else the operands that it was passed on from."""
    if node.op is None:
        return False
    scheme, shape = node.op.type(), node.type.shape.sizes
    if is_elementwise(scheme):
        return [x for x in node.inputs if x.type.shape.sizes[-2:] == shape[-2:]]
    if str(node.op) == "matmul":
        return False  # A layer with one output is the usual way to come by the column.
    found = provenance.sources(node, -1)
    if not found or any(axis != -1 or _is_blank(x, node) for x, axis in found):
        return True
    return [x for x, _ in found]


def _is_blank(operand: Node, user: Node) -> bool:
    return isinstance(operand, Constant) and operand._origin.is_at(user._origin)


def _given(call: Call, node: Node) -> Operand | None:
    """The user's operand that this node is, or is a cast of."""
    is_cast = node._origin.is_at(call.origin) and type(node.op).__name__ == "Cast"
    return call.find(node) or (call.find(node.inputs[0]) if is_cast else None)


def _warn(column: Node, vector: Node, result: TensorType) -> None:
    if hints.trying.get():
        raise TypeCheckError("no hint leads to this")
    frames: list[FrameType] = [sys._getframe()]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    if any(frame.f_code.co_name in _OP_METHODS and "self" in frame.f_locals for frame in frames):
        return
    call = Call.current()
    tall, flat = _given(call, column), _given(call, vector)
    if call.function is None or tall is None or flat is None or _was_reshaped(tall):
        return
    account = ""
    if isinstance(tall.value, Node):
        account = f"1 {provenance.account(tall.node, -1)}"
    rows = [(x.label, str(x.node.type), account if x is tall else "") for x in call.operands]
    with guesses.watching():  # Unlike a refusal, this casts no doubt on symbolic sizes.
        heading = source.heading(f"a column and a vector stretch to {result}")
    lines = [
        heading,
        *source.table(rows),
        f"  {tall.prefix}.squeeze(-1) pairs their elements; {flat.prefix}[None, :] says that"
        " every pair is meant",
    ]
    warnings.warn("\n".join(lines), BroadcastWarning, stacklevel=frames.index(entry_frame()) + 2)


def _was_reshaped(operand: Operand) -> bool:
    """A NumPy array has no history, but its source may show one, and `a[:, None]` has stride 0."""
    if not isinstance(operand.value, np.ndarray):
        return False
    written = ast.unparse(operand.written) if operand.written else ""
    return operand.value.strides[-1] == 0 or bool(_ADDS_AN_AXIS.search(written))
