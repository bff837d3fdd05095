"""What the compiler asks of a backend, and what every backend works out in the same way."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import attrs
import numpy as np

from gorg.backends.claims import Claim
from gorg.backends.storage import Storage, cannot_allocate
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Interface, Launch, Program
from gorg.ir.pipeline import optimize
from gorg.ir.scope import Tuning
from gorg.ir.stages import Step, Tensor
from gorg.types import sizes
from gorg.types.sizes import Atom

SIZE_LIMIT = 2**62
"""Sizes and counts of bytes are below this, which leaves kernels the room to round one up."""

Call: TypeAlias = Callable[[Claim, Sequence[np.ndarray]], Sequence[np.ndarray]]
"""Work for `Claim.run`. It takes aligned row-major inputs of the right types, and gives new arrays.
It changes those inputs that the program's interface says are overwritten.
Other threads, and signal handlers, may be in the same call at the same time."""

Shortcut: TypeAlias = Callable[..., Any]
"""Takes a user's arguments as they are, and gives the results, or NotImplemented if they are not
the very kind that it was made for."""


@attrs.frozen(eq=False)
class Draft:
    """A program before the passes, which need not run if its code is in the disk cache."""

    steps: Sequence[Step]
    interface: Interface
    tuning: Tuning

    @functools.cached_property
    def program(self) -> Program:
        return optimize(self.steps, self.interface, self.tuning)


@attrs.frozen(repr=False)
class KernelSource:
    """A generated kernel: its name, and its text in the backend's language."""

    name: str
    source: str

    def __repr__(self) -> str:
        return f"<kernel {self.name}: {len(self.source.splitlines())} lines>"


class Runner(Protocol):
    """A program that has been compiled."""

    @property
    def kernels(self) -> Sequence[KernelSource]: ...

    def prepare(self, values: Mapping[Atom, int]) -> Call:
        """The program for these sizes. The caller keeps the result, for the next such call."""


@runtime_checkable
class HasShortcuts(Protocol):
    def shortcut(
        self, values: Mapping[Atom, int], classes: Sequence[type], *, single: bool
    ) -> Shortcut | None:
        """For arrays and scalars of these classes. With `single`, one result is not in a tuple."""


@attrs.frozen
class Timing:
    seconds: float
    launches: int


class Tally(Protocol):
    def take(self) -> Mapping[Launch, Timing]:
        """What has run since this was last asked. A loop or a branch may be timed as a whole."""


class Backend(Protocol):
    @property
    def tuning(self) -> Tuning: ...

    def build(self, draft: Draft, storages: Sequence[Storage]) -> Runner:
        """`storages` holds the value of each of the program's variables."""

    def build_timed(self, program: Program, storages: Sequence[Storage]) -> tuple[Runner, Tally]:
        """The same with a clock around each launch, for one thread to call."""


def written(interface: Interface, storages: Sequence[Storage]) -> list[Storage]:
    """Of the storages of a program's variables, those that it updates."""
    pairs = zip(storages, interface.variables, strict=True)
    return [storage for storage, buffer in pairs if buffer in interface.updates]


def shape_of(tensor: Tensor, values: Mapping[Atom, int]) -> tuple[int, ...]:
    return tuple([sizes.evaluate(size, values) for size in tensor.shape])


def bytes_of(buffer: Buffer, values: Mapping[Atom, int]) -> int:
    """A negative extent, which only code that does not run can have, counts as 0."""
    extents = (max(sizes.evaluate(extent, values), 0) for extent in buffer.shape)
    count = math.prod(extents, start=buffer.dtype.itemsize)
    if count >= SIZE_LIMIT:
        raise cannot_allocate(count)
    return count


def slot_bytes(slot: Sequence[Buffer], values: Mapping[Atom, int]) -> int:
    return max(bytes_of(buffer, values) for buffer in slot)
