"""Comprehensions, and the builtins that use up a sequence. Each is a loop, and so may be native."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from gorg.frontend.numpy import views
from gorg.frontend.python import access, operators, sequences
from gorg.frontend.python.control import attempts, loops, runs
from gorg.frontend.python.control.branches import choose
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.session import current
from gorg.frontend.python.world.locations import UNBOUND, Box
from gorg.frontend.python.world.outside import FEW
from gorg.graph import hooks
from gorg.graph.node import Node
from gorg.support.origins import Origin

Emit = Callable[[Callable[[], Any]], Any]
"""Takes a function that gives the element. It gives True if it wants no more."""


class Generator:
    """A generator expression that is given straight to a function, both as loops and as itself."""

    def __init__(self, loops: Callable[[Emit], Any], native: Callable[[], Iterator[Any]]) -> None:
        self.loops = loops
        self.native = native


def each(site: str, name: str, iterable: Any, body: Callable[[Any], Any], emit: Emit) -> Any:
    return loops.for_loop(site, name, True, iterable, body, stops=getattr(emit, "stop", None))


def when(test: Any, body: Callable[[], Any]) -> Any:
    return body() if test is True else bool(choose(test, functools.partial(_quiet, body), _nothing))


def _quiet(body: Callable[[], Any]) -> None:
    body()


def _nothing() -> None:
    pass


def loops_over(iterable: Any) -> Callable[[Emit], Any]:
    if type(iterable) is Generator:
        return iterable.loops
    origin = Origin.here()
    site = f"{origin.code.co_filename}:{origin.span}"
    return lambda emit: each(site, "i", iterable, lambda item: emit(lambda: item), emit)


def listed(run: Callable[[Emit], Any]) -> list[Any]:
    found: list[Any] = current().outside.made([])
    run(lambda element: access.append(found, element()))
    return found


def to_list(iterable: Any = ()) -> list[Any]:
    """The rows of a matrix are as many views, so Python takes them one by one."""
    iterable = single(iterable)
    if runs.has_runs(iterable):
        current().outside.survey(iterable)
        return runs.with_run(list(iterable[:-1]), iterable[-1])
    if type(iterable) is Generator:
        return listed(iterable.loops)
    if isinstance(iterable, Node) and len(iterable.type.shape.sizes) == 1:
        count = iterable.shape[0]
        if type(count) is not int or count > FEW:
            return runs.with_run([], runs.Run(runs.Leaf(False), [views.fresh(iterable)], count))
    return current().outside.made(list(sequences.elements(iterable)), depth=0)  # type: ignore[no-any-return]


def to_tuple(iterable: Any = ()) -> tuple[Any, ...]:
    is_lazy = type(iterable) is Generator
    return tuple(iterable.native() if is_lazy else sequences.elements(iterable))


def _folded(
    iterable: Any,
    start: Any,
    function: Callable[[Any, Callable[[], Any]], Any],
    last: Any = UNBOUND,
) -> Any:
    total = Box(start)

    def emit(element: Callable[[], Any]) -> bool:
        current().write(total, function(total.value, element))
        return total.value is last

    loops_over(iterable)(emit)
    return total.value


def total(iterable: Any, /, start: Any = 0) -> Any:
    if type(iterable) in (list, tuple) and not runs.has_runs(iterable):
        items = list(sequences.elements(iterable))
        if all(type(x) in (bool, int, float) for x in (start, *items)):
            return sum(items, start)  # Since 3.12, it compensates.
    return _folded(iterable, start, lambda found, item: operators.binary("add", found, item()))


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    return _folded(iterable, start, lambda found, item: operators.binary("mul", found, item()))


def is_any(iterable: Any, /) -> Any:
    def step(found: Any, item: Callable[[], Any]) -> Any:
        return choose(found, lambda: True, lambda: operators.truth(item()))

    return _folded(iterable, False, step, last=True)


def is_all(iterable: Any, /) -> Any:
    def step(found: Any, item: Callable[[], Any]) -> Any:
        return choose(found, lambda: operators.truth(item()), lambda: False)

    return _folded(iterable, True, step, last=False)


class _First:
    """Takes an element, and ends the loops."""

    def __init__(self) -> None:
        self.found = Box(None)
        self.stop = Box(False)

    def __call__(self, element: Callable[[], Any]) -> bool:
        current().write(self.found, (element(),))
        current().write(self.stop, True)
        return True


def first(generator: Generator, default: Any = UNBOUND, /) -> Any:
    """`next`"""
    taker = _First()
    generator.loops(taker)
    return _or_default(taker.found.value, default, StopIteration())


def _or_default(found: Any, default: Any, error: Exception) -> Any:
    """`found` is None if there was no item, or else a tuple that starts with the one to give."""

    def missing() -> Any:
        if default is UNBOUND:
            raise attempts.raised(error)
        return default

    return choose(operators.compare("is", found, None), missing, lambda: single(found)[0])


def extreme(name: str, *args: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    """`max` or `min`. As in Python, of equal or unordered items it gives the first."""
    if not args or (len(args) > 1 and default is not UNBOUND):
        raise TypeError(f"{name} takes an iterable, or else several values and no default")
    symbol = "gt" if name == "max" else "lt"

    def better(best: Any, new: Any) -> Any:
        found = operators.larger_size(name, best[0], new[0]) if key is None else None
        if found is not None:
            return (found,)
        test = operators.truth(operators.compare(symbol, new[-1], best[-1]))
        return choose(test, lambda: new, lambda: best)

    def step(best: Any, item: Callable[[], Any]) -> Any:
        value = item()
        new = (value,) if key is None else (value, hooks.calls.call(key, value))
        is_first = operators.compare("is", best, None)
        return choose(is_first, lambda: new, lambda: better(single(best), new))

    best = _folded(args[0] if len(args) == 1 else args, None, step)
    return _or_default(best, default, ValueError(f"{name}() iterable argument is empty"))
