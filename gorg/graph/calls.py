"""The user's call that is in progress: its operands, their names, and a way to make it again.

One call may apply many ops, to operands that the user never saw. A message has to be about the
call, so it is read back from the stack, which costs nothing until something is to be reported.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import Origin, dispatched_at, entry_frame
from gorg.graph import source, values
from gorg.graph.node import Constant, Node, as_node, holds_nodes

# What is defined in these does nothing but build nodes, so it is safe to call a second time.
_PURE = (
    "gorg.ops.",
    "gorg.nn.functional.",
    "gorg.nn.activations.",
    "gorg.nn.losses.",
    "gorg.graph.operators.",
    "gorg.graph.op.",
)
# The parameters for which a number or a list is data, and not an option such as an axis.
_DATA = {"a", "b", "x", "x1", "x2", "condition", "logits", "labels", "indices"}
_SEQUENCES = {"args", "arrays", "key", "operands", "tup"}
_COMPARISONS = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_MAX_LABEL = 32
_UNKNOWN = object()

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
        return (
            f"({self.label})"
            if is_operator and source.text(self.written, _MAX_LABEL)
            else self.label
        )

    def stands_for(self, node: Node) -> bool:
        """Whether it is this node, or the array or literal of which the call made this node."""
        if isinstance(self.value, Node) or not isinstance(node, Constant):
            return node is self.node
        assert isinstance(self.node, Constant)
        ours, theirs = self.node._literal, node._literal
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
        origin, frame = Origin.here(), entry_frame()
        if dispatched := dispatched_at(frame):
            arguments, function = dispatched.arguments, dispatched.function
        else:
            names, varargs, keywords, found = inspect.getargvalues(frame)
            arguments = {name: found[name] for name in (*names, varargs) if name and name in found}
            arguments |= found.get(keywords or "", {})
            is_pure = f"{frame.f_globals['__name__']}.".startswith(_PURE)
            function = _function(frame) if is_pure else None
        written = _written(origin, frame, arguments)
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


def _function(frame: types.FrameType) -> Callable[[Mapping[str, Any]], Any]:
    code, (names, varargs, keywords, found) = frame.f_code, inspect.getargvalues(frame)
    closure = tuple(types.CellType(found[name]) for name in code.co_freevars)
    function = types.FunctionType(code, frame.f_globals, closure=closure)
    by_name = [*names[code.co_argcount :], *found.get(keywords or "", ())]

    def call(arguments: Mapping[str, Any]) -> Any:
        positional = [arguments[name] for name in names[: code.co_argcount]]
        named = {name: arguments[name] for name in by_name}
        return function(*positional, *(arguments[varargs] if varargs else ()), **named)

    return call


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
    elif isinstance(value, Node) and hasattr(value, "_origin"):  # Not one that is being made.
        yield Operand(path, _before_cast(value, at), _before_cast(value, at), written)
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


def _before_cast(node: Node, call: Origin) -> Node:
    """A function may have rebound its parameter to a cast of what it was given."""
    if node._origin.is_at(call) and type(node.op).__name__ == "Cast" and call.entry != "astype":
        return node.inputs[0]
    return node


def looked_up(frame: types.FrameType, part: ast.expr) -> Any:
    """The value of a constant, a name, or a module's attribute. Nothing else is safe to compute."""
    match part:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return {**vars(builtins), **frame.f_globals, **frame.f_locals}.get(name, _UNKNOWN)
        case ast.Attribute(owner, name):
            if isinstance(module := looked_up(frame, owner), types.ModuleType):
                return vars(module).get(name, _UNKNOWN)
    return _UNKNOWN


def _written(
    origin: Origin, frame: types.FrameType, arguments: Mapping[str, Any]
) -> dict[str, ast.expr]:
    """The source of each argument. None is given if it might belong to another function."""
    if (caller := frame.f_back) is None or caller.f_code is not origin.code:
        return {}
    value_of, dispatched = functools.partial(looked_up, caller), dispatched_at(frame)
    match source.expression(origin):
        case ast.Call(function) as call if dispatched:
            is_ours = value_of(function) is dispatched.callee or (
                isinstance(function, ast.Attribute)
                and value_of(function.value) is getattr(dispatched.callee, "__self__", None)
            )
            parameters = dispatched.signature.parameters.values()
            names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
            varargs = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
            return _paired(call, [], names, varargs) if is_ours else {}
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return {"x1": left, "x2": right}
        case ast.UnaryOp(_, operand) | ast.Attribute(operand):
            return {"self": operand}
        case ast.Subscript(operand, key):
            return {"self": operand, "key": key}
        case ast.Compare(left, [operator], [right]) if "x1" in arguments:
            # Python has no reflected comparisons: it may turn `a < b` into `b > a`.
            x1, x2, a, b = arguments["x1"], arguments["x2"], value_of(left), value_of(right)
            name = _COMPARISONS.get(type(operator))
            if name == origin.entry or (not name and (a is x1 or b is x2)):
                return {"x1": left, "x2": right}
            return {"x1": right, "x2": left} if name or a is x2 or b is x1 else {}
        case ast.Call(function) as call:
            called = getattr(value_of(function), "__name__", None)
            if frame.f_code.co_name == "__call__":
                is_ours = value_of(function) is _UNKNOWN or value_of(function) is arguments.get(
                    "self"
                )
                return _bind(call, frame, [function]) if is_ours else {}
            if isinstance(function, ast.Attribute) and function.attr == origin.entry:
                return _bind(call, frame, [function.value] if "self" in arguments else [])
            return _bind(call, frame, []) if called == origin.entry else {}
    return {}


def _bind(call: ast.Call, frame: types.FrameType, first: list[ast.expr]) -> dict[str, ast.expr]:
    code = frame.f_code
    return _paired(call, first, code.co_varnames[: code.co_argcount], inspect.getargs(code).varargs)


def _paired(
    call: ast.Call, first: list[ast.expr], names: Sequence[str], varargs: str | None
) -> dict[str, ast.expr]:
    given = [*first, *call.args]
    written = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if not any(isinstance(part, ast.Starred) for part in given):
        written.update(zip(names, given, strict=False))
        if varargs:
            written[varargs] = ast.Tuple(given[len(names) :], ast.Load())
    return written
