"""From a frozen graph to JSON, and a table of the arrays and variables that it refers to."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.compiler.freeze import Closed
from gorg.compiler.saved import catalogue, nests
from gorg.errors import Origin
from gorg.graph import provenance
from gorg.graph.bodies import Body
from gorg.graph.node import Application, Constant, Input, Node, Variable, refuse
from gorg.graph.op import Op, identity_of
from gorg.graph.walk import ancestors
from gorg.ops.branches import Switch
from gorg.ops.loops import Looping
from gorg.tree import Structure
from gorg.types import dtypes, sizes
from gorg.types.sizes import Poly

VERSION = 1
"""Of the graph in a file. Every earlier one must stay readable."""

OWN = "gorg:"
"""Starts the name of each entry that is not a variable under its own name, as in a checkpoint."""

_MAX_COMPARED = 64  # In bytes. A larger array is written twice only if it is in memory twice.


class Writer:
    """With `keeps_objects`, ops and classes go into the table as they are, for pickle to write."""

    def __init__(self, closed: Closed, *, keeps_objects: bool = False) -> None:
        self.table: dict[str, Any] = {}
        self.custom: list[Op] = []
        """One of each distinct op that is not built in."""
        frozen, self._keeps_objects = closed.frozen, keeps_objects
        self._typing = frozen.typing
        self._entries: dict[Hashable, str] = {}
        self._written: dict[Hashable, Any] = {}
        self._places: dict[Hashable, tuple[int, Any]] = {}
        self._origins: dict[Hashable, tuple[int, Any]] = {}

        updates = frozen.updates
        roots = [*frozen.inputs, *frozen.effects, *frozen.outputs, *updates, *updates.values()]
        entries, numbers = self._nodes((), ancestors(roots))
        conditions: dict[tuple[str, ...], Origin | None] = {}
        for condition in closed.conditions:
            left, operator, right = attrs.astuple(condition.comparison, recurse=False)
            conditions.setdefault((sizes.show(left), operator, sizes.show(right)), condition.origin)
        self.document = {
            "version": VERSION,
            "nodes": entries,
            "inputs": [numbers[node] for node in frozen.inputs],
            "effects": [numbers[node] for node in frozen.effects],
            "outputs": [numbers[node] for node in frozen.outputs],
            "updates": [[numbers[node] for node in pair] for pair in updates.items()],
            "result": self._value(closed.structure),
            "conditions": [[*parts, at and self._origin(at)] for parts, at in conditions.items()],
            "watch": closed.watch,
            "origins": [entry for _, entry in self._origins.values()],
            "places": [entry for _, entry in self._places.values()],
        }

    def _nodes(
        self, parameters: Sequence[Node], nodes: Iterable[Node]
    ) -> tuple[list[Any], dict[Node, int]]:
        """In the order that they were made, which is the order that `watch` tests them in."""
        numbers = {node: number for number, node in enumerate(parameters)}
        entries, count = [], len(parameters)
        for node in sorted(nodes, key=lambda node: node._serial):
            if node in numbers:
                continue
            application = node._application
            made = application.outputs if application else (node,)
            entry = self._application(application, numbers) if application else self._leaf(node)
            entries.append(entry | {"types": self._types(made), "at": self._origin(node._origin)})
            numbers.update(zip(made, range(count, count := count + len(made)), strict=True))
        return entries, numbers

    def _types(self, nodes: Iterable[Node]) -> list[str]:
        return [self._typing.types[node].show(str) for node in nodes]

    def _leaf(self, node: Node) -> dict[str, Any]:
        if isinstance(node, Input):
            return {"input": str(node.name)}
        if isinstance(node, Variable):
            name = provenance.name_of(node)
            if isinstance(name, str) and _is_free(name) and name not in self.table:
                self.table[entry := name] = node
            else:
                entry = self._entry("variable", node)
            return {"variable": entry, "name": name and str(name), "trainable": node.trainable}
        assert isinstance(node, Constant)
        if isinstance(literal := self._typing.constant(node), Poly):
            return {"size": sizes.show(literal)}
        if literal.size and not any(literal.strides):
            literal = np.array(literal.flat[0])
        return {"constant": self._array(literal)}

    def _application(self, application: Application, numbers: dict[Node, int]) -> dict[str, Any]:
        op, entry = application.op, {"of": [numbers[node] for node in application.inputs]}
        if not op._bodies:
            if (key := identity_of(op)) not in self._written:
                self._written[key] = self._op(op)
            return {**self._written[key], **entry}
        # These two parameters may hold type variables. The first operand has their ground values.
        first = self._typing.types[application.inputs[0]]
        if isinstance(op, Switch):
            op = attrs.evolve(op, selector=first.dtype)
        elif isinstance(op, Looping) and op.count is not None:
            op = attrs.evolve(op, count=first.shape.sizes[0])
        return {**self._op(op), **entry, "takes": self._types(op._bodies[0].parameters)}

    def _op(self, op: Op) -> dict[str, Any]:
        name = type(op).__name__
        if self._keeps_objects and not op._bodies:
            return {"object": self._entry("object", op)}
        given = catalogue.parameters(op)
        if catalogue.built_in().get(name) is type(op):
            return {"op": name, "with": {k: self._value(_plain(x)) for k, x in given.items()}}
        if type(op).__module__.startswith("gorg."):
            refuse(f"{op} depends on more than its operands, and cannot be saved")
        entry = {"custom": name, "with": {k: self._value(x) for k, x in given.items()}}
        for other in self.custom:
            if type(other).__name__ == name and type(other) is not type(op):
                refuse(f"two classes of op are called {name}, and a file knows them only by name")
        twins = (x for x in self.custom if self._written[identity_of(x)] == entry)
        if (twin := next(twins, None)) is None:
            self.custom.append(op)
        elif not is_same(given, catalogue.parameters(twin)):
            refuse(
                f"two {name} ops differ only in parameters that cannot be saved; give them one"
                " that tells them apart, such as a name"
            )
        return entry

    def _value(self, value: Any) -> Any:
        """A tuple is a JSON list, and an object has one key that says what it stands for."""
        kind = type(value)
        if kind in (type(None), bool, int, str):
            return value
        if kind is float:
            return {"float": value.hex()}
        if kind is tuple:
            return [self._value(part) for part in value]
        if kind in (list, dict):
            return {kind.__name__: self._value(tuple(value.items() if kind is dict else value))}
        match value:
            case np.ndarray() | np.generic() if value.dtype in dtypes.NAMES:
                return {"scalar" if kind is value.dtype.type else "array": self._array(value)}
            case np.dtype() if value in dtypes.NAMES:
                return {"dtype": dtypes.NAMES[value]}
            case Poly():
                return {"size": sizes.show(value)}
            case Body():
                return {"body": self._body(value)}
            case _ if self._keeps_objects:
                return {"object": self._entry("object", value)}
            case Structure():
                return {"nest": nests.encode(value, self._key)}
            case _ if catalogue.RECORDS.get(kind.__name__) is kind:
                fields = catalogue.parameters(value).items()
                return {"record": [kind.__name__, {k: self._value(_plain(x)) for k, x in fields}]}
        return {"omitted": kind.__name__}

    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return [self._key(part) for part in key]
        plain = key.item() if isinstance(key, np.generic) else key
        if type(plain) not in (type(None), bool, int, float, str):
            refuse(f"the key {key!r} cannot be saved; use strings, numbers, None or tuples of them")
        return self._value(plain)

    def _body(self, body: Body) -> dict[str, Any]:
        entries, numbers = self._nodes(body.parameters, body.nodes)
        return {
            "nodes": entries,
            "effects": [numbers[node] for node in body.effects],
            "outputs": [numbers[node] for node in body.results],
            "is_repeat": body.is_repeat,
        }

    def _array(self, value: np.ndarray | np.generic) -> str:
        array = np.asarray(value)
        is_small = array.nbytes <= _MAX_COMPARED
        return self._entry("constant", array, identity_of(array) if is_small else None)

    def _entry(self, kind: str, value: Any, key: Hashable = None) -> str:
        name = self._entries.setdefault(key or id(value), f"{OWN}{kind}.{len(self._entries)}")
        self.table.setdefault(name, value)
        return name

    def _origin(self, origin: Origin) -> int:
        line = [os.path.basename(origin.code.co_filename), origin.span[0] or 0]
        place = _numbered(self._places, (id(origin.code), origin.offset), line)
        entry = [place, origin.entry, origin.op, origin.forward and self._origin(origin.forward)]
        return _numbered(self._origins, tuple(entry), entry)


def _numbered(table: dict[Hashable, tuple[int, Any]], key: Hashable, entry: Any) -> int:
    return table.setdefault(key, (len(table), entry))[0]


def _is_free(name: str) -> bool:
    return name.isprintable() and not name.startswith(OWN) and name not in ("", "__metadata__")


def _plain(value: Any) -> Any:
    """A NumPy scalar that a user gave to an op's function may have reached the op."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


OMITTED = object()
"""What a parameter that could not be saved is read as."""


def is_same(saved: Any, given: Any) -> bool:
    """Whether parameters are equal in type and bits, as far as they were saved."""
    if type(saved) is type(given) is dict:
        return saved.keys() == given.keys() and all(is_same(saved[k], given[k]) for k in saved)
    if type(saved) is type(given) and type(saved) in (tuple, list):
        return len(saved) == len(given) and all(map(is_same, saved, given))
    return saved is OMITTED or identity_of(saved) == identity_of(given)
