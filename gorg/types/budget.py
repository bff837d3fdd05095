"""How much work the algebra of sizes may do. It is counted in steps, so every run does the same.

A proof that runs out of steps has proved nothing, and its question becomes a check on entry. A size
that grows too long is an error. `jit` has exact sizes to fall back on, so it stops much sooner.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

import attrs

from gorg.errors import TypeCheckError
from gorg.support.origins import Origin

PROOF_STEPS = 1000
"""A step is one term of a claim that is looked at."""
# The algebra recurses on nested sizes, with several frames for each level.
_MAX_NESTING = 64


class TooComplexError(TypeCheckError):
    """A size is past one of the limits here."""


@attrs.define
class Budget:
    """Lengths count the names, numbers and operators of a size that is written out in full."""

    compound: int = 4000
    """The greatest length of a division, minimum or maximum."""
    product: int = 100_000
    """The greatest length of a product that is multiplied out."""
    proofs: int | None = None
    """How many proofs may run out of steps, if there is a limit."""
    abandoned: set[Hashable] = attrs.Factory(set)
    problem: str | None = None
    """What spent it. That is kept, since the code being traced may catch the error."""


_DEFAULT = Budget()
# Sizes meet in Python's operators, in the user's own code, where no budget can be passed.
_current: ContextVar[Budget] = ContextVar("budget", default=_DEFAULT)


@contextmanager
def strict() -> Iterator[Budget]:
    """For sizes that need not be symbolic: past this, an exact compile is by far the quicker."""
    budget = Budget(compound=200, product=2000, proofs=8)
    token = _current.set(budget)
    try:
        yield budget
    finally:
        _current.reset(token)


def check_compound(length: int, nesting: int) -> None:
    limit = _current.get().compound
    if length > limit:
        _refuse(f"a size has a division, minimum or maximum of over {limit:,} parts")
    if nesting > _MAX_NESTING:
        _refuse(f"a size has over {_MAX_NESTING} nested divisions, minima and maxima")


def check_product(length: int) -> None:
    limit = _current.get().product
    if length > limit:
        _refuse(f"a product of sizes has over {limit:,} parts")


def abandon(claim: Hashable) -> None:
    """Count a proof that ran out of steps."""
    budget = _current.get()
    if budget.proofs is not None:
        budget.abandoned.add(claim)
        if len(budget.abandoned) > budget.proofs:
            _refuse("its sizes take too long to compare")


def _refuse(problem: str) -> NoReturn:
    budget = _current.get()
    if budget is not _DEFAULT:
        budget.problem = budget.problem or problem
    advice = "declare the sizes that it comes from as numbers, or use jit without a signature"
    raise TooComplexError(f"{problem}, at {Origin.here()}\n  {advice}")
