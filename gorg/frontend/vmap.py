"""Applying a function to each element along an axis, as one graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from gorg import tree
from gorg.errors import BadValueError
from gorg.frontend import tracing
from gorg.frontend.eager import transformed
from gorg.frontend.numpy import labelled, mutation
from gorg.frontend.python import tracing as python
from gorg.graph import scope, symbolic
from gorg.graph.bodies import Trace, parameter, without_first_axis
from gorg.graph.node import Node, as_node, known_sizes, refuse
from gorg.graph.walk import applications, flatten_nodes
from gorg.ops.batching import Batch
from gorg.ops.control.looping import POSITION
from gorg.ops.creation.arrays import iota
from gorg.ops.lanes import Lanes
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.layout import moveaxis
from gorg.support.pickling import remakeable
from gorg.types.terms import Shape, TensorType


def _spread(axes: Any, structure: tree.Structure, what: str) -> Iterator[int | None]:
    """An axis for each leaf. One that is given for a whole nest holds for all that it has."""
    if axes is None or symbolic.is_int(axes):
        yield from (None if axes is None else int(axes) for _ in structure.names(""))
        return
    opened = tree.split(axes)
    if opened is None:
        refuse(f"{what} holds ints and None, not {axes!r}", given=axes)
    keys, parts = opened
    if (
        structure.kind is None
        or len(parts) != len(structure.children)
        or set(keys) - set(structure.keys)
    ):
        refuse(f"{what} has {axes!r} for what is nested as {structure}", BadValueError)
    parts = [*map(dict(zip(keys, parts, strict=True)).get, structure.keys)] if keys else parts
    for part, child in zip(parts, structure.children, strict=True):
        yield from _spread(part, child, what)


def _in_sequence(structure: tree.Structure, is_element: bool) -> Iterator[bool]:
    """For each leaf, whether it is an element of a list or a tuple."""
    if structure.kind is None:
        yield is_element
    for child in structure.children:
        yield from _in_sequence(child, not structure.keys)


def _checked(axis: int, rank: int, problem: str) -> int:
    if not -rank <= axis < rank:
        refuse(problem)
    return axis % rank


def _mapped(
    leaves: list[Any], names: list[str], axes: list[int | None], is_listed: list[bool]
) -> tuple[Batch, dict[int, Node]]:
    """The leaves that are mapped, by number, each with its mapped axis in front."""
    arrays: dict[int, Node] = {}
    batch = None
    first = ""
    for number, (name, axis) in enumerate(zip(names, axes, strict=True)):
        if axis is None:
            continue
        array = as_node(leaves[number])
        problem = f"{name} is {array.type}, with no axis {axis} to map; pass None in in_axes"
        if is_listed[number]:
            problem += ", or if this is from a list of numbers, make that an array"
        array = moveaxis(array, _checked(axis, array.ndim, problem), 0)
        size, *rest = known_sizes(array)
        if batch is None:
            batch = Batch(size)
            first = name
        wanted = TensorType(array.dtype, Shape((batch.count, *rest)))
        problem = f"the mapped axis has size {batch.count} in {first}, and {size} in {name}"
        arrays[number] = conformed(array, wanted, problem)
    if batch is None:
        refuse("no argument is mapped; in_axes must have an int for at least one", BadValueError)
    return batch, arrays


@remakeable
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`(a[..s] -> b[..t]) -> a[n, ..s] -> b[n, ..t]`: `f` on each element along an axis, stacked.

    `in_axes` is the axis, or a tuple with one for each argument, where None passes the argument
    whole. Keyword arguments are mapped along their first axis. `out_axes` is where the new axis
    goes. Either may be a nest, with an entry for each part of an argument or of the result.

    >>> gorg.vmap(gorg.grad(lambda w, x: gorg.sum(w * x) ** 2), (None, 0))(1.0, np.arange(3.0))
    array([0., 2., 8.])
    """

    def vmap(*args: Any, **keywords: Any) -> Any:
        leaves, structure = tree.flatten((args, keywords))
        positional, named = structure.children
        axes = [*_spread(in_axes, positional, "in_axes"), *_spread(0, named, "in_axes")]
        labels = [*tracing.parameter_names(f, len(args)), *keywords]
        every = positional.children + named.children
        parts = zip(labels, every, strict=True)
        names = [name for label, part in parts for name in part.names(label)]
        is_listed = [flag for part in every for flag in _in_sequence(part, False)]
        batch, arrays = _mapped(leaves, names, axes, is_listed)

        originals = list(leaves)
        trace = Trace()
        position = parameter(POSITION)
        given = {position: Lanes(iota(batch.count))}
        for number, array in arrays.items():
            leaves[number] = parameter(without_first_axis(array), names[number])
            given[leaves[number]] = Lanes(array)
        lane_args, lane_keywords = structure.fill(map(labelled.like, leaves, originals, axes))

        def lane() -> tuple[list[Node], tree.Structure, dict[int, Node]]:
            before = tree.flatten((lane_args, lane_keywords))
            results, nesting = flatten_nodes(python.apply(f, *lane_args, **lane_keywords))
            after = tree.flatten((lane_args, lane_keywords))
            if before[1] != after[1] or not all(map(operator.is_, before[0], after[0])):
                refuse("a function for vmap changes a container that it is given; return the value")
            now = {number: as_node(leaves[number]) for number in arrays}
            return results, nesting, {k: x for k, x in now.items() if x is not leaves[k]}

        (outputs, nesting, changed), effects = trace.call(lane, position)
        count = len(outputs)
        outputs += changed.values()
        inner = (x for x in trace.inner([*effects, *outputs], "a vmap") if x not in trace.outside)
        found = batch.graph(applications(inner), given, [*outputs, *effects])
        for effect in found[len(outputs) :]:
            scope.add_effect(effect.node)
        for number, lanes in zip(changed, found[count:], strict=False):
            target = python.held(originals[number])
            mutation.assign(target, ..., moveaxis(batch.whole(lanes), 0, axes[number]))

        def placed(name: str, lanes: Lanes, axis: int | None) -> Node:
            if axis is None:
                if lanes.differ:
                    refuse(f"out_axes is None for {name}, which depends on a mapped argument")
                return lanes.node
            whole = batch.whole(lanes)
            problem = f"{name} is {whole.type} when stacked, so out_axes cannot be {axis}"
            return moveaxis(whole, 0, _checked(axis, whole.ndim, problem))

        targets = _spread(out_axes, nesting, "out_axes")
        return nesting.fill(map(placed, nesting.names("the result"), found, targets))

    return transformed(f, vmap)
