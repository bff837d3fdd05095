"""Turning a failed unification into a message for the person who wrote the line.

matmul: inner sizes differ                     model.py:14   h @ w2
  h  : f32[batch, 128]     128 comes from w1, model.py:9
  w2 : f32[10, 128]        10 was declared at model.py:10
  w2.T would fit
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from gorg.errors import Origin, TypeCheckError
from gorg.graph import hints, provenance, source
from gorg.graph.calls import Call, Operand
from gorg.graph.node import Constant, Node
from gorg.types import dtypes, names, sizes
from gorg.types.schemes import Scheme
from gorg.types.sizes import Poly, Symbol
from gorg.types.solver import Mismatch, solving
from gorg.types.terms import Shape
from gorg.types.variables import DTypeVar

_MAX_LISTED = 4

_CLASS_WORDS = {
    dtypes.ANY: "any dtype",
    dtypes.NUM: "a number",
    dtypes.FLOAT: "a float",
    dtypes.INTEGRAL: "an integer",
    dtypes.BITS: "an integer or bool",
}

_PROBLEMS = {
    "dtype": "dtypes differ: {left} and {right}",
    "size": "sizes differ: {left} and {right}",
    "broadcast": "sizes {left} and {right} do not broadcast",
    "rank": "the numbers of axes differ: {left} and {right}",
    "occurs": "a shape would have to contain itself: {left} and {right}",
    "nest": "{left} and {right} are nested differently",
    "bound": "a size of {left} is too small: it must be at least {right}",
}

# The same in an op's own terms, by the function that was called or else by the op's class.
_CAUSES = {
    ("MatMul", "size"): "inner sizes differ",
    ("MatMul", "broadcast"): "batch sizes {left} and {right} do not broadcast",
    ("Reshape", "size"): "element counts differ: {left} and {right}",
    ("stack", "size"): "shapes differ",
    ("Concat", "size"): "sizes differ on an axis that is not joined",
    ("Slice", "bound"): "needs an axis of at least {right}, not {left}",
    ("IsLabel", "size"): "the labels do not match the rows of the logits",
    ("IsLabel", "rank"): "class indices must have one axis fewer than the logits",
    ("IsLabel", "dtype"): "class indices must be integers, not {right}",
    ("ByIndices", "dtype"): "indices must be integers, not {right}",
    ("squeeze", "size"): "only an axis of size 1 can be dropped",
    ("Reduce", "bound"): "an empty axis has no greatest or least element",
    ("BroadcastTo", "size"): "only a size of 1 stretches, not {right}",
}


def _show(part: Any) -> str:
    match part:
        case Shape():
            return part.show(names.readable(part.occurrences(), blanks=True))
        case Poly():
            return sizes.show(part)
        case DTypeVar(rigid=False):
            return _CLASS_WORDS[part.allowed]
        case DTypeVar():
            return f"the signature's {part.name}"
    return str(dtypes.NAMES.get(part, part))


def _filled(template: str, mismatch: Mismatch) -> str:
    return template.format(left=_show(mismatch.left), right=_show(mismatch.right))


def describe(mismatch: Mismatch) -> str:
    """What differs, in a clause that does not depend on who asked."""
    problem = _filled(_PROBLEMS[mismatch.kind], mismatch)
    if blame := mismatch.blame:
        problem += f", in the {blame.name} at {blame}"
    return problem


def ill_typed(
    mismatch: Mismatch,
    op: object,
    operands: Sequence[Node],
    origin: Origin,
    scheme: Scheme | None = None,
) -> TypeCheckError:
    """The error for an op, or the name of a function, that does not accept these operands.

    Call it once the failed transaction is undone. With the `scheme` that they were refused by,
    it can tell which axes conflict, and can try changes to a named function's operands.
    """
    if hints.trying.get():
        return TypeCheckError(mismatch.kind)
    call = Call.current()
    if call.function is None:
        call = _direct(call, operands, scheme if isinstance(op, str) else None)
    title = origin.entry if origin.entry[:1].isalpha() else str(op)
    culprits = _culprits(mismatch, operands, scheme)
    notes = _notes(call, culprits)
    rows = []
    if type(op).__name__ == "Reshape" and mismatch.kind == "size" and not mismatch.blame:
        notes = {
            x: [f"{_show(mismatch.left)} elements, {_made(x.node)}"] for x in call.operands[:1]
        }
        rows.append(("shape", _show(operands[1].type.shape), f"{_show(mismatch.right)} elements"))
    elif mismatch.kind in ("rank", "occurs"):
        notes = {x: [_rank_note(x)] for x in call.operands[:_MAX_LISTED]}

    cause = _cause(mismatch, op, title, culprits, scheme, call)
    lines = [source.located(f"{title}: {cause}", origin), *source.table(_rows(call, notes) + rows)]
    if mismatch.blame:
        lines.append(f"  with these types, {provenance.call_at(mismatch.blame)}, no longer fits")
    found = hints.suggest(call, broadcasts=mismatch.kind == "broadcast" and title != "matmul")
    return TypeCheckError("\n".join(lines + (found or _rigid_names(mismatch))))


def wrong_type(mismatch: Mismatch, problem: str, node: Node) -> TypeCheckError:
    """The error for a node that lacks the type which its use requires, as `problem` explains."""
    if hints.trying.get():
        return TypeCheckError(problem)
    call = Call.current()
    if call.function is None:
        call = attrs.evolve(call, operands=tuple(x for x in call.operands if x.node is node))
    # What picks a branch has no part in what the branches give.
    involved = (x for x in call.operands if x.node is node or x.path[0] not in ("pred", "index"))
    call = attrs.evolve(call, operands=tuple(involved))
    notes = _notes(call, _culprits(mismatch, [x.node for x in call.operands], None))
    if mismatch.kind in ("rank", "occurs"):
        notes = {x: [_rank_note(x)] for x in call.operands}
    if mismatch.blame or (mismatch.kind != "rank" and not notes):
        problem += f" ({describe(mismatch)})"
    lines = [source.heading(problem), *source.table(_rows(call, notes)), *hints.suggest(call)]
    return TypeCheckError("\n".join(lines))


def arguments(mismatch: Mismatch, labels: Sequence[str], nodes: Sequence[Node]) -> list[str]:
    """The lines that list a function's arguments, and where the conflicting parts came from."""
    pairs = zip(labels, nodes, strict=True)
    operands = tuple(Operand((label,), node, node, ast.Name(label)) for label, node in pairs)
    call = Call(Origin.here(), {}, operands, None)
    notes = _notes(call, _culprits(mismatch, nodes, None))
    if mismatch.kind in ("rank", "occurs"):
        notes = {x: [_rank_note(x)] for x in operands[:_MAX_LISTED]}
    return source.table(_rows(call, notes))


