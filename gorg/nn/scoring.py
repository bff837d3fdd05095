"""`accuracy`, and how it knows that an executable from an earlier call still serves."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import Frozen, freeze
from gorg.diagnostics import settings
from gorg.errors import BadValueError, BoundsError, TypeCheckError
from gorg.graph import scope, values
from gorg.graph.bodies import Body, bodies_of, with_bodies
from gorg.graph.node import Constant, Input, Node, Variable, refuse, type_of
from gorg.graph.op import identity_of
from gorg.nn.context import within
from gorg.ops.reductions.reduce import argmax
from gorg.support.origins import Origin
from gorg.types import defaulting, dtypes
from gorg.types.sizes import Poly, Size, Symbol
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar

_MAX_KEPT = 4
_compiled: weakref.WeakKeyDictionary[Any, dict[Hashable, Executable]] = weakref.WeakKeyDictionary()


def _cache_key(frozen: Frozen) -> Hashable:
    """Equal for two graphs only if they compute the same from the same variables.

    It holds the variables' ids, so it means something only while one of the graphs is alive.
    """
    numbers = {node: number for number, node in enumerate(with_bodies(frozen.nodes))}

    def setting(value: Any) -> Hashable:
        if isinstance(value, Body):
            parts = (value.parameters, value.results, value.effects)
            return value.is_repeat, *(tuple(numbers[node] for node in part) for part in parts)
        if isinstance(value, tuple):
            return tuple(map(setting, value))
        return str(value) if isinstance(value, Poly) else identity_of(value)

    def described(node: Node) -> Hashable:
        if isinstance(node, Variable):
            return id(node)
        if isinstance(node, Constant):
            kind: Any = type(node)
            return kind, setting(node._literal)
        op: Any = node.op
        if bodies_of(op):
            op = type(op), setting(attrs.astuple(op, recurse=False))
        else:
            op = identity_of(op)
        return op, *(numbers.get(operand) for operand in node.inputs)

    nodes = tuple((str(frozen.typing.types[node]), described(node)) for node in numbers)
    return nodes, tuple(numbers[node] for node in frozen.outputs)


def _predictor(
    model: Callable[[Node], Any],
    x: np.ndarray,
    is_literal: bool,
    backend: str | None,
    device: Any,
    batch: Size,
) -> tuple[Executable, Any]:
    """The classes that the model predicts, and how many there are to choose from.

    A model can change between calls, in its layers or in any setting. So it is traced each time,
    which is quick, and compiled only if the graph is a new one.
    """
    dtype = DTypeVar(dtypes.FLOAT) if is_literal else type_of(x).dtype
    given = Input(TensorType(dtype, Shape((batch, *x.shape[1:]))), Origin.here(), name="x")
    with scope.inspecting(), within(train=False):
        logits = model(given)
    if not isinstance(logits, Node) or logits.ndim < 2:
        refuse(f"the model must give one node, with a row of scores for each sample, not {logits}")
    defaulting.default_dtypes([given.dtype], defaulting.FOR_INPUTS)
    frozen = attrs.evolve(freeze([given], [argmax(logits, -1)], {}), updates={})
    key = (_cache_key(frozen), backend, device)
    kept: dict[Hashable, Executable] = {}
    with contextlib.suppress(TypeError):  # Not every callable can be a weak key.
        kept = _compiled.setdefault(model, kept)
    if key not in kept:
        if len(kept) >= _MAX_KEPT:
            del kept[next(iter(kept))]
        kept[key] = Executable(frozen, tree.LEAF, backend, device)
    return kept[key], logits.shape[-1]


def accuracy(
    model: Callable[[Node], Any],
    x: Any,
    y: Any,
    batch_size: int,
    *,
    backend: str | None = None,
    device: Any = None,
) -> float:
    """The share of the class indices `y` at which `model(x)` has its greatest score.

    It scores every sample, in inference mode, and changes no variable. The model is compiled once
    for all batch sizes, and again only if what it computes has changed.

    >>> gorg.nn.accuracy(gorg.nn.Identity(), np.eye(4), [0, 1, 2, 0], batch_size=3)
    0.75
    """
    is_literal = values.is_literal(x)
    x = values.as_array(x, "x")
    y = values.as_array(y, "y")
    is_literal = is_literal and x.dtype.kind == "f"  # Such a list takes the model's dtype.
    size = settings.count("batch_size", batch_size)
    if x.ndim == 0 or y.ndim == 0 or len(x) != len(y):
        refuse(f"x and y need one entry for each sample, and are {type_of(x)} and {type_of(y)}")
    if y.size == 0:
        refuse("there are no samples to score", BadValueError)
    if y.dtype.kind == "f" or y.dtype in dtypes.INEXACT:
        refuse(f"y holds class indices, which are integers, not {type_of(y)}")

    for_size = functools.cache(functools.partial(_predictor, model, x, is_literal, backend, device))
    general = None
    with contextlib.suppress(TypeCheckError):  # It may need a real size, as `len(x)` does.
        general = for_size(Symbol("batch").size)
    right = 0
    for start in range(0, len(x), size):
        batch = x[start : start + size]
        labels = y[start : start + size]
        predict, classes = general or for_size(len(batch))
        if isinstance(classes, int):
            bad = labels[(labels < 0) | (labels >= classes)]
            if bad.size:
                refuse(f"label {bad[0]} is out of bounds for {classes} classes", BoundsError)
        predicted = predict(batch.tolist() if is_literal else batch)
        if predicted.shape != labels.shape:
            refuse(f"the model predicts {type_of(predicted)} for the labels {type_of(labels)}")
        right += int(np.count_nonzero(predicted == labels))
    return right / int(y.size)
