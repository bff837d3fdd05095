"""`BaseModule`: a module as a tree of named variables and modules, without its call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeGuard

from gorg.graph.node import Variable
from gorg.nn.state.references import Reference
from gorg.nn.state.variables import joined


def is_module(value: Any) -> TypeGuard[BaseModule]:
    """For any object of the user's. `isinstance` would run the code of a proxy, and believe it."""
    return issubclass(type(value), BaseModule)


def held_in(name: str, value: Any) -> Iterator[tuple[str, BaseModule | Variable]]:
    """The modules and variables in an attribute, which may be a list, tuple or dict of them."""
    if isinstance(value, BaseModule | Variable):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        for place, (key, part) in enumerate(pairs):
            # An address would be another name in each run.
            is_address = not isinstance(key, str | int) and " at 0x" in str(key)
            yield from held_in(joined(name, place if is_address else key), part)


class BaseModule:
    _is_layer: ClassVar[bool] = False
    """Whether it derives from a built-in layer."""
    _path = ""
    """Its dotted name in the model that it was last put into, for messages."""
    _is_lazy = False
    """Whether it has yet to learn the size of its input, and so has no variables."""
    _is_frozen = False

    def _members(self) -> Iterator[tuple[str, BaseModule | Variable]]:
        for name, value in vars(self).items():
            yield from held_in(name, value)

    def _own_variables(self) -> list[tuple[str, Variable]]:
        """Parameters come before buffers, as in PyTorch's state dicts."""
        found = [(name, part) for name, part in self._members() if isinstance(part, Variable)]
        return sorted(found, key=lambda pair: not pair[1]._trainable)

    def _walk(
        self, path: str = "", above: tuple[int, ...] = ()
    ) -> Iterator[tuple[str, BaseModule]]:
        """Itself and the modules that it holds directly, a shared one under each of its names."""
        yield path, self
        above = (*above, id(self))
        for name, part in self._members():
            if isinstance(part, BaseModule) and id(part) not in above:
                yield from part._walk(joined(path, name), above)

    def _references(self) -> list[Reference]:
        """Where the search for what it holds indirectly starts."""
        inherited = (pair for kind in type(self).__mro__ for pair in vars(kind).items())
        shared = [pair for pair in inherited if isinstance(pair[1], BaseModule | Variable)]
        return [Reference(name, value) for name, value in [*vars(self).items(), *shared]]

    def _adopt(self, name: str, value: Any) -> None:
        """Give what is in a new attribute the dotted names that messages show."""
        for path, part in held_in(joined(self._path, name), value):
            if isinstance(part, Variable):
                part._name = path
                continue
            if any(module is self for _, module in part._walk()):
                continue  # A reference back to an owner must not rename that.
            for inner, module in part._walk(path):
                vars(module)["_path"] = inner
                for own, variable in module._own_variables():
                    variable._name = joined(inner, own)

    def _lazy_names(self) -> list[str]:
        """The names of the variables that a lazy layer will have."""
        return []

    def _variables_for(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Variable]:
        """A lazy layer's variables, for the input size that these shapes of them imply."""
        return {}

    def _materialize(self, variables: Mapping[str, Variable]) -> None:
        self._is_lazy = False
        for name, variable in variables.items():
            variable._is_frozen = self._is_frozen and variable._trainable
            setattr(self, name, variable)

    def extra_repr(self) -> str:
        """The settings that its `repr`, summaries and messages show."""
        return ""

    def _title(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def _described(self) -> str:
        return f"layer {self._path!r}, {self._title()}" if self._path else self._title()
