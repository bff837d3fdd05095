"""Stages and kernels as text, for `Executable.explain` and for reading what the passes did.

A stage's loads have a position for each axis. A kernel's have the one address that they come to.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gorg.ir import expr, labels, stages
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Const, Expr, IndexValue, Load, Reduced
from gorg.ir.kernels import (
    AnyStep,
    Interface,
    Kernel,
    Nest,
    Program,
    Slots,
    Store,
    Swap,
    byte_count,
)
from gorg.ir.regions import Block, Branch, Loop, Window
from gorg.ir.sizing import Allocate, Bind, Require
from gorg.ir.stages import Check, HostCall, Routine, Scalars, Scatter, Stage
from gorg.types import dtypes, sizes
from gorg.types.sizes import Atom, Size

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
# An expression of more characters than this gets a line of its own.
_LONG = 70
# A stage that is shorter than this is on one line with its axes.
_WIDTH = 90
_TYPICAL_SIZE = 1024


def kernel_name(kernel: Kernel, number: int) -> str:
    return f"{kernel.kind}_{number}"


def show(program: Program, given: Mapping[Buffer, str] | None = None) -> str:
    """With the names that the user has `given` to some buffers."""
    listing = Listing(program.interface)
    listing.number("tmp", (buffer for slot in program.slots for buffer in slot))
    listing.number("row", (buffer for kernel in program.kernels for buffer in kernel.scratch))
    taken = Counter(listing.names.values())
    for buffer, name in (given or {}).items():
        name = name if name.replace(".", "_").isidentifier() else repr(name)
        taken[name] += 1
        listing.names[buffer] = name if taken[name] == 1 else f"{name}#{taken[name]}"
    return listing.text(program.launches, program.slots)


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


class Listing:
    """Prints the steps of one program. A buffer keeps its name from one text to the next."""

    def __init__(self, interface: Interface) -> None:
        self.names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()
        self._kernel_numbers = itertools.count()
        self.number("in", (tensor.buffer for tensor in interface.inputs))
        self.number("out", (tensor.buffer for tensor in interface.outputs))
        self.number("var", interface.variables)
        self.number("const", interface.constants)

    def number(self, prefix: str, buffers: Iterable[Buffer]) -> None:
        """Gives a name to each that has none."""
        for buffer in buffers:
            if buffer not in self.names:
                self.names[buffer] = f"{prefix}{self._counts[prefix]}"
                self._counts[prefix] += 1

    def name(self, buffer: Buffer) -> str:
        self.number("tmp", [buffer])
        return self.names[buffer]

    def text(self, steps: Sequence[AnyStep], slots: Slots = ()) -> str:
        self._kernel_numbers = itertools.count()
        lines = [line for step in steps for line in self._step(step)]
        for number, slot in enumerate(slots):
            held = (f"{self.name(b)}: {dtypes.NAMES[b.dtype]}{list(b.shape)}" for b in slot)
            lines.append(f"slot {number}: {', '.join(held)}")
        return "\n".join(lines)

    def _step(self, step: AnyStep) -> Iterator[str]:
        match step:
            case Stage():
                yield from self._stage(step)
            case Scatter():
                yield from self._stage(Stage(step.buffer, step.start, step.label))
                nest = Nest((), (Store(step.target, step.body),))
                yield from _over(step.axes, self._nest(nest, adds=not step.overwrites))
            case Scalars():
                yield _heading("scalars", step.label.split())
                stores = tuple(map(Store, step.targets, step.values))
                yield from _indented(self._nest(Nest((), stores)))
            case Kernel():
                self.number("row", step.scratch)
                yield _heading(kernel_name(step, next(self._kernel_numbers)), step.labels)
                adds = step.kind == "scatter" and not step.overwrites
                for nest in step.nests:
                    yield f"  for {_loops(nest.axes) or 'one point'}"
                    yield from _indented(self._nest(nest, adds=adds, is_flat=True), 2)
            case Check():
                yield f"check {self.name(step.culprit)}, or raise {step.error.__name__}"
            case HostCall():
                yield _heading("host call", step.label.split())
                outputs = ", ".join(map(self.name, step.writes))
                yield f"  {outputs} = do({', '.join(map(self.name, step.reads))})"
            case Routine():
                yield _heading("routine", step.label.split())
                given = ", ".join([*map(str, step.numbers), *map(self.name, step.reads)])
                yield f"  {', '.join(map(self.name, step.writes))} = {step.name}({given})"
            case Bind():
                yield f"size {step.size} = {self.name(step.source)}"
            case Require():
                test = f"{step.margin} {'==' if step.is_equation else '>='} 0"
                yield f"require {test}, or raise {step.error.__name__}"
            case Allocate():
                yield f"allocate {self.name(step.buffer)}"
            case Swap():
                yield f"swap {self.name(step.first)} and {self.name(step.second)}"
            case Loop():
                yield from self._loop(step)
            case Branch():
                for own, first in step.defaults.items():
                    if own is not first:
                        yield f"default {self.name(own)} = {self.name(first)}"
                for number, arm in enumerate(step.blocks):
                    yield f"if {self.name(step.selector)} == {number}:"
                    yield from _indented(self._block(arm))

    def _stage(self, stage: Stage) -> list[str]:
        formulas = _Formulas(self, [stage.body])
        value = formulas.text(stage.body)
        if stage.running is not None:
            value = f"running {stage.reduction} along {stage.running} of {value}"
        elif stage.reduction:
            value = f"{stage.reduction} over {_loops(stage.reduced)} of {value}"
        line = f"{formulas.text(stages.own_load(stage.buffer))} = {value}"
        first, *rest = _over(stage.own_axes, [*formulas.lines, line])
        heading = _heading(dtypes.NAMES[stage.buffer.dtype], stage.label.split())
        return [f"{first}  # {heading}", *rest]

    def _nest(self, nest: Nest, *, adds: bool = False, is_flat: bool = False) -> list[str]:
        formulas = _Formulas(self, nest.expressions, is_flat=is_flat)
        lines = formulas.lines
        for position, reduction in enumerate(nest.reductions):
            body = formulas.text(reduction.body)
            lines.append(f"r{position} = {reduction.kind} over {_loops(nest.reduced)} of {body}")
        values = list(map(formulas.text, nest.values))
        targets = list(map(formulas.text, nest.targets))
        operator = " += " if adds else " = "
        return [*lines, *map(operator.join, zip(targets, values, strict=True))]

    def _loop(self, loop: Loop[Any]) -> Iterator[str]:
        """A carry that is one buffer throughout needs no line."""
        limit = "" if loop.turn.count is None else f" < {loop.turn.count}"
        condition = "" if loop.going is None else f" while {self.name(loop.going)}"
        yield f"loop {loop.turn}{limit}{condition}:"
        for carry in loop.carries:
            if carry.initial is not carry.current:
                yield f"  carry {self.name(carry.current)} from {self.name(carry.initial)}"
        yield from _indented(self._block(loop.body))
        for current, following in loop.updates.items():
            yield f"  next {self.name(current)} = {self.name(following)}"

    def _block(self, block: Block[Any]) -> Iterator[str]:
        for step in block.steps:
            yield from self._step(step)
        for own, destination in block.exports.items():
            if isinstance(destination, Window):
                box = _box(destination)
                yield f"export {self.name(destination.buffer)}{box} = {self.name(own)}"
            elif own is not destination.buffer:
                prefix = str(list(destination.prefix)) if destination.prefix else ""
                prefix += "" if destination.shift == 0 else f"[{destination.shift}:]"
                yield f"export {self.name(destination.buffer)}{prefix} = {self.name(own)}"


def _box(window: Window) -> str:
    """As slices, each with the positions that it skips."""
    parts = list(map(str, window.prefix))
    for axis, skipped in zip(window.axes, window.skipped, strict=True):
        parts[axis] += ":" if skipped == 0 else f": but the first {skipped}"
    return f"[{', '.join(parts)}]"


class _Formulas:
    """The expressions of one step. A part that is long, or is used twice, gets a definition."""

    def __init__(self, listing: Listing, roots: Sequence[Expr], *, is_flat: bool = False) -> None:
        self._listing = listing
        self._is_flat = is_flat
        operands = (operand for part in expr.walk(roots) for operand in part.operands)
        self._uses = Counter([*roots, *operands])
        self._texts: dict[Expr, str] = {}
        self._numbers = itertools.count()
        self.lines: list[str] = []
        """The definitions that the texts so far need."""

    def text(self, root: Expr) -> str:
        for part in expr.walk([root]) if root not in self._texts else ():
            if part in self._texts:
                continue
            text = self._written_out(part)
            if isinstance(part, Apply) and (self._uses[part] > 1 or len(text) > _LONG):
                name = f"v{next(self._numbers)}"
                self.lines.append(f"{name} = {text}")
                text = name
            self._texts[part] = text
        return self._texts[root]

    def _written_out(self, part: Expr) -> str:
        """Its operands already have their texts."""
        match part:
            case Const():
                return str(part.value)
            case Reduced():
                return f"r{part.position}"
            case IndexValue():
                return f"({self._index(part.index)})"
            case Load():
                index = ", ".join(map(self._index, [part.address] if self._is_flat else part.index))
                guard = "" if part.guard is None else f" if {self._texts[part.guard]}"
                return f"{self._listing.name(part.buffer)}[{index}{guard}]"
        assert isinstance(part, Apply)
        shown = [self._texts[argument] for argument in part.arguments]
        if part.primitive == "part" and isinstance(part.arguments[0], Const):
            return f"{'imag' if part.arguments[0].value else 'real'}({shown[1]})"
        if part.primitive in _INFIX:
            return f"({f' {_INFIX[part.primitive]} '.join(shown)})"
        name = dtypes.NAMES[part.dtype] if part.primitive == "cast" else part.primitive
        return f"{name}({', '.join(shown)})"

    def _index(self, index: Size) -> str:
        def atom(leaf: Atom) -> str:
            return self._texts[leaf.value] if isinstance(leaf, Computed) else str(leaf)

        return sizes.show(index, atom)


def _heading(name: str, words: Sequence[str]) -> str:
    places = labels.short(labels.places(words))
    return f"{name}: {', '.join(labels.names(words))}    {places}".rstrip()


def _loops(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


def _over(axes: Sequence[Axis], lines: list[str]) -> list[str]:
    if not axes:
        return lines
    head = f"for {_loops(axes)}:"
    is_short = len(lines) == 1 and len(head) + len(lines[0]) < _WIDTH
    return [f"{head} {lines[0]}"] if is_short else [head, *_indented(lines)]


def _indented(lines: Iterable[str], depth: int = 1) -> Iterator[str]:
    return ("  " * depth + line for line in lines)
