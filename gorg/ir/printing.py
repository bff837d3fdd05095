"""A program as text, for `Executable.explain` and for reading what the passes did."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gorg.ir import expr, labels
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Const, Expr, IndexValue, Load, Reduced
from gorg.ir.loops import Choice, Kernel, Launch, Nest, Program, Repeat, byte_count
from gorg.ir.stages import Check, HostCall
from gorg.types import dtypes, sizes
from gorg.types.sizes import Atom, Size

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
# An expression of more characters than this gets a line of its own.
_LONG = 70
_TYPICAL_SIZE = 1024


def kernel_name(kernel: Kernel, number: int) -> str:
    return f"{kernel.kind}_{number}"


def show(program: Program, given: Mapping[Buffer, str] | None = None) -> str:
    """With the names that the user has `given` to some buffers."""
    interface = program.interface
    groups: dict[str, Sequence[Buffer]] = {
        "in": [tensor.buffer for tensor in interface.inputs],
        "out": [tensor.buffer for tensor in interface.outputs],
        "var": interface.variables,
        "const": list(interface.constants),
        "tmp": [buffer for slot in program.slots for buffer in slot],
        "row": [buffer for kernel in program.kernels for buffer in kernel.scratch],
    }
    names = {b: f"{kind}{n}" for kind, buffers in groups.items() for n, b in enumerate(buffers)}
    taken = Counter(names.values())
    for buffer, name in (given or {}).items():
        name = name if name.replace(".", "_").isidentifier() else repr(name)
        taken[name] += 1
        names[buffer] = name if taken[name] == 1 else f"{name}#{taken[name]}"
    numbers = {kernel: number for number, kernel in enumerate(program.kernels)}
    lines = list(_launches(program.launches, numbers, names))
    for number, slot in enumerate(program.slots):
        held = (f"{names[b]}: {dtypes.NAMES[b.dtype]}{list(b.shape)}" for b in slot)
        lines.append(f"slot {number}: {', '.join(held)}")
    return "\n".join(lines)


def memory(program: Program) -> str:
    """The bytes that a call needs, besides its arguments and each worker's scratch space."""
    interface = program.interface

    def total(buffers: Iterable[Buffer]) -> Size:
        return sizes.total(map(byte_count, buffers))

    def typical(count: Size) -> int:
        return sizes.evaluate(count, dict.fromkeys(sizes.leaves(count), _TYPICAL_SIZE))

    # The exact formula is a nest of maxima. This keeps the terms that matter at typical sizes.
    slots = [max(map(byte_count, slot), key=typical) for slot in program.slots]
    least = sum(map(typical, slots)) / 1000
    parts = {
        "results": total(tensor.buffer for tensor in interface.outputs),
        "temporaries": sizes.total(x for x in slots if isinstance(x, int) or typical(x) > least),
        "variables": total(interface.variables),
        "constants": total(interface.constants),
    }
    whole = sizes.total(parts.values())
    lines = [f"  {name}: {count}" for name, count in parts.items() if count != 0]
    about = "" if isinstance(whole, int) else "about "
    return "\n".join([f"memory in all: {about}{whole} bytes", *lines])


def _heading(name: str, words: Sequence[str]) -> str:
    places = labels.short(labels.places(words))
    return f"{name}: {', '.join(labels.names(words))}    {places}".rstrip()


def _launches(
    launches: Sequence[Launch], numbers: dict[Kernel, int], names: dict[Buffer, str]
) -> Iterator[str]:
    def block(head: str, inner: Sequence[Launch]) -> list[str]:
        return [f"{head}:", *(f"  {line}" for line in _launches(inner, numbers, names))]

    for launch in launches:
        match launch:
            case Kernel():
                yield _heading(kernel_name(launch, numbers[launch]), launch.labels)
                adds = launch.kind == "scatter" and not launch.overwrites
                for nest in launch.nests:
                    yield from _nest(nest, "+=" if adds else "=", names)
            case Check():
                yield f"check {names[launch.culprit]}, or raise {launch.error.__name__}"
            case HostCall():
                yield _heading("host call", launch.label.split())
                outputs, inputs = (
                    ", ".join(names[x.buffer] for x in part)
                    for part in (launch.outputs, launch.inputs)
                )
                yield f"  {outputs} = do({inputs})"
            case Repeat(turn, going, body):
                limit = "" if turn.count is None else f" < {turn.count}"
                yield from block(
                    f"loop {turn}{limit}{f' while {names[going]}' if going else ''}", body
                )
            case Choice(selector, arms):
                for number, arm in enumerate(arms):
                    yield from block(f"if {names[selector]} == {number}", arm)


def _loops(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


def _nest(nest: Nest, operator: str, names: dict[Buffer, str]) -> Iterator[str]:
    roots = [*nest.bodies, *nest.values, *nest.targets]
    parts = expr.walk(roots)
    uses = Counter([*roots, *(operand for part in parts for operand in part.operands)])
    text: dict[Expr, str] = {}
    numbers = itertools.count()

    def definitions(wanted: Sequence[Expr]) -> Iterator[str]:
        for part in expr.walk(wanted):
            if part not in text:
                text[part] = _text(part, text, names)
                if isinstance(part, Apply) and (uses[part] > 1 or len(text[part]) > _LONG):
                    name = f"v{next(numbers)}"
                    yield f"    {name} = {text[part]}"
                    text[part] = name

    yield f"  for {_loops(nest.axes) or 'one point'}"
    for position, reduction in enumerate(nest.reductions):
        yield from definitions([reduction.body])
        body = text[reduction.body]
        yield f"    r{position} = {reduction.kind} over {_loops(nest.reduced)} of {body}"
    yield from definitions(roots)
    for store in nest.stores:
        yield f"    {text[store.target]} {operator} {text[store.value]}"


def _text(part: Expr, text: dict[Expr, str], names: dict[Buffer, str]) -> str:
    """`text` holds that of its operands."""

    def atom(leaf: Atom) -> str:
        return text[leaf.value] if isinstance(leaf, Computed) else str(leaf)

    match part:
        case Const():
            return str(part.value)
        case Reduced():
            return f"r{part.position}"
        case IndexValue():
            return f"({sizes.show(part.index, atom)})"
        case Load():
            guard = "" if part.guard is None else f" if {text[part.guard]}"
            return f"{names[part.buffer]}[{sizes.show(part.address, atom)}{guard}]"
    assert isinstance(part, Apply)
    shown = [text[argument] for argument in part.arguments]
    if part.primitive in _INFIX:
        return f"({f' {_INFIX[part.primitive]} '.join(shown)})"
    name = dtypes.NAMES[part.dtype] if part.primitive == "cast" else part.primitive
    return f"{name}({', '.join(shown)})"
