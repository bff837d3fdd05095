"""Rewriting a reduction together with its only reader, for `narrowing.py` and `orders.py`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import attrs

from gorg.ir import expr, regions
from gorg.ir.expr import Buffer, Expr, Load
from gorg.ir.stages import Stage, Step

Change: TypeAlias = Callable[[Stage, Stage, Load], tuple[Stage, Stage]]
"""From a reduction, its reader and the load between them, to the two that take their places."""


def rewritten(steps: Sequence[Step], kept: Iterable[Buffer], change: Change) -> list[Step]:
    """With `change` made wherever one load in a stage is all that needs a reduction."""
    readers = Counter([*kept, *regions.reads(steps)])
    new: dict[Step, Stage] = {}
    reductions: dict[Buffer, Stage] = {}
    for step in steps:
        if not isinstance(step, Stage):
            continue
        new[step] = step
        for load in step.loads:
            if load.buffer in reductions and readers[load.buffer] == 1:
                source = reductions[load.buffer]
                new[source], new[step] = change(new[source], new[step], load)
        if step.reduced:
            reductions[step.buffer] = step
    return [new.get(step, step) for step in steps]


def reading(reader: Stage, old: Load, new: Expr) -> Stage:
    (body,) = expr.rewrite([reader.body], lambda part: new if part is old else part)
    return attrs.evolve(reader, body=body)
