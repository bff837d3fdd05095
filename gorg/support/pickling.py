"""Pickling the functions that gorg makes from others, such as `jit(grad(f))` and schedules."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


class Remakeable:
    """Pickles as the call that made it, or by name if a decorator left it under its function's.

    The function inside a decorated one has no name that pickle could find. But a joblib worker has
    no `__main__` to find anything in, and relies on cloudpickle to send its functions by value. So
    what is pickled is a plain function that holds the call, and the pickler treats that as it
    would treat the user's own.
    """

    _recipe: Callable[[], Any]
    """Makes it again. It can be pickled if what it was made from can."""

    @functools.cached_property
    def _carrier(self) -> Any:
        recipe = self._recipe
        owner = cast(Any, self)

        def carrier() -> Any:
            return recipe()

        carrier.__module__ = owner.__module__
        carrier.__qualname__ = f"{owner.__qualname__}._carrier"
        return carrier

    def _portable(self) -> Callable[[], Any]:
        is_decorated = _under_name_of(self) is self
        return self._carrier if is_decorated else self._recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return _remade, (self._portable(),)


def _under_name_of(named: Any, suffix: str = "") -> Any:
    found: Any = sys.modules.get(getattr(named, "__module__", ""))
    for name in getattr(named, "__qualname__", "").removesuffix(suffix).split("."):
        found = getattr(found, name, None)
    return found


def owner_of(portable: Callable[[], Any]) -> Any:
    """The decorated function that this was pickled from, if it was found here by name."""
    found = _under_name_of(portable, "._carrier")
    return found if isinstance(found, Remakeable) and found._carrier is portable else None


def _remade(portable: Callable[[], Any]) -> Any:
    return owner_of(portable) or portable()


class _Function(Remakeable, functools.partial[Any]):
    """A closure that can be pickled. Calling a partial adds no frame for errors to point at."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        recipe = cast(Any, self._recipe)
        given = [*map(repr, recipe.args), *(f"{k}={x!r}" for k, x in recipe.keywords.items())]
        return f"{recipe.func.__name__}({', '.join(given)})"


def remakeable(maker: _F) -> _F:
    """Decorates a function that returns a closure, so that the closure can be pickled."""

    def listed(value: Any) -> Any:
        return list(value) if isinstance(value, Iterator) else value

    def make(*args: Any, **keywords: Any) -> Any:
        # An iterator can be neither pickled nor used twice.
        args = tuple(map(listed, args))
        keywords = {name: listed(value) for name, value in keywords.items()}
        closure = maker(*args, **keywords)
        made = _Function(closure)
        functools.update_wrapper(made, closure, updated=())
        vars(made).update(vars(closure), _recipe=functools.partial(make, *args, **keywords))
        return made

    make.__code__ = make.__code__.replace(co_name=maker.__name__)
    return cast(_F, functools.update_wrapper(make, maker))
