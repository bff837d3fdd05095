"""One value for a location that several paths assign to: the arms of a branch, the turns of a loop.

A `Joined` sorts the paths' shots into *forms*: an object that is the same wherever it occurs, a
tensor, or a container of further `Joined`s. It packs a shot into nodes, and makes a value from such
nodes again. With several forms a tag says which, and the value is a `OneOf`.

An array that comes out of a join is a new one, and a *twin* of each that it may really be. A change
to either makes the other unusable, since only the data could say what that holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from gorg.errors import BadValueError
from gorg.frontend.numpy import views
from gorg.frontend.python.control import identities
from gorg.frontend.python.control.regions import Region
from gorg.frontend.python.control.shots import ANY, OneOf, Option, Shot
from gorg.frontend.python.session import Choice, need
from gorg.frontend.python.world import packing
from gorg.frontend.python.world.guards import same
from gorg.graph import places, scope, symbolic
from gorg.graph.node import Node, as_node, splat
from gorg.graph.places import Memory, Place
from gorg.graph.reverse import require_type
from gorg.ops.control.joins import Join
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.table import where
from gorg.ops.shapes.measuring import fitted, size_of
from gorg.types import dtypes, sizes
from gorg.types.constraints import Obligations
from gorg.types.local_sizes import Local, is_local, locals_in
from gorg.types.mismatch import Mismatch
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, Shape, TensorType, is_flexible

RESHAPED = "A loop changes a shape."
_INT = TensorType(dtypes.I64, Shape())

Conditions: TypeAlias = Mapping[int, Node | None]
"""The paths that a value may have come by, each with a condition for that if there is one."""


class Same:
    def __init__(self, option: Option, path: int) -> None:
        self.option = option
        self.paths = {path}

    def types(self) -> list[TensorType]:
        return []

    def pack(self, option: Option | None) -> list[Node]:
        return []

    def unpack(self, nodes: Iterator[Node], conditions: Conditions) -> Any:
        return self.option.value


class Tensor:
    def __init__(self, joiner: Joiner, title: str, option: Option) -> None:
        self._joiner = joiner
        self.title = title
        self.join = Join.of([option.operand])
        self.shape = option.shape
        self.is_array = option.is_array
        self.is_padded = False
        """Whether its length is carried beside it, as that of what a mask leaves must be."""
        self.paths: set[int] = set()
        self.options: dict[int, Option] = {}
        self.made: Node | None = None
        """What it was last unpacked as."""
        self._whole: Node | None = None
        self._serial = next(scope.serials)

    def admit(self, option: Option, path: int) -> None:
        before = self.join
        self.join = before.widened(option.operand)
        is_loop = self._joiner.is_loop
        # An unknown dtype might be widened for ever, so that of an array is required to stay.
        if is_loop and self.join.is_open and not before.is_number:
            problem = f"{self.title} must keep its dtype from turn to turn, and becomes {{}}"
            require_type(splat((), self.join.dtype), TensorType(before.dtype, Shape()), problem)
        is_padded = is_loop and _shrinks(self._joiner.region, self.shape, option.shape)
        if not before.is_same(self.join) or is_padded > self.is_padded:
            self._joiner.version += 1
        self.is_padded |= is_padded
        self.is_array &= option.is_array
        self.paths.add(path)
        self.options[path] = option

    def types(self) -> list[TensorType]:
        return [
            TensorType(self.join.dtype, self.shape),
            *[_INT] * (self.is_padded + self._is_numbered),
        ]

    @property
    def _is_numbered(self) -> bool:
        return self.is_array and self._joiner.is_numbered

    def pack(self, option: Option | None) -> list[Node]:
        if not self._is_numbered:
            return self._values(option)
        place = option.place if option else None
        identity = identities.of(place) if place else as_node(identities.UNKNOWN)
        return [*self._values(option), self._joiner.numbers.carried(identity, self._serial)]

    def _values(self, option: Option | None) -> list[Node]:
        region = self._joiner.region
        if option is None:
            shape = RESOLVE.shape(self.shape)
            outer = tuple(0 if any(map(region.binds, locals_in([x]))) else x for x in shape.sizes)
            return [splat(Shape(outer, shape.row), self.join.dtype), *[as_node(0)] * self.is_padded]
        if not self._joiner.is_loop:
            return [self.join.convert(option.operand)]
        node = self.join.carried(option.operand)
        model = splat(self.shape, self.join.dtype)
        if not self.is_padded:
            return [fitted(node, model)]
        count = node.shape[0]
        if node.type.shape.sizes[0] != model.type.shape.sizes[0]:
            problem = f"{self.title} becomes longer than it was before the loop"
            require(as_node(count) <= as_node(model.shape[0]), BadValueError, problem)
            node = (model if self._whole is None else self._whole).at[:count].set(node)
        return [node, as_node(count)]

    def unpack(self, nodes: Iterator[Node], conditions: Conditions) -> Any:
        node = next(nodes)
        if self.is_padded:
            self._whole = node
            node = node[: symbolic.public(size_of(next(nodes)), as_node)]
        self.made = node
        if not self.is_array:
            return self.join.present(node)
        identity = next(nodes) if self._is_numbered else None
        node._place = Place(Memory(node, node._serial, identity=identity, models=self.models()))
        return node

    def models(self) -> list[Place]:
        return [x.place for x in self.options.values() if x.place]

    def forget(self) -> None:
        """The body that it was last unpacked in is done."""
        self._whole = None

    def older(self, conditions: Conditions) -> dict[Memory, Node | None]:
        """The memories from before the region that it may be."""
        found: dict[Memory, Node | None] = {}
        for path in conditions.keys() & self.options.keys():
            for memory in self.options[path].twins:
                if memory.birth < self._joiner.region.birth:
                    found[memory] = None if memory in found else conditions[path]
        return found

    def may_be(self, other: Tensor, conditions: Conditions) -> bool:
        shared = conditions.keys() & self.options.keys() & other.options.keys()
        pairs = ((self.options[path].place, other.options[path].twins) for path in shared)
        return any(place and place.memory in twins for place, twins in pairs)


class Nest:
    def __init__(self, joiner: Joiner, title: str, option: Option) -> None:
        assert option.structure is not None
        self._joiner = joiner
        self.structure = option.structure
        self.parts = [Joined(joiner, name) for name in option.structure.names(title)]
        self.paths: set[int] = set()
        self._older: list[Any] = []
        """The containers that it copies, and that something else holds too."""
        self._outside: dict[int, Any] = {}
        """Those from outside that it may be, by their identities."""
        self._serial = next(scope.serials)

    def admit(self, option: Option, path: int) -> None:
        self.paths.add(path)
        for part, found in zip(self.parts, option.parts, strict=True):
            part.admit(found, path)
        if isinstance(option.value, tuple):
            return
        self._outside.update(identities.choice_of(option.value).options)
        other = self._joiner.nests.setdefault((path, id(option.value)), self)
        is_listed = id(option.value) in self._joiner.region.session.shared
        if option.is_stable or is_listed or other is not self:
            self._joiner.version += not (self._older and other._older)
            for nest in (self, other):
                nest._older.append(option.value)

    def types(self) -> list[TensorType]:
        tag = [_INT] if self._older else []
        return [*(tensor for part in self.parts for tensor in part.types()), *tag]

    def pack(self, option: Option | None) -> list[Node]:
        found = option.parts if option else [Shot({})] * len(self.parts)
        nodes = [x for part, own in zip(self.parts, found, strict=True) for x in part.pack(own)]
        if not self._older:
            return nodes
        identity = identities.choice_of(option.value).identity if option else identities.UNKNOWN
        return [*nodes, self._joiner.numbers.carried(as_node(identity), self._serial)]

    def unpack(self, nodes: Iterator[Node], conditions: Conditions) -> Any:
        region = self._joiner.region
        parts = [part.unpack(nodes, conditions) for part in self.parts]
        result = region.session.outside.made(packing.filled(self.structure, parts), depth=0)
        for container in [result, *self._older] if self._older else ():
            region.session.shared[id(container)] = container, region.site
        if self._older:
            region.session.choices[id(result)] = Choice(next(nodes), dict(self._outside))
        return result


Form: TypeAlias = Same | Tensor | Nest


class Joined:
    def __init__(self, joiner: Joiner, title: str) -> None:
        self._joiner = joiner
        self._title = title
        self.forms: list[Form] = []
        self._numbers: dict[Option, int] = {}
        self._firsts: list[Option] = []

    @places.on_values
    def admit(self, found: Shot, path: int) -> None:
        for option in found.options.values():
            number = next((k for k, x in enumerate(self._firsts) if self._is_like(x, option)), None)
            if number is None:
                number = len(self.forms)
                self._firsts.append(option)
                self.forms.append(self._new(option, path))
                self._joiner.version += 1
            self._numbers[option] = number
            form = self.forms[number]
            if isinstance(form, Same) and not _is_same(form.option, option):
                first, paths = form.option, form.paths
                form = self.forms[number] = self._general(first)
                for earlier in paths:
                    form.admit(first, earlier)
                self._joiner.version += 1
            if isinstance(form, Same):
                form.paths.add(path)
            else:
                form.admit(option, path)

    def _new(self, option: Option, path: int) -> Form:
        # A number that a loop assigns to is all but sure to change, which saves finding that out.
        is_number = option.operand is not None and not option.is_array
        will_change = is_number and self._joiner.is_loop and type(option.value) is not bool
        is_opaque = option.operand is None and option.structure is None
        is_same = is_opaque or (option.is_stable and not will_change)
        return Same(option, path) if is_same else self._general(option)

    def _general(self, option: Option) -> Tensor | Nest:
        if option.structure is not None:
            return Nest(self._joiner, self._title, option)
        self._joiner.tensors.append(Tensor(self._joiner, self._title, option))
        return self._joiner.tensors[-1]

    def _is_like(self, first: Option, other: Option) -> bool:
        if first.structure is not None or other.structure is not None:
            return first.structure == other.structure
        if first.operand is None or other.operand is None:
            return same(first.value, other.value)
        region = self._joiner.region
        if _is_like(first.shape, other.shape, region):
            return True
        if self._joiner.is_loop and not _shrinks(region, first.shape, other.shape):
            types = (as_node(x.operand).type for x in (first, other))
            problem = "{} changes from {} to {} in a loop".format(self._title, *types)
            need(RESHAPED, problem, "give it its final shape before the loop", site=region.site)
        return self._joiner.is_loop

    def types(self) -> list[TensorType]:
        tag = [_INT] * (len(self.forms) > 1)
        return [*tag, *(tensor for form in self.forms for tensor in form.types())]

    @places.on_values
    def pack(self, found: Shot) -> list[Node]:
        own = {self._numbers[option]: option for option in found.options.values()}
        nodes = [x for k, form in enumerate(self.forms) for x in form.pack(own.get(k))]
        if len(self.forms) < 2:
            return nodes
        tag = as_node(next(iter(own), 0))
        for old, option in list(found.options.items())[1:]:
            tag = where(found.tag == old, self._numbers[option], tag)
        return [tag, *nodes]

    def unpack(self, nodes: Iterator[Node], conditions: Conditions) -> Any:
        tag = next(nodes) if len(self.forms) > 1 else None
        every = [(form.unpack(nodes, conditions), form.paths) for form in self.forms]
        options = {k: x for k, (x, paths) in enumerate(every) if not paths.isdisjoint(conditions)}
        if tag is None or len(options) < 2:
            return next(iter(options.values()), ANY)
        return OneOf(tag, options, self._title, self._joiner.region.site)


class Joiner:
    """For all the locations of one region."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.is_loop = region.site is not None
        self.tensors: list[Tensor] = []
        self.nests: dict[tuple[int, int], Nest] = {}
        """By the path, and the id of the container."""
        self.is_numbered = region.session.plan.is_numbered
        self.numbers = identities.Renumbering(region)
        self.version = 0
        """It goes up whenever a form changes."""

    def forget(self) -> None:
        """The body that its forms were last unpacked in is done."""
        self.numbers = identities.Renumbering(self.region)
        for form in self.tensors:
            form.forget()

    def link(self, conditions: Conditions) -> None:
        """Give the arrays that have just been unpacked their twins."""
        session = self.region.session
        made = {x: x.made._place.memory for x in self._arrays()}  # type: ignore[union-attr]
        for form, memory in made.items():
            older = form.older(conditions)
            memory.link(older)
            if self.region.site:
                session.sites.update(dict.fromkeys([memory, *older], self.region.site))
        for first, second in itertools.combinations(made, 2):
            if first.may_be(second, conditions):
                made[first].link({made[second]: None})

    def aliasing(self, conditions: Conditions) -> list[Any]:
        """All that `unpack` and `link` go by, and which of those arrays are unusable by now."""
        forms = [x for x in self.tensors if x.is_array]
        older = [{(x, bool(x.doubters)) for x in form.older(conditions)} for form in forms]
        orders = [all(map(views.keeps_order, form.models())) for form in forms]
        pairs = itertools.combinations(forms, 2)
        return [older, orders, [a.may_be(b, conditions) for a, b in pairs]]

    def _arrays(self) -> list[Tensor]:
        return [x for x in self.tensors if x.is_array and x.made is not None]