def context() -> list[str]:
    """The lines that follow a refusal: what the user's call was given, and where that was made."""
    if hints.trying.get() or (call := Call.current()).function is None:
        return []
    notes = {x: [_made(x.node)] for x in call.operands[:_MAX_LISTED] if isinstance(x.value, Node)}
    return source.table(_rows(call, notes)) + hints.suggest_options(call)


def _direct(call: Call, inputs: Sequence[Node], scheme: Scheme | None) -> Call:
    """The application itself, for when the user's call is more than the building of a node."""
    operands = []
    for position, node in enumerate(inputs):
        given = call.find(node)
        is_blank = isinstance(node, Constant) and node._origin.is_at(call.origin) and not given
        if scheme is not None or not is_blank:
            value, written = (given.value, given.written) if given else (node, None)
            operands.append(Operand(("operands", position), value, node, written))

    def apply(arguments: Mapping[str, Any]) -> None:
        assert scheme is not None
        with solving() as solver:
            solver.apply(scheme, [node._type for node in arguments["operands"]])

    return Call(call.origin, {"operands": inputs}, tuple(operands), apply if scheme else None)


def _is(found: object, side: object) -> bool:
    if isinstance(found, DTypeVar) and isinstance(side, DTypeVar):
        return found is side or (not side.rigid and found.allowed == side.allowed)
    return type(found) is type(side) and found == side


def _culprits(
    mismatch: Mismatch, inputs: Sequence[Node], scheme: Scheme | None
) -> list[provenance.Place]:
    """Where the two sides of the mismatch are among the operands, as far as they are there."""
    if mismatch.kind not in ("dtype", "size", "broadcast", "bound"):
        return []
    parameters = scheme.parameters if scheme and len(scheme.parameters) == len(inputs) else None

    def places(side: object) -> list[tuple[int, int | None]]:
        return [
            (position, axis)
            for position, node in enumerate(inputs)
            for axis in (
                [None] if mismatch.kind == "dtype" else range(-1, ~len(node.type.shape.sizes), -1)
            )
            if _is(provenance.value_at(node, axis), side)
        ]

    def role(place: tuple[int, int | None]) -> object:
        return provenance.role(parameters[place[0]], place[1]) if parameters else place[1]

    left, right = places(mismatch.left), [] if mismatch.kind == "bound" else places(mismatch.right)
    pairs = (pair for pair in itertools.product(left, right) if role(pair[0]) == role(pair[1]))
    chosen = next(pairs, None)
    if chosen is None and parameters and not mismatch.blame:
        # One side is the scheme's own demand, so the other is where the scheme makes it.
        demanding = [place for place in right if _is(role(place), mismatch.left)]
        left, right = ([], demanding) if demanding else (left, right)
    return [(inputs[position], axis) for position, axis in chosen or (*left[:1], *right[:1])]


