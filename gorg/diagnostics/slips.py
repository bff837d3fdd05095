"""Advice for errors in a traced function that come from what its arguments were taken for."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from gorg.errors import GorgError
from gorg.graph.node import Node
from gorg.support import frames, source
from gorg.support.origins import Origin
from gorg.types.mismatch import Mismatch
from gorg.types.variables import DTypeVar

# For attributes that PyTorch's tensors, NumPy's arrays or pandas' columns have, and nodes lack.
_INSTEAD = {
    **dict.fromkeys(["cpu", "cuda", "numpy", "to_numpy", "values"], "leave it out"),
    **dict.fromkeys(["double", "float", "long", "to"], "for another dtype, write .astype(dtype)"),
    "backward": "write optimizer.step(loss), or use gorg.grad",
    "detach": "write gorg.stop_gradient(x)",
    "grad": "write gorg.gradients(loss, x)",
    "iloc": "index it directly",
    "permute": "write .transpose(*axes)",
    "unsqueeze": "write gorg.expand_dims(x, axis)",
    "view": "for another shape, write .reshape(shape)",
}
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
# These calls are operators in all but their spelling.
_OPERATORS = (abs, float, int, round)


def annotate(error: Exception, arguments: Mapping[str, Any]) -> None:
    """Explain Python's own error, if a node was misused, or a list was taken for an array."""
    place = frames.raised_at(error)
    if place is None:
        return
    note = _misuse(error)
    if note:
        error.add_note(note)
    code, offset, names = place
    written = source.expression(Origin(code, offset))
    for name, value in arguments.items():
        if type(value) in (list, tuple) and _is_cause(value, error, written, names):
            error.add_note(
                f"{name} is a {type(value).__name__}, which gorg takes for a nest and leaves as"
                f" one; if it stands for an array, pass np.array({name})"
            )


def _misuse(error: Exception) -> str | None:
    match error:
        case AttributeError(obj=Node(), name=str(name)) if name in _INSTEAD:
            return f"a node has no .{name}: {_INSTEAD[name]}"
        case KeyError(args=[Node()]):
            return "a node has no value, so it equals no key; make the argument static"
        case TypeError():
            for theirs, ours in _KEYWORDS.items():
                if f"keyword argument '{theirs}'" in str(error):
                    return f"for PyTorch's {theirs}=, gorg and NumPy have {ours}="
    return None


def _is_cause(
    value: Any, error: Exception, written: ast.AST | None, names: Mapping[str, Any]
) -> bool:
    """Whether it may be, as far as the expression that failed tells, or else Python's message."""
    if isinstance(error, KeyError):
        return False
    if isinstance(error, AttributeError) and type(error.obj) is not type(value):
        return False
    if written is None:
        return type(value).__name__ in str(error)
    parts = list(ast.walk(written))
    is_named = any(isinstance(x, ast.Name) and names.get(x.id) is value for x in parts)
    if isinstance(error, AttributeError):  # Of the list, or of a slice of it.
        return is_named or error.obj is value
    functions = (source.value_of(x.func, names) for x in parts if isinstance(x, ast.Call))
    is_operator = all(any(x is y for y in _OPERATORS) for x in functions)
    return is_named and is_operator


def mismatched_variables(error: GorgError) -> list[DTypeVar]:
    """The dtype variables that are sides of its mismatch, if it has one."""
    mismatch = error.mismatch
    sides = (mismatch.left, mismatch.right) if isinstance(mismatch, Mismatch) else ()
    return [side for side in sides if isinstance(side, DTypeVar)]