def restore(region: Region, location: Any, value: Any) -> None:
    """Give a location what its `Joined` has unpacked."""
    if isinstance(location, Memory):
        value._place = places.UNHELD
    region.write(location, value)
    if isinstance(location, Memory):
        identities.reconcile(location)


def _is_same(first: Option, other: Option) -> bool:
    if first.operand is None and first.structure is None:
        return True
    return other.is_stable and same(first.value, other.value)


def _is_like(first: Shape, other: Shape, region: Region) -> bool:
    first, other = RESOLVE.shape(first), RESOLVE.shape(other)
    if first == other:
        return True
    if any(map(is_flexible, (*first.occurrences(), *other.occurrences()))):
        try:
            with solving(Obligations(None)) as solver:
                solver.unify_shapes(first, other)
        except Mismatch:
            return False
        return True
    if first.row is not other.row or len(first.sizes) != len(other.sizes):
        return False
    pairs = [pair for pair in zip(first.sizes, other.sizes, strict=True) if pair[0] != pair[1]]
    if region.site is not None and any(map(region.binds, locals_in(other.sizes))):
        return False
    return all(is_local(*pair) for pair in pairs)


def _shrinks(region: Region, first: Shape, other: Shape) -> bool:
    """Whether only the length differs, and is at most what data inside the loop has counted."""
    if not first.sizes or first.row or first.sizes[1:] != other.sizes[1:] or not other.sizes:
        return False
    length = other.sizes[0]
    inner = [x for x in locals_in([length]) if region.binds(x)]
    atom = sizes.as_atom(length)
    is_count = isinstance(atom, Local) or getattr(atom, "operator", "") == "min"
    return is_count and bool(inner) and not any(x.is_index for x in inner)
