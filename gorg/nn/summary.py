"""The table that `Module.summary` gives."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from gorg import tree
from gorg.graph import scope
from gorg.graph.leaves import input
from gorg.graph.node import Node, Variable, as_node, refuse
from gorg.nn.context import within
from gorg.nn.holdings import Part, named_parts_of
from gorg.nn.module import Module
from gorg.types import names
from gorg.types.terms import TensorType

# Tried in turn. The first is the most general, and the others are for layers that need a rank.
_GUESSES = (None, "f32[batch, _]", "i64[batch, time]", "f32[batch, _, _]", "f32[batch, _, _, _]")


def _traced(model: Module, inputs: Sequence[Node]) -> dict[int, Any]:
    """The result of each module's first call, by the module's id."""
    results: dict[int, Any] = {}

    def observe(module: Module, result: Any) -> None:
        results.setdefault(id(module), result)

    with scope.inspecting(), within(observer=observe):
        model(*inputs, train=False)
    return results


def _guessed(model: Module) -> tuple[list[Node], dict[int, Any]]:
    # A layer that is waiting for its size must not learn it from a guess.
    if not any(module._is_waiting for module in model.modules()):
        for guess in _GUESSES:
            # Whatever `forward` raises, it shows only that this is not its input.
            with contextlib.suppress(Exception):
                inputs = [input("x", guess)]
                return inputs, _traced(model, inputs)
    return [], {}


def _note(variable: Variable) -> str:
    return "" if variable.trainable else "frozen" if variable._trainable else "buffer"


def summary(model: Module, given: Sequence[Any]) -> str:
    for x in given:
        if isinstance(x, tuple) and x and all(type(size) is int for size in x):
            refuse(f"an input is a type, a node or an array, not a shape; write 'f32{list(x)}'")
    inputs = [input("x", x) if isinstance(x, str | TensorType) else as_node(x) for x in given]
    inputs, results = (inputs, _traced(model, inputs)) if inputs else _guessed(model)
    shown = [x for x in tree.leaves([inputs, list(results.values())]) if isinstance(x, Node)]
    name = names.readable((leaf for x in shown for leaf in x.type.occurrences()), blanks=True)

    def types(nest: Any) -> str:
        return ", ".join(x.type.show(name) for x in tree.leaves(nest) if isinstance(x, Node))

    rows = [("Name", "Kind", "Type", "Size"), *(("", "input", types(x), "") for x in inputs)]
    counts: dict[Variable, int] = {}
    # The model itself comes last, as its result does.
    firsts: dict[int, Part] = {}
    for part in named_parts_of(model):
        firsts.setdefault(id(part.module), part)
    root, *parts = firsts.values()
    for part in [*parts, root]:
        path, module = part.path, part.module
        rows.append((path, module._title(), types(results.get(id(module))), ""))
        for own, variable in part.variables:
            note = "shared" if variable in counts else _note(variable)
            label = f"  {path}.{own}" if path else f"  {own}"
            rows.append((label, note, str(variable.type), f"{variable.size:,}"))
            counts[variable] = variable.size * variable._trainable

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]).rstrip()
        for row in rows
    ]
    trainable = sum(count for variable, count in counts.items() if variable.trainable)
    total = f"{sum(counts.values()):,} parameters, of which {trainable:,} are trainable"
    if waiting := sum(module._is_waiting for module in model.modules()):
        total += f"; {waiting} of the layers will make more at first use"
    return "\n".join([*lines, total])