def _notes(call: Call, culprits: Sequence[provenance.Place]) -> dict[Operand, list[str]]:
    """For each culprit, where it came from, beside the user's operand that brought it."""
    notes: dict[Operand, list[str]] = {}
    for culprit in culprits:
        for node, axis in provenance.trace(*culprit):
            given = [operand for operand in call.operands if operand.stands_for(node)]
            if given:
                is_fresh = isinstance(node, Constant) and node._origin.is_at(call.origin)
                account = "is written here" if is_fresh else provenance.account(node, axis)
                if is_fresh and hasattr(given[0].value, "__array_interface__"):
                    account = "comes from a NumPy array"
                operand = next((x for x in given if x not in notes), given[0])
                value = _show(provenance.value_at(node, axis))
                notes.setdefault(operand, []).append(f"{value} {account}")
            if given or not node._origin.is_at(call.origin):
                break
    return notes


def _made(node: Node) -> str:
    if node._application is None:
        return provenance.introduction(node)
    return f"from the {node._origin.name} at {node._origin}"


def _axes(shape: Shape) -> str:
    count = len(shape.sizes)
    if shape.row and not count:
        return "any number of axes"
    return f"{'at least ' if shape.row else ''}{count} {'axis' if count == 1 else 'axes'}"


def _rank_note(operand: Operand) -> str:
    node = operand.node
    axes, row = _axes(node.type.shape), node._type.shape.row
    if node._application is None and row is not None and row.reason is not None:
        return f"{axes}, inferred from {provenance.call_at(row.reason)}"
    return f"{axes}, {_made(node)}" if isinstance(operand.value, Node) else axes


def _rows(call: Call, notes: Mapping[Operand, list[str]]) -> list[tuple[str, str, str]]:
    listed = [x for x in call.operands if x in notes or not isinstance(x.value, int | float)]
    if len(listed) > _MAX_LISTED:
        listed = [operand for operand in listed if operand in notes] or listed[:_MAX_LISTED]
    # Named together, so that a variable which two operands share reads the same in both.
    types = [operand.node.type for operand in listed]
    name = names.readable((leaf for type in types for leaf in type.occurrences()), blanks=True)
    return [
        (operand.label, type.show(name), "; ".join(notes.get(operand, ())))
        for operand, type in zip(listed, types, strict=True)
    ]


def _cause(
    mismatch: Mismatch,
    op: object,
    title: str,
    culprits: Sequence[provenance.Place],
    scheme: Scheme | None,
    call: Call,
) -> str:
    kind = mismatch.kind
    if mismatch.blame:
        return _filled(_PROBLEMS[kind], mismatch)
    if template := _CAUSES.get((title, kind)) or _CAUSES.get((type(op).__name__, kind)):
        is_traced = len(culprits) == 2 or "{" in template or kind != "size" or title == "squeeze"
        return _filled(template if is_traced else template + ": {left} and {right}", mismatch)
    if kind == "dtype" and len(culprits) == 1 and _is(culprits[0][0].dtype, mismatch.right):
        return _filled("needs {left}, not {right}", mismatch)
    if kind == "rank":
        assert isinstance(mismatch.left, Shape) and isinstance(mismatch.right, Shape)
        if len(call.operands) > 1 and not isinstance(op, str) and scheme is not None:
            return "the numbers of axes differ"
        return f"needs {_axes(mismatch.left)}, not {_axes(mismatch.right)}"
    return _filled(_PROBLEMS[kind], mismatch)


def _rigid_names(mismatch: Mismatch) -> list[str]:
    """Why `batch` will not do for 32, to someone who knows that it is going to be 32."""
    sides = [side for side in (mismatch.left, mismatch.right) if isinstance(side, int | Poly)]
    named = [atom for side in sides if isinstance(atom := sizes.as_atom(side), Symbol)]
    if mismatch.kind not in ("size", "broadcast") or not named:
        return []
    if all(named[0] in sizes.leaves(side) for side in sides):
        return []
    return [f"  {named[0]} is a named size, which is equal only to itself"]
