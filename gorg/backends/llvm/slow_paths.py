"""A branch around work that few lanes need, and values that are written only inside one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

from gorg.backends.llvm.builder import Builder, Odds, Value, suffix
from gorg.types.dtypes import BOOL

Written: TypeAlias = dict[Value, Value]
"""What has been written for each deferred value, in this scope or one around it."""


@attrs.frozen(eq=False)
class Deferred(Value):
    """It has no instructions yet, and so no text."""

    write: Callable[[Written], Value] = attrs.field(kw_only=True)


@attrs.frozen(eq=False)
class Rare(Value):
    """A condition that seldom holds."""


def force(x: Value, written: Written) -> Value:
    if not isinstance(x, Deferred):
        return x
    if x not in written:
        written[x] = x.write(written)
    return written[x]


def any_lane(b: Builder, mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    return b.pure(b.call_text(f"llvm.vector.reduce.or.{suffix(mask)}", "i1", mask), BOOL, 1, mask)


def rarely(condition: Value, slow: Callable[[], Value], usual: Value, *inputs: Value) -> Value:
    """A select that runs `slow`, a function of `inputs`, only if some lane wants it."""
    b = condition.builder
    operands = (condition, usual, *inputs)
    lanes = max(x.lanes for x in operands)
    # A branch cannot move out of a loop, and would keep in it all that follows from its result.
    if lanes == 1 and not b.is_simplified and all(x.depth < b.depth for x in operands):
        return b.select(condition, slow(), usual)
    usual = b.splat(usual, lanes)
    skipped = _new_block(b)
    # A condition that is the same on every turn may as well hold on all of them.
    odds = Odds.RARE if condition.depth == b.depth else Odds.UNKNOWN
    # The rare section keeps the builder from moving the slow work out of the branch.
    with b.when(any_lane(b, condition), odds=odds), b.section(odds=Odds.RARE):
        mended = b.select(condition, slow(), usual)
        taken = _new_block(b)
    sources = f"[{usual.text}, %{skipped}], [{mended.text}, %{taken}]"
    return b.ordered(f"phi {usual.type} {sources}", usual.dtype, lanes)


def _new_block(b: Builder) -> str:
    label = b.label()
    with b.section(label):
        return label
