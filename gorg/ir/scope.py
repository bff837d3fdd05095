"""What a pass is given besides its steps, and the two ways to apply one throughout a program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Interface, Kernel, Launch
from gorg.ir.regions import Block, Branch, Destination, Loop
from gorg.ir.tiling.costs import Machine

_S = TypeVar("_S")
_T = TypeVar("_T")


@attrs.frozen
class Tuning:
    """The few things that the passes need to know of a target."""

    fits_scratch: Callable[[Buffer], bool]
    """Whether each worker can keep a private row of this type."""
    few_outputs: int
    """A reduction with no more outputs than this is split into chunks of about `chunk` elements."""
    chunk: int
    share_slots: bool = True
    machine: Machine | None = None
    """The CPU whose costs decide the form of each kernel."""
    shares_arguments: bool = False
    """Whether kernels work on the caller's own arrays, and so can overwrite one in place."""
    has_routines: bool = False
    cached_side: int | None = None
    """The side of a square of elements that stays in a worker's cache, if strips are wanted."""


@attrs.frozen(eq=False)
class Scope:
    """The surroundings of one block: the whole program, a loop's body or an arm of a branch."""

    interface: Interface
    tuning: Tuning
    exports: Mapping[Buffer, Destination]
    """For the whole program, its outputs."""
    updates: Mapping[Buffer, Buffer]
    """For each variable, input or carry that the block changes, the buffer of its new value."""
    is_outermost: bool = False

    @functools.cached_property
    def kept(self) -> frozenset[Buffer]:
        """The buffers that must be stored, since they are needed after the block."""
        return frozenset([*self.exports, *self.updates.values()])


Pass: TypeAlias = Callable[[Sequence[_S], Scope], Sequence[_T]]


def each_block(run: Pass[_S, _T]) -> Pass[_S, _T]:
    """Applies a pass to every block. The loops and branches that it is given are already done."""

    @functools.wraps(run)
    def everywhere(steps: Sequence[_S], scope: Scope) -> Sequence[_T]:
        def done(step: Any) -> Any:
            if not isinstance(step, Loop | Branch):
                return step
            updates = step.updates if isinstance(step, Loop) else {}

            def changed(block: Block[Any]) -> Block[Any]:
                inner = Scope(scope.interface, scope.tuning, block.exports, updates)
                return block.with_steps(everywhere(block.steps, inner))

            return step.map_blocks(changed)

        return run(list(map(done, steps)), scope)

    return everywhere


def each_kernel(run: Callable[[Kernel, Tuning], Sequence[Kernel]]) -> Pass[Launch, Launch]:
    """Replaces every kernel by those that `run` gives."""

    @functools.wraps(run)
    def everywhere(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
        return regions.map_steps(
            launches, lambda x: run(x, scope.tuning) if isinstance(x, Kernel) else [x]
        )

    return everywhere
