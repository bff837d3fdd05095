"""`if`, `and`, `or` and conditional expressions. On data, both arms are traced and then joined."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import attrs

from gorg.frontend.python.control import attempts, runs
from gorg.frontend.python.control.joins import Joined, Joiner, restore
from gorg.frontend.python.control.regions import Names, Region
from gorg.frontend.python.control.shots import OneOf, Shot, shot, shot_at
from gorg.frontend.python.session import current, need
from gorg.frontend.python.world.locations import UNBOUND, Contents, Entry, Tail
from gorg.graph import places, scope
from gorg.graph.node import Node, as_node
from gorg.graph.places import Location
from gorg.graph.walk import ancestors, applications
from gorg.ops import numbers
from gorg.ops.base import literal_of
from gorg.ops.control.functions import switched
from gorg.ops.elementwise.table import call, where
from gorg.types import dtypes

# A function that is so deep inside branches on data is taken to recur for ever.
_MAX_DEPTH = 24
# Arms of no more scalar ops than this are both computed, which costs less than a jump.
_FEW_OPS = 4


@attrs.define
class _Arm:
    effects: list[Node] = attrs.Factory(list)
    shots: dict[Hashable, Shot] = attrs.Factory(dict)
    appended: dict[Hashable, list[Any]] = attrs.Factory(dict)
    result: Shot = attrs.Factory(lambda: Shot({}))
    has_ended: bool = False
    state: list[tuple[Location, Any]] = attrs.Factory(list)
    """What it left in each location, as that was."""


def going(*flags: Any) -> Any:
    """Whether none of them is set."""
    unknown = [flag for flag in flags if isinstance(flag, Node)]
    if any(flag for flag in flags if not isinstance(flag, Node)):
        return False
    if not unknown:
        return True
    clear = (call("logical_not", flag) for flag in unknown)
    return numbers.number(functools.reduce(functools.partial(call, "logical_and"), clear))


def branch(
    test: Any, then: Callable[[], Any], otherwise: Callable[[], Any], live: Names, dead: Names
) -> Any:
    """`test` is a bool, or stands for one."""
    if type(test) is bool:
        return then() if test else otherwise()
    return _on_data(as_node(test), [otherwise, then], live, dead)


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return branch(test, then, otherwise, None, None)


def for_each(value: OneOf, function: Callable[[Any], Any]) -> Any:
    """What the function gives of whichever option it is."""

    def chosen(options: Sequence[tuple[int, Any]]) -> Any:
        (number, option), *others = options
        if not others:
            return function(option)
        test = numbers.number(value.tag == number)
        return choose(test, lambda: function(option), lambda: chosen(others))

    return chosen(list(value.options.items()))


def _on_data(test: Node, functions: Sequence[Callable[[], Any]], live: Names, dead: Names) -> Any:
    session = current()
    if len(session.regions) > _MAX_DEPTH and _recurs(functions[1]):
        need(test, "a function calls itself, to a depth that depends on data", "write a loop")
    region = Region(session, live, dead)
    vars(region)["code"] = getattr(functions[1], "__code__", None)
    locations = dict(region.names)
    arms = [_traced(region, function, locations) for function in functions]
    joiner = Joiner(region)
    result = Joined(joiner, "the result")
    tails = {key: x for key, x in locations.items() if isinstance(x, Tail)}
    joins = {key: Joined(joiner, x.title) for key, x in locations.items() if key not in tails}
    for path, arm in enumerate(arms):
        _complete(region, arm, {key: locations[key] for key in joins if key not in arm.shots})
        result.admit(arm.result, path)
        for key, joined in joins.items():
            joined.admit(arm.shots[key], path)
    segments = [
        runs.Segments(region, x, [arm.appended.get(key, []) for arm in arms])
        for key, x in tails.items()
    ]

    packed = []
    for path, arm in enumerate(arms):
        with region.entered(arm.effects):
            nodes = [x for key, joined in joins.items() for x in joined.pack(arm.shots[key])]
            nodes += result.pack(arm.result)
            nodes += (x for segment in segments for x in segment.pack(path))
        packed.append((nodes, arm.effects))
    outputs = iter(_selected(test, packed, region))

    taken = [call("logical_not", test), test]
    conditions = {path: taken[path] for path, arm in enumerate(arms) if not arm.has_ended}
    for key, joined in joins.items():
        outlasts = getattr(locations[key], "outlasts_errors", False)
        value = joined.unpack(outputs, {0: None, 1: None} if outlasts else conditions)
        if conditions or outlasts:
            require_joinable(locations[key], value, test, None)
            restore(region, locations[key], value)
    found = result.unpack(outputs, conditions)
    joiner.link(conditions)
    for segment in segments:
        segment.append(outputs)
    region.finish()
    if not conditions:
        raise attempts.Ended
    return found


def _recurs(function: Callable[[], Any]) -> bool:
    code = getattr(function, "__code__", None)
    return sum(vars(x).get("code") is code for x in current().regions) > _MAX_DEPTH // 4


def _traced(
    region: Region, function: Callable[[], Any], locations: dict[Hashable, Location]
) -> _Arm:
    arm = _Arm()
    try:
        with region.entered(arm.effects):
            found, arm.has_ended = attempts.deferring(function)
            changed = region.changed() | region.names
            if arm.has_ended:
                changed = {k: x for k, x in changed.items() if getattr(x, "outlasts_errors", False)}
            else:
                arm.result = shot(region, found)
            for key, location in changed.items():
                require_joinable(location, None, None, None)
                if isinstance(location, Tail):
                    arm.appended[key] = runs.appended(region, location)
                else:
                    arm.shots[key] = shot_at(region, location)
                    arm.state.append((location, location.peek()))
            locations.update((key, x) for key, x in changed.items() if key not in locations)
    finally:
        region.undo()
    return arm


def _complete(region: Region, arm: _Arm, others: dict[Hashable, Location]) -> None:
    """For what only the other arm assigns to. This one may have changed the array that is there."""
    if not others:
        return
    try:
        with region.entered(arm.effects):
            for location, value in arm.state:
                region.write(location, value)
            for key, location in others.items():
                is_idle = arm.has_ended and not getattr(location, "outlasts_errors", False)
                arm.shots[key] = Shot({}) if is_idle else shot_at(region, location)
    finally:
        region.undo()


def require_joinable(location: Location, value: Any, test: Node | None, site: str | None) -> None:
    is_optional = type(value) is OneOf and any(x is UNBOUND for x in value.options.values())
    if isinstance(location, Contents) or (isinstance(location, Entry) and is_optional):
        _refuse_resizing(location, test, site)


def _refuse_resizing(location: Any, test: Node | None, site: str | None) -> NoReturn:
    problem = f"which items a {type(location.owner).__name__} has would depend on data"
    need(test, problem, "assign to items that it has, or append to a list", site=site)


@places.on_values
def _selected(
    test: Node, arms: Sequence[tuple[list[Node], list[Node]]], region: Region
) -> Sequence[Node]:
    (otherwise, _), (then, _) = arms
    if any(effects for _, effects in arms) or not _is_light([*otherwise, *then], region):
        return switched(test, list(arms), region.trace)
    return [_where(test, *pair) for pair in zip(then, otherwise, strict=True)]


def _where(test: Node, then: Node, otherwise: Node) -> Node:
    literals = [literal_of(x) for x in (then, otherwise) if x.dtype is dtypes.BOOL]
    if literals and all(x is not None for x in literals) and literals[0] != literals[1]:
        return call("identity" if literals[0] else "logical_not", test)
    return where(test, then, otherwise)


def _is_light(results: Sequence[Node], region: Region) -> bool:
    outside = region.trace.outside
    nodes = ancestors(results, stop=outside)
    if scope.innermost().is_watched and any(x not in outside and x.op for x in nodes):
        return False
    made = [x for x in applications(x for x in nodes if x not in outside) if not x.op._is_alias]
    are_scalars = all(not x.type.shape.sizes and x.type.shape.row is None for x in nodes)
    is_safe = all(getattr(x.op, "is_speculatable", False) and not x.updates for x in made)
    return are_scalars and is_safe and len(made) <= _FEW_OPS
