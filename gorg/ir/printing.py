"""A program as text, for `Executable.explain` and for reading what the passes did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gorg.ir import expr
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Const, Expr, IndexValue, Load, Reduced
from gorg.ir.loops import Kernel, Nest, Program
from gorg.ir.stages import Check
from gorg.types import dtypes, sizes
from gorg.types.sizes import Atom, Size

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}


def kernel_name(kernel: Kernel, number: int) -> str:
    return f"{kernel.kind}_{number}"


def show(program: Program) -> str:
    interface = program.interface
    groups: dict[str, Sequence[Buffer]] = {
        "in": interface.inputs,
        "out": [tensor.buffer for tensor in interface.outputs],
        "var": interface.variables,
        "const": list(interface.constants),
        "tmp": [buffer for slot in program.slots for buffer in slot],
        "row": [buffer for kernel in program.kernels for buffer in kernel.scratch],
    }
    names = {b: f"{kind}{n}" for kind, buffers in groups.items() for n, b in enumerate(buffers)}
    numbers = {kernel: number for number, kernel in enumerate(program.kernels)}
    lines = []
    for launch in program.launches:
        if isinstance(launch, Kernel):
            lines.append(f"{kernel_name(launch, numbers[launch])}: {', '.join(launch.labels)}")
            lines += [line for nest in launch.nests for line in _nest(nest, launch.kind, names)]
        elif isinstance(launch, Check):
            lines.append(f"check {names[launch.culprit]}")
        else:
            lines.append(f"host call: {', '.join(names[x.buffer] for x in launch.outputs)}")
    for number, slot in enumerate(program.slots):
        held = (f"{names[b]}: {dtypes.NAMES[b.dtype]}{list(b.shape)}" for b in slot)
        lines.append(f"slot {number}: {', '.join(held)}")
    return "\n".join(lines)


def _loops(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


def _nest(nest: Nest, kind: str, names: dict[Buffer, str]) -> Iterator[str]:
    parts = expr.walk([*nest.bodies, *nest.values, *nest.targets])
    uses = Counter(operand for part in parts for operand in set(part.operands))
    text: dict[Expr, str] = {}

    def atom(leaf: Atom) -> str:
        return text[leaf.value] if isinstance(leaf, Computed) else str(leaf)

    def index(size: Size) -> str:
        return sizes.show(size, atom)

    yield f"  for {_loops(nest.axes) or 'one point'}"
    for number, part in enumerate(parts):
        match part:
            case Const():
                text[part] = str(part.value)
            case Reduced():
                text[part] = f"r{part.position}"
            case IndexValue():
                text[part] = f"({index(part.index)})"
            case Load():
                guard = "" if part.guard is None else f" if {text[part.guard]}"
                text[part] = f"{names[part.buffer]}[{index(part.address)}{guard}]"
            case Apply(dtype, primitive, arguments):
                shown = [text[argument] for argument in arguments]
                name = dtypes.NAMES[dtype] if primitive == "cast" else primitive
                is_infix = primitive in _INFIX
                joined = (f" {_INFIX[primitive]} " if is_infix else ", ").join(shown)
                text[part] = f"{'' if is_infix else name}({joined})"
                if uses[part] > 1 or len(text[part]) > 70:
                    yield f"    v{number} = {text[part]}"
                    text[part] = f"v{number}"
    for position, reduction in enumerate(nest.reductions):
        yield f"    r{position} = {reduction.kind} over {_loops(nest.reduced)} of {text[reduction.body]}"
    for store in nest.stores:
        yield f"    {text[store.target]} {'+=' if kind == 'scatter' else '='} {text[store.value]}"
