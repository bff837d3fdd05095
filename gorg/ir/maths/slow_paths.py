"""Work that few elements need, which a CPU does only for a vector that has one of them."""

from __future__ import annotations

from collections.abc import Sequence

from gorg.ir.expr import Apply, Expr, apply, rewrite, select, walk


def rarely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    """A `select` whose condition seldom holds."""
    return select(apply("rarely", condition), slow, usual)


def _always_used(part: Expr) -> Sequence[Expr]:
    match part:
        case Apply(_, "select", (Apply(_, "rarely") as condition, _, usual)):
            return condition, usual
    return part.operands


def deferred(roots: Sequence[Expr]) -> list[Expr]:
    """With a `defer` under all that only slow paths need. This is for just before code is written.

    A backend that goes from the leaves up can then tell what to put off until it has a branch.
    """
    parts = walk(roots)
    needed = set(roots)
    for part in reversed(parts):
        if not isinstance(part, Apply):  # A load is never put off, and so nor is its index.
            needed.add(part)
        if part in needed:
            needed.update(_always_used(part))
    if len(needed) == len(parts):
        return list(roots)
    originals = iter(parts)  # `rewrite` takes them in the same order.

    def mark(part: Expr) -> Expr:
        original = next(originals)
        is_first = original not in needed and needed.issuperset(original.operands)
        if not is_first or not isinstance(part, Apply):
            return part
        first, *others = part.arguments
        return Apply(part.dtype, part.primitive, (Apply(first.dtype, "defer", (first,)), *others))

    return rewrite(roots, mark)
