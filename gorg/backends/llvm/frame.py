"""The frame: an array of 64-bit words that holds all that changes between calls.

It has the fields of `Field`, the named sizes, the turn of each enclosing loop, and then the
address of each buffer.
"""

from __future__ import annotations

import enum

from gorg.ir import loops
from gorg.ir.expr import Turn
from gorg.ir.loops import Program, Repeat


class Field(enum.IntEnum):
    THREADS = 0
    PARALLEL = 1
    """`void (pool, kernel, frame, table, tasks, threads)`; unused with one thread."""
    POOL = 2
    HOST = 3
    """`i64 (frame, launch)`, which runs a host call and gives 0 unless it raised."""
    SCRATCH_STRIDE = 4
    SCRATCH = 5
    """The start of the arena."""
    CULPRIT = 6
    """Receives the index that failed a check."""
    POLL = 7
    """`i64 (frame)`, which loops call now and then. It gives 0 unless they are to stop."""
    POLLED = 8
    """For `POLL`'s own use."""
    SPENT = 9
    """The work that loops have done since they last polled."""


class Layout:
    """Where things are in the frame."""

    def __init__(self, program: Program) -> None:
        interface = program.interface
        self.symbols = {symbol: len(Field) + n for n, symbol in enumerate(interface.symbols)}
        self._turns = len(Field) + len(self.symbols)
        repeats = (x for x in loops.flattened(program.launches) if isinstance(x, Repeat))
        self.arrays = self._turns + max((repeat.turn.depth + 1 for repeat in repeats), default=0)
        arrays = [tensor.buffer for tensor in (*interface.inputs, *interface.outputs)]
        self.slots = self.arrays + len(arrays)
        self.fixed = self.slots + len(program.slots)
        fixed = [*interface.variables, *interface.constants]
        self.length = self.fixed + len(fixed)
        self.places = {buffer: place for place, buffer in enumerate(arrays, self.arrays)}
        self.places |= {
            b: place for place, slot in enumerate(program.slots, self.slots) for b in slot
        }
        self.places |= {buffer: place for place, buffer in enumerate(fixed, self.fixed)}

    def place_of(self, turn: Turn) -> int:
        return self._turns + turn.depth
