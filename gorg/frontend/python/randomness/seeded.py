"""Whether a draw is made while tracing, or at each call.

A generator that the function makes from a fixed seed gives the same numbers every time, so those
are constants. That holds until a native loop or a symbolic argument needs it.
"""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.frontend.python import access
from gorg.frontend.python.plans import Caution, Restart
from gorg.frontend.python.randomness import draws
from gorg.frontend.python.session import Mode, current, holds_symbols, need, on_behalf
from gorg.frontend.python.world import arrays, changes
from gorg.graph import scope
from gorg.graph.node import Node


def is_own(generator: Any) -> bool:
    """Whether it was made in the present region, so that no draw from it need be undone."""
    return current().outside.birth_of(generator) >= current().threshold


def drawn(function: Any, owner: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """NotImplemented if the call is no draw, and makes no generator."""
    module = str(getattr(function, "__module__", None) or type(function).__module__)
    is_method = draws.is_generator(owner)
    if not is_method and not module.startswith(("numpy.random", "random", draws.__name__)):
        return NotImplemented
    session = current()
    name = getattr(function, "__name__", None) or getattr(function, "name", "")
    source = getattr(function, "generator", owner)
    is_array = bool(args) and (isinstance(args[0], Node) or arrays.is_plain(args[0]))
    if name == "shuffle" and is_array and hasattr(source, "permutation"):  # It draws the same.
        access.set_item(args[0], ..., drawn(source.permutation, owner, args, keywords))
        return None
    session.prefer(keywords.get("size"), int)
    given = [*map(access.operands, args)]
    named = {key: access.operands(value) for key, value in keywords.items()}
    is_known = not holds_symbols((given, named))
    cautions = session.plan.cautions
    if session.mode is Mode.BUILDING:
        if is_method and not is_own(owner) and scope.innermost().positions:
            need(None, "outside jit, a draw of NumPy's would serve every turn", "use gorg.random")
        return on_behalf(function, *given, **named)
    if is_method and session.outside.birth_of(owner) >= 0:
        if is_known and is_own(owner):
            with changes.watching(given):
                return on_behalf(function, *given, **named)
        if Caution.CONSTANT_DRAWS in cautions:
            need([given, named], "a generator cannot draw here, as its other draws are constants")
        cautions.add(Caution.FRESH_DRAWS)
        raise Restart
    if is_known and not is_method and _is_seeding(function, [*given, *named.values()]):
        if Caution.FRESH_DRAWS not in cautions or Caution.CONSTANT_DRAWS in cautions:
            return on_behalf(function, *given, **named)
        session.chosen.add(Caution.CONSTANT_DRAWS)
    return draws.drawn(function, given, named, session.outside.handle)


def _is_seeding(function: Any, arguments: Sequence[Any]) -> bool:
    is_maker = (
        function is random.Random or isinstance(function, type) or function is np.random.default_rng
    )
    generators = filter(draws.is_generator, arguments)
    is_seeded = bool(arguments) and arguments[0] is not None and all(map(is_own, generators))
    return is_maker and is_seeded and function is not random.SystemRandom
