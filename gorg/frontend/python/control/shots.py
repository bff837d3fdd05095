"""The value that a path leaves somewhere, noted so that it stays true once the path is undone."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg import tree
from gorg.errors import BadValueError
from gorg.frontend.numpy import views
from gorg.frontend.python.control.regions import Region
from gorg.frontend.python.session import StandIn, need
from gorg.frontend.python.world import arrays, packing
from gorg.frontend.python.world.guards import is_atom
from gorg.graph import symbolic
from gorg.graph.node import Node, Variable, as_node
from gorg.graph.places import Memory, Place
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import numbers
from gorg.ops.effects.checking import require
from gorg.types import dtypes
from gorg.types.local_sizes import locals_in
from gorg.types.terms import Shape

_MAX_DEPTH = 16


class Irrelevance(enum.Enum):
    ANY = "the value of a location that nothing will read on this path"


ANY = Irrelevance.ANY


class OneOf(StandIn):
    """The option that the tag gives the number of."""

    def __init__(self, tag: Node, options: Mapping[int, Any], title: str, site: str | None) -> None:
        self.tag = tag
        self.options = dict(options)
        self.title = title
        self.site = site

    def parts(self) -> Iterable[Any]:
        return self.tag, *self.options.values()

    def without(self, absent: Any, problem: str) -> Any:
        """The others. The call raises if it is that one."""
        rest = {k: x for k, x in self.options.items() if x is not absent}
        if len(rest) == len(self.options):
            return self
        for number in self.options.keys() - rest.keys():
            require(self.tag != number, BadValueError, f"{self.title} {problem}")
        if len(rest) == 1:
            return next(iter(rest.values()))
        return OneOf(self.tag, rest, self.title, self.site)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        kinds = " or ".join(dict.fromkeys(map(described, self.options.values())))
        problem = f"{self.title} is {kinds}, depending on the data"
        need(self.tag, problem, "give it one type on every path", site=self.site)

    __bool__ = __hash__ = __iter__ = __len__ = __array__ = __eq__ = refuse

    def packed(self, packer: packing.Packer, is_result: bool) -> packing.Build:
        tag = packer.node(self.tag)
        builds = {k: packer.pack(x, is_result=is_result) for k, x in self.options.items()}
        return lambda given: builds[int(tag(given))](given)


def described(value: Any) -> str:
    if isinstance(value, Node | np.ndarray) or numbers.is_number(value):
        return str(as_node(value).type)
    if type(value) in (dict, list, tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if is_atom(value) else f"a {type(value).__name__}"


def single(value: Any) -> Any:
    """For a use that None would not survive."""
    if type(value) is OneOf:
        value = value.without(None, "is None")
    return value.refuse() if type(value) is OneOf else value


@attrs.frozen(eq=False)
class Option:
    value: Any
    is_stable: bool
    """Whether it means the same outside the region."""
    operand: Any = None
    """If it is a tensor: a number, or the node with its present value."""
    is_array: bool = False
    place: Place | None = None
    twins: frozenset[Memory] = frozenset()
    """Its memory, and the twins of that."""
    structure: tree.Structure | None = None
    parts: Sequence[Shot] = ()

    @property
    def shape(self) -> Shape:
        return self.operand.type.shape if isinstance(self.operand, Node) else Shape()


@attrs.frozen
class Shot:
    options: Mapping[int, Option]
    tag: Node | None = None


def shot(region: Region, value: Any, depth: int = 0) -> Shot:
    if type(value) is OneOf:
        return Shot({k: _option(region, x, depth) for k, x in value.options.items()}, value.tag)
    return Shot({} if value is ANY else {0: _option(region, value, depth)})


def shot_at(region: Region, location: Any) -> Shot:
    if isinstance(location, Memory):
        return Shot({0: Option(location.value, False, location.value)})
    return shot(region, region.read(location))


def _array(value: Any, held: Node, is_stable: bool) -> Option:
    place = views.place_of(held)
    twins = frozenset([place.memory, *place.memory.twins] if place else ())
    return Option(value, is_stable, as_node(held), True, place, twins)


def _option(region: Region, value: Any, depth: int) -> Option:
    session = region.session
    if arrays.is_plain(value) and value.dtype in dtypes.INFO:
        is_stable = session.arrays.root_of(value).birth < region.birth
        return _array(value, session.arrays.lifted(value), is_stable)
    if isinstance(value, SymbolicSize):
        inner = filter(region.binds, locals_in([symbolic.as_size(value)]))
        return Option(value, not any(inner), value)
    if isinstance(value, Node):
        held = session.reshaped.get(value, value)
        is_stable = value._serial < region.birth or isinstance(value, Variable)
        if not views.is_scalar(value):
            return _array(value, held, is_stable)
        return Option(value, is_stable, value if numbers.is_number(value) else as_node(value))
    is_number = numbers.is_number(value) and not numbers.is_beyond_i64(value)
    if is_number or (isinstance(value, np.generic) and value.dtype in dtypes.INFO):
        return Option(value, True, value if is_number else as_node(value))
    is_stable = is_atom(value) or session.outside.birth_of(value) < region.birth
    found = None if session.has_runs(value) or depth > _MAX_DEPTH else packing.opened(value)
    if found is None:
        return Option(value, is_stable)
    parts = [shot(region, part, depth + 1) for part in found[1]]
    if isinstance(value, tuple):
        is_stable = all(x.tag is None and y.is_stable for x in parts for y in x.options.values())
    return Option(value, is_stable, structure=found[0], parts=parts)
