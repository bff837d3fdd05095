"""Freezing a variable. A trace notes which it found frozen, and `jit` guards that."""

from __future__ import annotations

from gorg.graph import scope
from gorg.graph.node import Variable


def set_frozen(variable: Variable, flag: bool) -> None:
    """A variable that is never trained is never frozen either."""
    frozen = scope.innermost().frozen
    if frozen is not None:
        frozen[variable] = None
    variable._is_frozen = flag and variable._trainable
