"""The frame: an array of 64-bit words that holds all that changes between calls.

It has the fields of `Field`, the named sizes, the sizes from data, the turn of each enclosing loop,
and then the address of each buffer.
"""

from __future__ import annotations

import enum

import attrs

from gorg.ir import regions
from gorg.ir.expr import Buffer, Turn
from gorg.ir.kernels import Program
from gorg.ir.regions import Loop
from gorg.ir.sizing import Bind, is_dynamic
from gorg.types.sizes import Atom

POLL_MICROSECONDS = 50_000
"""Taking the GIL can mean waiting for another thread, so a call does it no more often than this."""


class Request(enum.IntEnum):
    """What `Field.HOST` takes besides the number of a host call."""

    POLL = -1
    FORKED = -2


class Field(enum.IntEnum):
    THREADS = 0
    PARALLEL = 1
    """`void (pool, kernel, frame, table, tasks, threads)`; unused with one thread."""
    POOL = 2
    HOST = 3
    """`i64 (frame, launch)`, which calls `CALLBACK` and gives 0 unless that raised."""
    SCRATCH_STRIDE = 4
    SCRATCH = 5
    """The start of the arena."""
    CULPRIT = 6
    """Receives the index that failed a check, or the count of bytes that could not be had."""
    POLL = 7
    """`i64 (frame)`, for `main` to call often where the variables are whole. Now and then it lets
    signal handlers run. It gives 0 unless the call is to stop."""
    POLLED = 8
    """For `POLL`'s own use."""
    SPENT = 9
    """The cost of what has run since the last poll."""
    CALLBACK = 10
    """A Python function of the claim, the frame's address, and a launch's number or `Request`."""
    CLAIM = 11
    SUPERVISE = 12
    """`gorg_supervise`, or null if no kernel is long."""
    STOP = 13
    """Set to make a supervised kernel return at once."""
    HAS_SHADOWS = 14
    """1 if the call works on copies of the variables that it updates."""
    SIZE = 15
    """Receives the size that goes with `CULPRIT`."""
    HEAP = 16
    """Where the entries of `heap.py` end."""
    RESULTS = 17
    """The tuple that the call will give."""
    POSITION = 18
    """Where in that tuple an array goes, if `CALLBACK` gives one."""
    WORK = 19
    """What loops have taken out of `SPENT` as they polled."""
    ROOT = 20
    """While threads share a loop: the call's own frame, of which each worker has a copy."""


@attrs.frozen
class Layout:
    """Where things are in the frame. Each number is the place at which that part starts."""

    symbols: dict[Atom, int]
    data_sizes: dict[Atom, int]
    """Each is 0 until it is bound."""
    turns: int
    arrays: int
    slots: int
    fixed: int
    length: int
    places: dict[Buffer, int]
    entries: dict[Buffer, int]
    """The number of each temporary that is on the heap."""

    @staticmethod
    def of(program: Program) -> Layout:
        interface = program.interface
        symbols = {symbol: len(Field) + n for n, symbol in enumerate(interface.symbols)}
        launches = list(regions.walk(program.launches))
        bound = dict.fromkeys(x.size for x in launches if isinstance(x, Bind))
        first = len(Field) + len(symbols)
        data_sizes: dict[Atom, int] = {size: place for place, size in enumerate(bound, first)}
        turns = first + len(data_sizes)
        loops = (x for x in launches if isinstance(x, Loop))
        arrays = turns + max((loop.turn.depth + 1 for loop in loops), default=0)
        slots = arrays + len(interface.arrays)
        fixed = slots + len(program.slots)
        lasting = [*interface.variables, *interface.constants]
        places = {buffer: place for place, buffer in enumerate(interface.arrays, arrays)}
        places |= {b: place for place, slot in enumerate(program.slots, slots) for b in slot}
        places |= {buffer: place for place, buffer in enumerate(lasting, fixed)}
        dynamic = (buffer for slot in program.slots for buffer in slot if is_dynamic(buffer))
        entries = {buffer: number for number, buffer in enumerate(dynamic)}
        length = fixed + len(lasting)
        return Layout(symbols, data_sizes, turns, arrays, slots, fixed, length, places, entries)

    @property
    def has_loops(self) -> bool:
        return self.arrays > self.turns

    def holds(self, atom: Atom) -> bool:
        return isinstance(atom, Turn) or atom in self.symbols or atom in self.data_sizes

    def place_of(self, atom: Atom) -> int:
        if isinstance(atom, Turn):
            return self.turns + atom.depth
        return self.symbols[atom] if atom in self.symbols else self.data_sizes[atom]
