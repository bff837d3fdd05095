"""Attributes that `__post_init__` computes from fields.

A nest's fields are taken to be independent. So a gradient by them, or a search over them, would
leave such an attribute behind, and be wrong with no sign of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from gorg.errors import TypeCheckError
from gorg.support.origins import Origin
from gorg.tree import containers, structure

_HOOKS = ("__post_init__", "__attrs_post_init__")


def require_none(nest: Any) -> None:
    pending = [nest]
    for part in pending:  # It grows meanwhile.
        found = containers.items(part)
        if found is None:
            continue
        pending += found[1]
        hook = next((name for name in _HOOKS if hasattr(type(part), name)), None)
        names = _derived(part, hook) if hook else []
        if names:
            raise TypeCheckError(
                f"{type(part).__name__}.{names[0]} is set by {hook}, and would not follow a change"
                f" in the fields   {Origin.here()}\n"
                "  make it a property, or if it is a constant, an attribute of the class"
            )


def _derived(instance: Any, hook: str) -> list[str]:
    """Found by running the hook on copies, with the same fields and with others."""
    keys, fields = containers.items(instance) or ((), [])
    extras = containers.extras(instance, keys)
    if not extras:
        return []
    has_nodes = any(hasattr(leaf, "_application") for leaf in structure.leaves(fields))

    def outcome(change: float) -> dict[str, Hashable]:
        changes = (change / k for k in itertools.count(1))  # Unequal, so that ratios change.

        def moved(leaf: Any) -> Any:
            """A new array even with no change, since the hook may write into it."""
            amount = next(changes)
            return leaf * (1 + amount) + amount

        copy = containers.rebuilt(type(instance), keys, structure.map(moved, fields), ())
        getattr(copy, hook)()
        made = containers.extras(copy, keys)
        return {name: containers.Static.of(value).key for name, value in made.items()}

    try:
        first = outcome(0)
        again = outcome(0)
        other = outcome(0.01)
    except Exception:  # It may test a node, or need an InitVar. Then any float is in doubt.
        return [name for name, value in extras.items() if _may_be_float(value)]
    # What differs from run to run is random, unless it differs by being a new node.
    repeatable = (name for name in first if has_nodes or first[name] == again.get(name))
    return [name for name in repeatable if first[name] != other.get(name)]


def _may_be_float(value: Any) -> bool:
    exact = bool | int | str | np.integer | np.bool_
    return not all(isinstance(leaf, exact) for leaf in structure.leaves(value))
