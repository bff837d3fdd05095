"""Advice for errors in a traced function that come from what its arguments were taken for."""

from __future__ import annotations

import dis
from collections.abc import Mapping, Sequence
from types import CodeType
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
    "flat": "write .ravel()",
    "grad": "write gorg.gradients(loss, x)",
    "iloc": "index it directly",
    "permute": "write .transpose(*axes)",
    "unsqueeze": "write gorg.expand_dims(x, axis)",
    "view": "for another shape, write .reshape(shape)",
}
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
# These calls are operators in all but their spelling.
_OPERATORS = (abs, float, int, round)
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")


def annotate(error: Exception, arguments: Mapping[str, Any]) -> None:
    """Explain Python's own error, if a node was misused, or a list was taken for an array."""
    place = frames.raised_at(error)
    if place is None:
        return
    code, offset, names = place
    steps = source.instructions(Origin(code, offset))
    note = _misuse(error, _keywords(code, steps))
    if note:
        error.add_note(note)
    operands = _operands(error, steps, names)
    for name, value in arguments.items():
        if type(value) in (list, tuple) and any(x is value for x in operands):
            error.add_note(
                f"{name} is a {type(value).__name__}, which gorg takes for a nest and leaves as"
                f" one; if it stands for an array, pass np.array({name})"
            )


def _keywords(code: CodeType, steps: Sequence[dis.Instruction]) -> list[object]:
    """A call has its keywords in a tuple, or beside a `*` or `**`, one by one."""
    is_unpacking = any(x.opname == "CALL_FUNCTION_EX" for x in steps)
    loads = (x.arg for x in steps if x.opcode in dis.hasconst and x.arg is not None)
    words: list[object] = []
    for constant in map(code.co_consts.__getitem__, loads):
        if isinstance(constant, tuple):
            words += constant
        elif is_unpacking:
            words.append(constant)
    return words


def _misuse(error: Exception, keywords: Sequence[object]) -> str | None:
    match error:
        case AttributeError(obj=Node(), name=str(name)) if name in _INSTEAD:
            return f"a node has no .{name}: {_INSTEAD[name]}"
        case KeyError(args=[Node()]):
            return "a node has no value, so it equals no key; make the argument static"
        case TypeError():
            for theirs, ours in _KEYWORDS.items():
                if theirs in keywords:
                    return f"for PyTorch's {theirs}=, gorg and NumPy have {ours}="
    return None


def _operands(
    error: Exception, steps: Sequence[dis.Instruction], names: Mapping[str, Any]
) -> list[Any]:
    """The values that may have caused it, as far as the expression that failed tells."""
    loads = (x.argval for x in steps if x.opname.startswith(_LOADS))
    # From Python 3.13, one instruction may load two names.
    values = [names.get(name) for x in loads for name in (x if isinstance(x, tuple) else [x])]
    if isinstance(error, AttributeError):  # Of the list, or of a slice of it.
        return [error.obj, *(x for x in values if type(x) is type(error.obj))]
    has_call = any(x.opname.startswith("CALL") for x in steps)
    is_operator = not has_call or any(x is y for x in values[:1] for y in _OPERATORS)
    return values if is_operator and isinstance(error, TypeError) else []


def mismatched_variables(error: GorgError) -> list[DTypeVar]:
    """The dtype variables that are sides of its mismatch, if it has one."""
    mismatch = error.mismatch
    sides = (mismatch.left, mismatch.right) if isinstance(mismatch, Mismatch) else ()
    return [side for side in sides if isinstance(side, DTypeVar)]
