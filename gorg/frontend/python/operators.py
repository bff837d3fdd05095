"""The hooks for operators, comparisons and truth."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy import labelled, views
from gorg.frontend.python import access, sequences, text
from gorg.frontend.python.control import branches, runs
from gorg.frontend.python.control.shots import OneOf, single
from gorg.frontend.python.libraries import is_users, special
from gorg.frontend.python.session import (
    current,
    holds_symbols,
    need,
    on_behalf,
)
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.guards import is_atom
from gorg.graph import hooks, symbolic
from gorg.graph.node import Node, as_node, refuse
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.base import literal_of
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.casting import as_bool
from gorg.ops.shapes.extents import conformed
from gorg.support import behalf
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local
from gorg.types.terms import Shape, TensorType

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCES = (list, tuple, str)


@functools.cache
def _function(name: str) -> Callable[..., Any]:
    return getattr(operator, f"__{name}__")  # type: ignore[no-any-return]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node | SymbolicSize | np.ndarray | np.generic)


def unary(name: str, value: Any) -> Any:
    value = access.operand(value)
    method = special(value, f"__{name}__")
    return (
        hooks.calls.call(method, value) if is_users(method) else on_behalf(_function(name), value)
    )


def binary(name: str, left: Any, right: Any) -> Any:
    if is_atom(left) and is_atom(right):
        return behalf.call(_function(name), left, right)
    left, right = single(left), single(right)
    if labelled.is_involved((left, right), access.operand):
        return labelled.binary(name, access.operand(left), access.operand(right))
    reflected = f"__{_MIRRORED.get(name) or 'r' + name}__"
    own = [(special(left, f"__{name}__"), left, right), (special(right, reflected), right, left)]
    is_deferred = not _is_tensor(left) or special(right, "__array_ufunc__") is None
    if is_users(own[0][0]) or (is_users(own[1][0]) and is_deferred):
        for method, *pair in own:
            found = hooks.calls.call(method, *pair) if is_users(method) else NotImplemented
            if found is not NotImplemented:
                return found
    if name in ("add", "mod") and (type(left) is str or text.Text in (type(left), type(right))):
        return text.made_by(_function(name), left, right)
    if name == "add" and type(left) is type(right) is list:
        result: list[Any] = current().outside.made([])
        access.extend(result, left)
        access.extend(result, right)
        return result
    for repeated, count in ((left, right), (right, left)) if name == "mul" else ():
        if isinstance(repeated, _SEQUENCES) and (numbers.is_number(count) or _is_scalar_int(count)):
            items = (
                repeated
                if isinstance(repeated, str)
                else type(repeated)(sequences.elements(repeated))
            )
            return on_behalf(operator.mul, items, sequences.known(count))
    if _is_tensor(left) or _is_tensor(right):
        left, right = access.operands(left), access.operands(right)
        if holds_symbols((left, right)):
            left, right = (as_node(x) if type(x) in (list, tuple) else x for x in (left, right))
        return on_behalf(_function(name), changes.exposed(left), changes.exposed(right))
    return hooks.natives.call(_function(name), (left, right), {}, is_hooked=False)


def _is_scalar_int(value: Any) -> bool:
    return isinstance(value, Node) and views.is_scalar(value) and value.dtype in dtypes.INTEGRAL


def in_place(name: str, target: Any, value: Any) -> Any:
    target = single(target)
    function = _function(f"i{name}")
    if labelled.is_involved((target, value), access.operand):
        return labelled.in_place(name, target, access.operand(value), in_place)
    if arrays.is_plain(target):
        value = access.operands(value)
        behalf.call(function, current().arrays.target(target, holds_symbols(value)), value)
        return target
    if isinstance(target, Node) and not views.is_scalar(target):
        held = access.operand(target)
        found = behalf.call(function, held, access.operands(value))
        return target if found is held else found
    method = special(target, f"__i{name}__")
    if method is None or isinstance(target, Node):
        return binary(name, target, value)
    labelled.require_changeable(target)
    if is_users(method):
        found = hooks.calls.call(method, target, single(value))
        return binary(name, target, value) if found is NotImplemented else found
    if name == "add" and type(target) is list:
        access.extend(target, value)
        return target
    changes.require_changeable(target)
    return hooks.natives.call(function, (target, value), {}, is_hooked=False)


def truth(value: Any) -> Any:
    """A bool, or what stands for one."""
    if type(value) is bool or is_atom(value):
        return bool(value)
    if type(value) is OneOf:
        return branches.for_each(value, truth)
    value = access.operand(value)
    if isinstance(value, SymbolicSize):
        return truth(value != 0)
    if isinstance(value, Node):
        answer = current().outside.compared_length(value, operator.ne, 0)
        return _truth_of_node(value) if answer is None else answer
    method = special(value, "__bool__")
    if is_users(method):
        return hooks.calls.call(method, value)
    if method is None and (special(value, "__len__") or type(value) is sequences.Indexed):
        is_iterator = type(value) is sequences.Indexed and not value.is_range
        return is_iterator or truth(sequences.measured(value))
    return behalf.call(bool, value)


def _truth_of_node(value: Node) -> Any:
    node = as_node(value)
    shape = node.type.shape
    if shape.sizes:
        count = sizes.product(shape.sizes)
        if count != 1 and not is_local(count):
            problem = f"the truth of {node.type} is ambiguous; use any(), all() or np.where"
            refuse(problem, BadValueError)
        if count != 1:
            require(as_node(node.size) == 1, BadValueError, "the truth of an array is ambiguous")
        node = xp.any(node)
    elif shape.row is not None:
        node = conformed(node, TensorType(node.dtype, Shape()), "a truth is one value, not {}")
    literal = literal_of(node)
    if literal is not None:
        return bool(literal)
    current().prefer(value, bool)
    return (
        value
        if numbers.is_number(value) and node.dtype is dtypes.BOOL
        else numbers.number(as_bool(node))
    )


def decided(test: Any) -> bool:
    """For a test that Python itself must act on."""
    if type(test) is not bool:
        advice = "use a list comprehension, or a loop in a function that does not yield"
        need(
            test,
            "a test depends on data, in a generator, a filter, or a comprehension of a set or dict",
            advice,
        )
    return test


def negation(test: Any) -> Any:
    return not test if type(test) is bool else numbers.number(xp.logical_not(test))


def compare(name: str, left: Any, right: Any, *further: tuple[str, Callable[[], Any]]) -> Any:
    found = _compare(name, left, right)
    if not further:
        return found
    (name, last), *others = further
    return both(found, lambda: compare(name, right, last(), *others))


def _compare(name: str, left: Any, right: Any) -> Any:
    if name in ("is not", "not in"):
        return negation(_compare("is" if name == "is not" else "in", left, right))
    if name in ("eq", "in", "is", "ne"):
        if type(left) is OneOf:
            return branches.for_each(left, lambda option: _compare(name, option, right))
        if type(right) is OneOf:
            return branches.for_each(right, lambda option: _compare(name, left, option))
    if name == "is":
        return _is(left, right)
    if name == "in":
        return _contains(right, left)
    for one, test, other in ((left, name, right), (right, _MIRRORED[name], left)):
        answer = current().outside.compared_length(one, _function(test), other)
        if answer is not None:
            return answer
    if name in ("eq", "ne"):
        for one, other in ((left, right), (right, left)):
            if (
                isinstance(one, Node)
                and (other is None or type(other) is str)
                and views.is_scalar(one)
            ):
                return name == "ne"
        is_sequences = isinstance(left, tuple | list) and isinstance(right, tuple | list)
        if is_sequences and holds_symbols((left, right)):
            found = _are_equal(left, right)
            return found if name == "eq" else negation(found)
    elif type(left) in (list, tuple) and type(left) is type(right) and holds_symbols((left, right)):
        return _is_ordered(name, list(sequences.elements(left)), list(sequences.elements(right)))
    return binary(name, left, right)


def _is_ordered(name: str, firsts: list[Any], seconds: list[Any]) -> Any:
    """The first items that differ decide, or else the lengths."""
    if not firsts or not seconds:
        return _function(name)(len(firsts), len(seconds))
    return branches.choose(
        is_match(firsts[0], seconds[0]),
        lambda: _is_ordered(name, firsts[1:], seconds[1:]),
        lambda: truth(_compare(name, firsts[0], seconds[0])),
    )


def _are_equal(left: Any, right: Any) -> Any:
    if isinstance(left, list) != isinstance(right, list):
        return False
    firsts, seconds = list(sequences.elements(left)), list(sequences.elements(right))
    found = len(firsts) == len(seconds)
    for pair in zip(firsts, seconds, strict=False):
        found = both(found, functools.partial(is_match, *pair))
    return found


def is_match(first: Any, second: Any) -> Any:
    """How containers compare their items."""
    return first is second or truth(_compare("eq", first, second))


def _is(left: Any, right: Any) -> Any:
    if is_atom(left) or is_atom(right):
        for one, other in ((left, right), (right, left)):
            if type(other) is bool and isinstance(one, numbers.Number) and one.dtype is dtypes.BOOL:
                return truth(one) if other else negation(truth(one))
        return left is right
    session = current()
    if not all(isinstance(x, Node) or arrays.is_plain(x) for x in (left, right)):
        if left is not right and all(id(x) in session.shared for x in (left, right)):
            site = session.shared[id(left)][1]
            need(None, "whether two names hold one container depends on the data", site=site)
        return session.outside.are_same(left, right)
    if left is right:
        return True
    held: list[Any] = [
        x if isinstance(x, Node) else session.arrays.root_of(x) for x in (left, right)
    ]
    roots = [(session.arrays.root_with(x) if isinstance(x, Node) else x) for x in held]
    nodes = [x if isinstance(x, Node) else x.node for x in held]
    if roots[0] and roots[1] and roots[0].slot and roots[1].slot and roots[0] is not roots[1]:
        answer = roots[0].get() is roots[1].get()
        session.outside.guards.check("({} is {}) == {}", roots[0].slot, roots[1].slot, answer)
        return answer
    first, second = (None if x is None or views.is_scalar(x) else views.place_of(x) for x in nodes)
    if first and second and first.memory in second.memory.twins:
        site = session.sites.get(first.memory)
        need(None, "whether two names hold one array depends on the data", site=site)
    pairs = zip((left, right), held, strict=True)
    return nodes[0] is nodes[1] is not None and all(
        isinstance(x, Node) or y.get() is x for x, y in pairs
    )


def _contains(container: Any, value: Any) -> Any:
    method = special(container, "__contains__")
    if is_users(method):
        return truth(hooks.calls.call(method, container, value))
    if runs.has_runs(container):
        container = runs.whole(container).array()
    if isinstance(container, Node) or arrays.is_plain(container):
        return truth(hooks.calls.call(np.any, binary("eq", container, value)))
    value = access.operand(value)
    is_scalar = isinstance(value, SymbolicSize) or (
        isinstance(value, Node) and views.is_scalar(value)
    )
    if type(container) is range and is_scalar:
        offset = (value - container.start) / container.step
        return truth((offset >= 0) & (offset < len(container)) & (offset == np.floor(offset)))
    is_listed = isinstance(container, list | tuple) or type(container) is sequences.Indexed
    if (is_listed and holds_symbols((container, value))) or (is_scalar and method is not None):
        found: Any = False
        for other in sequences.elements(container):
            found = other is value or either(found, functools.partial(is_match, other, value))
            if found is True:
                break
        return found
    if isinstance(container, dict | set | frozenset):
        access.require_key(value)
    if type(container) is dict:
        current().outside.outline(container)
        return value in container
    return hooks.natives.call(operator.contains, (container, value), {}, is_hooked=False)


def larger_size(name: str, first: Any, second: Any) -> Any:
    """Python's `max` or `min` of ints of which one is a symbolic size, as a size. Or None."""
    kinds = {type(first), type(second)}
    if SymbolicSize not in kinds or not kinds <= {SymbolicSize, int}:
        return None
    function = sizes.maximum if name == "max" else sizes.minimum
    return symbolic.public(function(symbolic.as_size(first), symbolic.as_size(second)), as_node)


def both(first: Any, second: Callable[[], Any]) -> Any:
    return branches.choose(truth(first), second, lambda: _known(first, False))


def either(first: Any, second: Callable[[], Any]) -> Any:
    return branches.choose(truth(first), lambda: _known(first, True), second)


def _known(value: Any, truth: bool) -> Any:
    """The value, on the path where that is its truth."""
    if type(value) is OneOf and truth:
        return value.without(None, "is None")
    if not isinstance(value, Node) or value.dtype is not dtypes.BOOL or value.shape != ():
        return value
    return truth if numbers.is_number(value) else np.bool_(truth)
