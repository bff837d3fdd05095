"""From stages to a program: every pass, in order.

A pass is a function of the steps and their `Scope`. To add one, write a file in `passes/` and a
line in `optimize`. Two environment variables act before the first pass and after each:
`GORG_PRINT_IR=1` prints the program to standard error, and `GORG_VERIFY_IR=1` checks it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gorg.ir import complexes, printing, regions
from gorg.ir.buffers import assign
from gorg.ir.kernels import Interface, Program, Slots
from gorg.ir.passes import (
    batches,
    bounds,
    contractions,
    forms,
    fuse,
    inline,
    layouts,
    narrowing,
    orders,
    recurrences,
    reshape_loops,
    reshapes,
    rows,
    selections,
    short_axes,
    slots,
    split_kernels,
    strips,
    unroll,
    views,
)
from gorg.ir.scope import Scope, Tuning
from gorg.ir.stages import Step

_S = TypeVar("_S")
_T = TypeVar("_T", bound=Sequence[Any] | Program)


def optimize(steps: Sequence[Step], interface: Interface, tuning: Tuning) -> Program:
    outputs = {tensor.buffer: regions.Destination(tensor.buffer) for tensor in interface.outputs}
    run = _Runner(Scope(interface, tuning, outputs, interface.updates, is_outermost=True))
    run.inspect("lowering", steps)

    # Stages. These may move work into or out of a loop,
    steps = run(selections.work_under_masks, steps)
    steps = run(selections.list_positions, steps)
    steps = run(views.inline_views, steps)
    steps = run(bounds.prove_bounds, steps)
    steps = run(recurrences.batch_products, steps)
    steps = run(layouts.transpose_operands, steps)
    # and from here on each block is on its own.
    steps = regions.closed(steps)
    steps = run(narrowing.narrow_reductions, steps)
    steps = run(contractions.merge_contractions, steps)
    steps = run(unroll.unroll, steps)
    steps = run(short_axes.write_out_short_axes, steps)
    steps = run(complexes.split_products, steps)
    steps = run(inline.inline_producers, steps)
    steps = run(strips.cut_into_strips, steps)
    steps = run(orders.follow_readers, steps)

    # Kernels.
    launches = run(fuse.fuse_stages, steps)
    launches = run(rows.fuse_rows, launches)

    # Buffers. From here on one may be written more than once.
    launches = run(assign.assign_buffers, launches)
    launches = run(reshapes.write_through_reshapes, launches)
    launches = run(batches.cut_batches, launches)

    # The loops of each kernel. These come late, since fusion compares axes.
    launches = run(reshape_loops.merge_axes, launches)
    launches = run(reshape_loops.split_axes, launches)
    launches = run(forms.choose_products, launches)
    launches = run(forms.choose_layouts, launches)
    launches = run(split_kernels.split_reduction, launches)

    return run(slots.assign_slots, launches)


def is_printing() -> bool:
    return _is_set("GORG_PRINT_IR")


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


class _Runner:
    """Runs passes on one program, and prints and verifies what they give if that is asked for."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._listing = printing.Listing(scope.interface)
        self._printed: str | None = None
        self._verifier = None
        if _is_set("GORG_VERIFY_IR"):
            from gorg.ir.verify import Verifier  # Otherwise it would add to the time of an import.

            self._verifier = Verifier(scope.interface, self._listing)

    def __call__(self, run: Callable[[_S, Scope], _T], steps: _S) -> _T:
        result = run(steps, self._scope)
        if isinstance(result, Program):
            self.inspect(run.__name__, result.launches, result.slots)
        else:
            self.inspect(run.__name__, result)
        return result

    def inspect(self, name: str, steps: Sequence[Any], slots: Slots | None = None) -> None:
        if is_printing():
            text = self._listing.text(steps, slots or ())
            shown = ": no change" if text == self._printed else f"\n{text}"
            print(f"== after {name}{shown}", file=sys.stderr)
            self._printed = text
        if self._verifier is not None:
            self._verifier.verify(name, steps, slots)
