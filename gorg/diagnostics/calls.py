"""The user's call that is in progress: its operands, their names, and a way to make it again.

One call may apply many ops, to operands that the user never saw. A message has to be about the
call, so it is read back from the stack, which costs nothing until something is to be reported.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import values
from gorg.graph.node import Constant, Node, as_node, holds_nodes
from gorg.support import frames, source
from gorg.support.origins import Origin

# What is defined in these does nothing but build nodes, so it is safe to call a second time.
_PURE = (
    "gorg.ops.",
    "gorg.nn.functional.activations.",
    "gorg.nn.functional.dense.",
    "gorg.nn.functional.losses.",
    "gorg.graph.operators.",
    "gorg.graph.op.",
)
# The parameters for which a number or a list is data, and not an option such as an axis.
_DATA = {"a", "b", "x", "x1", "x2", "condition", "logits", "labels", "indices"}
_SEQUENCES = {"args", "arrays", "key", "operands", "tup"}
_COMPARISONS = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_MAX_LABEL = 32

Path = tuple[str | int, ...]


@attrs.frozen(eq=False)
class Operand:
    path: Path
    """The parameter, then the positions within it."""
    value: Any
    node: Node
    written: ast.expr | None = None

    @property
    def label(self) -> str:
        parameter, *positions = self.path
        if parameter in ("self", "args", "operands"):
            parameter = "x" if parameter == "self" else "operands"
        fallback = f"{parameter}{''.join(f'[{position}]' for position in positions)}"
        return source.text(self.written, _MAX_LABEL) or self.node.name or fallback

    @property
    def prefix(self) -> str:
        """The label, in brackets if it needs them before a dot or a subscript."""
        is_operator = isinstance(self.written, ast.BinOp | ast.UnaryOp | ast.Compare | ast.IfExp)
        if is_operator and source.text(self.written, _MAX_LABEL):
            return f"({self.label})"
        return self.label

    def stands_for(self, node: Node) -> bool:
        """Whether it is this node, or the array or literal of which the call made this node."""
        if isinstance(self.value, Node) or not isinstance(node, Constant):
            return node is self.node
        assert isinstance(self.node, Constant)
        ours = self.node._literal
        theirs = node._literal
        if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
            return ours is theirs
        same_type = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        same_call = node._origin.is_at(self.node._origin)
        return same_call and same_type and ours.tobytes() == theirs.tobytes()


@attrs.frozen(eq=False)
class Dispatched:
    """A call of a NumPy function or ufunc, which NumPy has handed to a node."""

    callee: Callable[..., Any]
    name: str
    signature: inspect.Signature
    arguments: Mapping[str, Any]
    function: Callable[[Mapping[str, Any]], Any]
    """Builds the result, from these arguments or from others."""


@attrs.frozen
class Call:
    origin: Origin
    arguments: Mapping[str, Any]
    operands: tuple[Operand, ...]
    function: Callable[[Mapping[str, Any]], Any] | None
    """Makes the call with other arguments. None if that could have effects."""

    @staticmethod
    def current() -> Call:
        origin = Origin.here()
        entry = frames.Entry()
        if entry.dispatched:
            arguments = entry.dispatched.arguments
            function = entry.dispatched.function
        else:
            arguments = entry.arguments()
            function = entry.repeat if f"{entry.module}.".startswith(_PURE) else None
        written = _written(origin, entry, arguments) if entry.is_direct else {}
        operands = [
            operand
            for name in sorted(arguments, key=lambda name: name == "x2")
            for operand in _operands((name,), arguments[name], written.get(name), origin)
        ]
        return Call(origin, arguments, tuple(operands), function)

    def find(self, node: Node) -> Operand | None:
        return next((operand for operand in self.operands if operand.stands_for(node)), None)

    def again(self, changes: Mapping[Path, Any]) -> Any:
        assert self.function is not None
        arguments: Any = self.arguments
        for path, value in changes.items():
            arguments = _replaced(arguments, path, value)
        return self.function(arguments)


def _replaced(whole: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    part = _replaced(whole[path[0]], path[1:], value)
    if isinstance(whole, Mapping):
        return {**whole, path[0]: part}
    parts = [part if position == path[0] else old for position, old in enumerate(whole)]
    return parts if isinstance(whole, list) else tuple(parts)


def _operands(path: Path, value: Any, written: ast.expr | None, at: Origin) -> Iterator[Operand]:
    is_sequence = isinstance(value, list | tuple)
    if is_sequence and ((len(path) == 1 and path[0] in _SEQUENCES) or holds_nodes(value)):
        parts = written.elts if isinstance(written, ast.List | ast.Tuple) else []
        if len(parts) != len(value) or any(isinstance(part, ast.Starred) for part in parts):
            parts = []
        for position, element in enumerate(value):
            part = parts[position] if parts else None
            if isinstance(written, ast.Name):
                part = ast.Subscript(written, ast.Constant(position), ast.Load())
            yield from _operands((*path, position), element, part, at)
    elif isinstance(value, Node):
        if not hasattr(value, "_origin"):  # It is being made.
            return
        # A function may have rebound its parameter to a cast of what it was given.
        node = value if at.entry == "astype" else before_cast(value, at)
        yield Operand(path, node, node, written)
    elif (
        (values.is_array(value) and not isinstance(value, np.generic))
        or path[0] in _DATA
        or path[0] in _SEQUENCES - {"args", "key"}
        or (at.entry == "clip" and value is not None)
    ):
        try:
            yield Operand(path, value, as_node(value), written)
        except TypeError:
            return


def is_literal_of(node: Node, call: Origin) -> bool:
    """Whether it is a constant that the call made, from an argument or to stand for a type."""
    return isinstance(node, Constant) and node._origin.is_at(call)


def before_cast(node: Node, call: Origin) -> Node:
    """The operand of a cast that the call inserted, or else the node itself."""
    is_inserted = node.op is not None and node.op._wording.is_cast and node._origin.is_at(call)
    return node.inputs[0] if is_inserted else node


def _written(
    origin: Origin, entry: frames.Entry, arguments: Mapping[str, Any]
) -> dict[str, ast.expr]:
    """The source of each argument. None is given if it might belong to another function."""
    value_of = functools.partial(source.value_of, names=entry.callers_names)
    match source.expression(origin):
        case ast.Call() as call if entry.dispatched:
            return _in_dispatched_call(call, entry.dispatched, value_of)
        case ast.Call() as call:
            return _in_call(call, entry, arguments, value_of)
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return {"x1": left, "x2": right}
        case ast.UnaryOp(_, operand) | ast.Attribute(operand):
            return {"self": operand}
        case ast.Subscript(operand, key):
            return {"self": operand, "key": key}
        case ast.Compare(left, [operator], [right]) if "x1" in arguments:
            # Python has no reflected comparisons: it may turn `a < b` into `b > a`.
            if type(operator) in _COMPARISONS:
                is_as_written = _COMPARISONS[type(operator)] == origin.entry
                is_swapped = not is_as_written
            else:
                a, b = map(value_of, (left, right))
                is_as_written = a is arguments["x1"] or b is arguments["x2"]
                is_swapped = a is arguments["x2"] or b is arguments["x1"]
            if is_as_written:
                return {"x1": left, "x2": right}
            if is_swapped:
                return {"x1": right, "x2": left}
    return {}


def _in_dispatched_call(
    call: ast.Call, dispatched: Dispatched, value_of: Callable[[ast.expr], Any]
) -> dict[str, ast.expr]:
    ufunc = getattr(dispatched.callee, "__self__", None)  # Of a method, as in `np.add.reduce`.
    is_method = isinstance(call.func, ast.Attribute) and value_of(call.func.value) is ufunc
    if not is_method and value_of(call.func) is not dispatched.callee:
        return {}
    parameters = dispatched.signature.parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    varargs = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    return _paired(call, [], names, varargs)


def _in_call(
    call: ast.Call,
    entry: frames.Entry,
    arguments: Mapping[str, Any],
    value_of: Callable[[ast.expr], Any],
) -> dict[str, ast.expr]:
    code = entry.code
    callee = value_of(call.func)
    if code.co_name == "__call__":
        is_ours = callee is source.UNKNOWN or callee is arguments.get("self")
        receiver = [call.func]
    elif isinstance(call.func, ast.Attribute) and call.func.attr == code.co_name:
        is_ours = True
        receiver = [call.func.value] if "self" in arguments else []
    else:
        is_ours = getattr(callee, "__name__", None) == code.co_name
        receiver = []
    names = code.co_varnames[: code.co_argcount]
    return _paired(call, receiver, names, inspect.getargs(code).varargs) if is_ours else {}


def _paired(
    call: ast.Call, receiver: list[ast.expr], names: Sequence[str], varargs: str | None
) -> dict[str, ast.expr]:
    given = [*receiver, *call.args]
    written = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if not any(isinstance(part, ast.Starred) for part in given):
        written.update(zip(names, given, strict=False))
        if varargs:
            written[varargs] = ast.Tuple(given[len(names) :], ast.Load())
    return written
