"""Loops and branches, for every level: their blocks hold stages, kernels or a backend's own steps.

A step of any level says which buffers it `reads` and `writes`. Those of a loop or a branch are the
ones that it shares with the steps around it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import attrs

from gorg.ir.expr import Buffer, Turn
from gorg.types.local_sizes import Local
from gorg.types.sizes import Size

S = TypeVar("S")
_S_co = TypeVar("_S_co", covariant=True)


@attrs.frozen
class Destination:
    """Where a value ends up: in `buffer`, after the positions `prefix`."""

    buffer: Buffer
    prefix: tuple[Size, ...] = ()
    shift: Size = 0
    """Where it starts on the last axis, which may be longer than its own."""


@attrs.frozen
class Window(Destination):
    """A box anywhere in `buffer`. Its `prefix` is its corner, with a position on every axis."""

    axes: tuple[int, ...] = ()
    """For each axis of the value, the number of the one that it goes along."""
    skipped: tuple[Size, ...] = ()
    """And how many positions at its start are another turn's to write."""

    def at(self, index: Iterable[Size]) -> list[Size]:
        """Where this element of the value goes."""
        offsets = dict(zip(self.axes, index, strict=True))
        return [start + offsets.get(axis, 0) for axis, start in enumerate(self.prefix)]


@attrs.frozen(eq=False)
class Block(Generic[_S_co]):
    """Steps whose buffers are their own, except those that `exports` sends outside.

    A buffer that is its own destination is written there directly.
    """

    steps: tuple[_S_co, ...]
    exports: Mapping[Buffer, Destination] = attrs.Factory(dict)
    captures: tuple[Buffer, ...] | None = None
    """Once it is `closed`, all that it may read from outside."""

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        """Those from outside."""
        if self.captures is not None:
            return list(self.captures)
        own = set(writes(self.steps))
        return [buffer for buffer in dict.fromkeys(reads(self.steps)) if buffer not in own]

    def with_steps(self: Block[Any], steps: Iterable[S]) -> Block[S]:
        """Itself if they are the same, so that what is known of it need not be found again."""
        new = tuple(steps)
        return self if new == self.steps else attrs.evolve(self, steps=new)


@attrs.frozen
class Carry:
    """`current` is `initial` on the first turn, then what the last turn made `following`.

    After the loop it is the result. Nothing else reads `initial`, so the two can be one buffer.
    Once the passes have placed it in memory, all three are.
    """

    initial: Buffer
    current: Buffer
    following: Buffer


@attrs.frozen(eq=False)
class Loop(Generic[_S_co]):
    """Runs `body` up to `turn.count` times, while the carry `going`, if there is one, is true."""

    turn: Turn
    going: Buffer | None
    carries: tuple[Carry, ...]
    body: Block[_S_co]
    may_reorder: bool = False
    """Whether its sums may be added in any order, as a derivative's may and a user's may not."""
    stride: int = 1
    """How many turns one run of the body takes. Only a backend's own steps take several."""
    sizes: tuple[Local, ...] = ()
    """Those that it binds for the steps after it: the lengths of its stacks that grow."""
    is_repeat: bool = False
    """Whether only a derivative needs it, so that its checks alone are no reason to run it."""
    is_narrow: bool = False
    """Whether it has no carries, and each turn is a chain of kernels too small to fill a device."""
    is_strips: bool = False
    """Whether its turns are parts of whole-array work, each sized for one worker's cache. None is
    longer than the first, and they depend on each other only through the carries. A turn may swap
    buffers of its own. `passes/strips.py` and `passes/batches.py` make such loops."""

    @property
    def blocks(self) -> tuple[Block[_S_co], ...]:
        return (self.body,)

    @property
    def updates(self) -> dict[Buffer, Buffer]:
        """For each carry that is not left in its own buffer, the buffer of its next value."""
        return {x.current: x.following for x in self.carries if x.following is not x.current}

    @property
    def reads(self) -> list[Buffer]:
        carried = {carry.current for carry in self.carries}
        outer = [buffer for buffer in self.body.reads if buffer not in carried]
        return [carry.initial for carry in self.carries] + outer

    @property
    def writes(self) -> list[Buffer]:
        return [carry.current for carry in self.carries] + _exported(self.blocks)

    def map_blocks(self: Loop[Any], change: Callable[[Block[Any]], Block[S]]) -> Loop[S]:
        body = change(self.body)
        return self if body is self.body else attrs.evolve(self, body=body)


@attrs.frozen(eq=False)
class Branch(Generic[_S_co]):
    """Runs the block whose number is the i64 `selector`.

    A result that this one does not export has the value of its default. Nothing else reads that, so
    the two can be one buffer.
    """

    selector: Buffer
    blocks: tuple[Block[_S_co], ...]
    defaults: Mapping[Buffer, Buffer] = attrs.Factory(dict)
    sizes: tuple[Local, ...] = ()
    """Those that each arm binds for the steps after it."""

    @property
    def reads(self) -> list[Buffer]:
        return [self.selector, *self.defaults.values(), *reads(self.blocks)]

    @property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys([*self.defaults, *_exported(self.blocks)]))

    def map_blocks(self: Branch[Any], change: Callable[[Block[Any]], Block[S]]) -> Branch[S]:
        arms = tuple(map(change, self.blocks))
        return self if arms == self.blocks else attrs.evolve(self, blocks=arms)


def _exported(blocks: Iterable[Block[object]]) -> list[Buffer]:
    found = (destination.buffer for block in blocks for destination in block.exports.values())
    return list(dict.fromkeys(found))


def reads(steps: Iterable[Any]) -> list[Buffer]:
    return [buffer for step in steps for buffer in step.reads]


def writes(steps: Iterable[Any]) -> list[Buffer]:
    return [buffer for step in steps for buffer in step.writes]


def inside(step: S) -> list[S]:
    """The steps in its blocks, if it has any."""
    if not isinstance(step, Loop | Branch):
        return []
    return [inner for block in step.blocks for inner in block.steps]


def walk(steps: Iterable[S]) -> Iterator[S]:
    """Each step, followed by those inside it."""
    for step in steps:
        yield step
        if isinstance(step, Loop | Branch):
            yield from walk(inside(step))


def closed(steps: Iterable[Any]) -> list[Any]:
    """With the reads of each block fixed, so that work on it does not affect what is around it."""

    def close(block: Block[Any]) -> Block[Any]:
        return Block(tuple(closed(block.steps)), block.exports, tuple(block.reads))

    return [x.map_blocks(close) if isinstance(x, Loop | Branch) else x for x in steps]


def map_steps(steps: Iterable[Any], change: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """The same loops and branches, with each other step replaced by those that `change` gives."""

    def changed(block: Block[Any]) -> Block[Any]:
        return block.with_steps(map_steps(block.steps, change))

    result: list[Any] = []
    for step in steps:
        result += [step.map_blocks(changed)] if isinstance(step, Loop | Branch) else change(step)
    return result
