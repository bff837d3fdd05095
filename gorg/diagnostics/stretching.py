"""The warning for `[n, 1]` against `[n]`, which makes `[n, n]` and is seldom meant to."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

import numpy as np

from gorg.diagnostics import layout, provenance
from gorg.diagnostics.calls import Call, Operand, before_cast, is_literal_of
from gorg.errors import BroadcastWarning, TypeCheckError
from gorg.graph import scope
from gorg.graph.node import Node
from gorg.support import frames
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
    stack = [column]
    seen = {column}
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
    scheme = node.op.type()
    shape = node.type.shape.sizes
    if is_elementwise(scheme):
        return [x for x in node.inputs if x.type.shape.sizes[-2:] == shape[-2:]]
    if node.op._wording.is_layer:
        return False  # A layer with one output is the usual way to come by the column.
    found = provenance.sources(node, -1)
    if not found or any(axis != -1 or is_literal_of(x, node._origin) for x, axis in found):
        return True
    return [x for x, _ in found]


def _given(call: Call, node: Node) -> Operand | None:
    """The user's operand that this node is, or is a cast of."""
    return call.find(node) or call.find(before_cast(node, call.origin))


def _warn(column: Node, vector: Node, result: TensorType) -> None:
    if scope.innermost().is_speculative:
        raise TypeCheckError("no hint leads to this")
    if frames.is_in_method(_OP_METHODS):
        return
    call = Call.current()
    tall = _given(call, column)
    flat = _given(call, vector)
    if call.function is None or tall is None or flat is None or _was_reshaped(tall):
        return
    account = ""
    if isinstance(tall.value, Node):
        account = f"1 {provenance.account(tall.node, -1)}"
    rows = [(x.label, str(x.node.type), account if x is tall else "") for x in call.operands]
    title = layout.title_of(call.origin)
    problem = layout.with_title(title, f"a column and a vector stretch to {result}")
    advice = (
        f"{tall.prefix}.squeeze(-1) pairs their elements; {flat.prefix}[None, :] says that"
        " every pair is meant"
    )
    frames.warn(layout.text(problem, call.origin, rows, [advice]), BroadcastWarning)


def _was_reshaped(operand: Operand) -> bool:
    """A NumPy array has no history, but its source may show one, and `a[:, None]` has stride 0."""
    if not isinstance(operand.value, np.ndarray):
        return False
    written = ast.unparse(operand.written) if operand.written else ""
    return operand.value.strides[-1] == 0 or bool(_ADDS_AN_AXIS.search(written))
