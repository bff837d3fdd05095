"""The table that `Module.summary` gives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from gorg import tree
from gorg.graph import scope
from gorg.graph.leaves import input
from gorg.graph.node import Node, Variable, as_node, refuse
from gorg.nn.context import within
from gorg.nn.state.base import BaseModule
from gorg.nn.state.holdings import distinct_parts_of, distinct_variables_of
from gorg.nn.state.variables import joined
from gorg.types import dtypes, names
from gorg.types.terms import TensorType

# Tried in turn. The first is the most general, and the others are for layers that need a rank.
_GUESSES = (None, "{}[batch, _]", "i64[batch, time]", "{}[batch, _, _]", "{}[batch, _, _, _]")


def _traced(call: Callable[..., Any], inputs: Sequence[Node]) -> dict[int, Any]:
    """The result of each module's first call, by the module's id."""
    results: dict[int, Any] = {}
    with scope.inspecting(), within(results=results):
        call(*inputs)
    return results


def _guessed(model: BaseModule, call: Callable[..., Any]) -> tuple[list[Node], dict[int, Any]]:
    weights = distinct_variables_of(model, trainable=True)
    dtype = dtypes.as_dtype(weights[0][1].dtype) if weights else dtypes.F32
    for guess in _GUESSES:
        # Whatever `forward` raises, it shows only that this is not its input.
        with contextlib.suppress(Exception):
            inputs = [input("x", guess and guess.format(dtypes.NAMES[dtype]))]
            return inputs, _traced(call, inputs)
    return [], {}


def _note(variable: Variable) -> str:
    if variable.trainable:
        return ""
    return "frozen" if variable._trainable else "buffer"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """In columns, of which the last holds numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])] for row in rows)
    return ["  ".join(row).rstrip() for row in cells]


def summary(model: BaseModule, call: Callable[..., Any], given: Sequence[Any]) -> str:
    """`call` runs the model in inference mode."""
    for x in given:
        if isinstance(x, tuple) and x and all(type(size) is int for size in x):
            refuse(f"an input is a type, a node or an array, not a shape; write 'f32{list(x)}'")
    inputs = [input("x", x) if isinstance(x, str | TensorType) else as_node(x) for x in given]
    results = {}
    if inputs:
        results = _traced(call, inputs)
    elif not any(part.module._is_lazy for part in distinct_parts_of(model)):
        inputs, results = _guessed(
            model, call
        )  # A lazy layer must not learn its size from a guess.
    shown = [x for x in tree.leaves([inputs, list(results.values())]) if isinstance(x, Node)]
    name = names.readable((leaf for x in shown for leaf in x.type.occurrences()), blanks=True)

    def types(nest: Any) -> str:
        return ", ".join(x.type.show(name) for x in tree.leaves(nest) if isinstance(x, Node))

    rows = [("Name", "Kind", "Type", "Size"), *(("", "input", types(x), "") for x in inputs)]
    counts: dict[Variable, int] = {}
    root, *inner = distinct_parts_of(model)
    parts = [*inner, root]  # The model itself comes last, as its result does.
    for part in parts:
        rows.append((part.path, part.module._title(), types(results.get(id(part.module))), ""))
        for own, variable in part.variables:
            note = "shared" if variable in counts else _note(variable)
            label = f"  {joined(part.path, own)}"
            rows.append((label, note, str(variable.type), f"{variable.size:,}"))
            counts[variable] = variable.size if variable._trainable else 0

    trainable = sum(count for variable, count in counts.items() if variable.trainable)
    total = f"{sum(counts.values()):,} parameters, of which {trainable:,} are trainable"
    lazy = sum(part.module._is_lazy for part in parts)
    if lazy:
        total += f"; {lazy} of the layers will make more at first use"
    return "\n".join([*_aligned(rows), total])
