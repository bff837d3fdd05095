"""Indexing, and the labels that its result has."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg.frontend.numpy import views
from gorg.frontend.numpy.labelled import forms
from gorg.frontend.numpy.labelled.forms import POSITIONS, Family, Known, Part
from gorg.frontend.numpy.labelled.marks import (
    Labelled,
    adopted,
    advice_for,
    check,
    define,
    derived,
    is_whole,
    plain,
    refuse,
)
from gorg.frontend.python.session import holds_symbols, leaves_of, need
from gorg.graph import scope
from gorg.graph.node import Node, as_node
from gorg.ops import numbers
from gorg.support import behalf


@attrs.frozen(eq=False)
class ByPosition:
    owner: Labelled

    def __getitem__(self, key: Any) -> Any:
        return _by_position(self.owner, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse(self.owner, "an assignment to an element")


def _part(whole: Hashable, key: Any) -> Hashable:
    if whole is None or (isinstance(key, slice) and all(x is None for x in _bounds(key))):
        return whole
    if not isinstance(key, slice):
        is_node = isinstance(key, Node)
        return Part(whole, as_node(key)._serial if is_node else next(scope.serials))
    if whole is POSITIONS and key.start is None and key.step is None:
        return whole
    if not holds_symbols(key):
        return Known(whole.index[key]) if isinstance(whole, Known) else Part(whole, _bounds(key))
    return Part(whole, next(scope.serials))


def _bounds(key: slice) -> tuple[Any, ...]:
    return key.start, key.stop, key.step


def _by_position(x: Labelled, key: Any) -> Any:
    form = x._form
    keys = tuple(map(plain, key if isinstance(key, tuple) else (key,)))
    if any(k is None or k is ... for k in keys):
        refuse(x, "this index")
    ranks = [1 if isinstance(k, slice) else as_node(k).ndim for k in keys]
    arrays = [k for k, rank in zip(keys, ranks, strict=True) if rank and not isinstance(k, slice)]
    if len(arrays) > 1 or max(ranks, default=0) > 1:
        refuse(x, "this index")
    node = behalf.call(operator.getitem, x._node, keys)
    dtypes = form.dtypes
    if dtypes and len(keys) == 2:
        if not isinstance(keys[1], int) or dtypes[keys[1]] is None:
            refuse(x, "this choice among columns of different dtypes")
        node = behalf.call(node.astype, dtypes[keys[1]])
    kept = [k for k in range(len(form.axes)) if k >= len(keys) or ranks[k]]
    axes = tuple(_part(form.axes[k], keys[k]) if k < len(keys) else form.axes[k] for k in kept)
    names = tuple(form.names[k] for k in kept if form.names)
    # A change to a part of a Series does not reach the whole, nor the other way.
    node = views.copied(node) if node.ndim and form.family is Family.PANDAS else node
    dtypes = dtypes if len(kept) == 2 else ()
    return derived(x, node, axes=axes, names=names, dtypes=dtypes)


def _position(x: Labelled, key: Any) -> Any:
    """Of a label on the last axis."""
    along = x._form.axes[-1]
    if isinstance(along, Known):
        if holds_symbols(key):
            need(key, "a label cannot depend on data", advice_for(x))
        keys = key if type(key) is list else [key]
        found = [along.index.get_loc(k) for k in keys]
        if all(isinstance(k, int) for k in found):
            return found if type(key) is list else found[0]
    elif along is None:
        return key
    elif along is POSITIONS and not isinstance(key, str | tuple) and is_whole([key]):
        if type(key) is not int:
            check(x, as_node(key) >= 0, "has no negative label")
        elif key < 0:
            raise KeyError(key)
        return key
    refuse(x, "an index by label")


def item(owner: Any, key: Any) -> Any:
    x: Labelled = adopted(owner)
    form = x._form
    key = adopted(key)
    if form.family is Family.OTHER:
        refuse(x, "an index")
    if form.family is Family.BUFFER:
        part = behalf.call(operator.getitem, x._node, plain(key))
        if not part.ndim:
            return _as_pythons(part)
        return derived(x, part if form.kind is memoryview else views.copied(part))
    if form.family is Family.MASKED:
        return derived(x, behalf.call(operator.getitem, x._node, plain(key)))
    if form.family is Family.XARRAY:
        if any(isinstance(k, str | dict | Labelled) for k in (key, *leaves_of(key))):
            refuse(x, "an index by label")
        return _by_position(x, key)
    if isinstance(key, slice):
        if any(isinstance(bound, str | float) for bound in _bounds(key)):
            refuse(x, "a slice by label")
        return _by_position(x, key)
    is_array = isinstance(key, Labelled | Node | np.ndarray) and plain(key).ndim
    is_flags = type(key) is list and all(type(k) is bool for k in key)
    if is_flags or (is_array and as_node(key).dtype == bool):
        if isinstance(key, Labelled) and not all(map(forms.agree, key._form.axes, form.axes)):
            refuse(x, "a mask whose labels differ")
        return _by_position(x, key)
    position = _position(x, plain(key))
    found = _by_position(x, (slice(None), position) if len(form.axes) == 2 else position)
    if type(key) is list and isinstance(form.axes[-1], Known):
        chosen = Known(form.axes[-1].index[position])
        return derived(found, found._node, axes=(*found._form.axes[:-1], chosen))
    return found


def element(x: Labelled, position: Any) -> Any:
    """As iteration gives it. A Series gives Python's numbers."""
    if x._form.family is not Family.PANDAS:
        return item(x, position)
    if x._node.ndim != 1:
        refuse(x, "iteration, which is over its columns' labels,")
    return _as_pythons(x._node[position])


def _as_pythons(scalar: Any) -> Node:
    return numbers.number(scalar.astype(type(np.zeros((), scalar.dtype).item())))


def _elements(x: Labelled) -> Any:
    return (element(x, position) for position in range(len(x)))


define("getitem", item)
define("iter", _elements)
