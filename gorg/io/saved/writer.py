"""From a frozen graph to JSON, and a table of the arrays and variables that it refers to."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.compiler.freeze import Closed
from gorg.graph.bodies import Body, bodies_of
from gorg.graph.leaves import name_of
from gorg.graph.node import Application, Constant, Input, Node, Variable, refuse
from gorg.graph.op import Op, identity_of
from gorg.graph.walk import ancestors
from gorg.io.saved import custom, nests
from gorg.ops.catalogue import OPS, RECORDS
from gorg.ops.control.base import Control
from gorg.ops.control.custom import CustomVjp
from gorg.ops.saved import Entry
from gorg.support.origins import Origin
from gorg.tree import Structure
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Poly

VERSION = 2
"""Of the graph in a file. Every earlier one must stay readable.

Version 2 adds "overwrites". A graph with none is written as version 1, for older releases to read.
"""

OWN = "gorg:"
"""Starts the name of each entry that is not a variable under its own name, as in a checkpoint."""

_MAX_COMPARED = 64  # In bytes. A larger array is written twice only if it is in memory twice.


class Writer:
    """With `keeps_objects`, ops and classes go into the table as they are, for pickle to write."""

    def __init__(self, closed: Closed, *, keeps_objects: bool = False) -> None:
        self.table: dict[str, Any] = {}
        self.custom: list[Op] = []
        """One of each distinct op that is not built in."""
        frozen = closed.frozen
        self._keeps_objects = keeps_objects
        self._typing = frozen.typing
        self._entries: dict[Hashable, str] = {}
        self._written: dict[Hashable, Any] = {}
        self._places: dict[tuple[Any, ...], int] = {}
        self._origins: dict[tuple[Any, ...], int] = {}
        self._locals: dict[Local, str] = {}

        updates = frozen.updates
        roots = [*frozen.inputs, *frozen.effects, *frozen.outputs, *updates, *frozen.roots]
        entries, numbers = self._nodes((), ancestors(roots))
        conditions: dict[tuple[str, ...], Origin | None] = {}
        for condition in closed.conditions:
            left, operator, right = attrs.astuple(condition.comparison, recurse=False)
            conditions.setdefault((str(left), operator, str(right)), condition.origin)
        self.document = {
            "version": 1,
            "nodes": entries,
            "inputs": [numbers[node] for node in frozen.inputs],
            "effects": [numbers[node] for node in frozen.effects],
            "outputs": [numbers[node] for node in frozen.outputs],
            "updates": [[numbers[node] for node in pair] for pair in updates.items()],
            "result": self._value(closed.structure),
            "conditions": [[*parts, at and self._origin(at)] for parts, at in conditions.items()],
            "watch": closed.watch,
            "origins": [list(entry) for entry in self._origins],
            "places": [[file, line] for file, line, *_ in self._places],
        }
        if frozen.overwrites:
            pairs = [[numbers[node] for node in pair] for pair in frozen.overwrites.items()]
            self.document |= {"version": 2, "overwrites": pairs}

    def _nodes(
        self, parameters: Sequence[Node], nodes: Iterable[Node]
    ) -> tuple[list[Any], dict[Node, int]]:
        """In the order that they were made, which is the order that `watch` tests them in."""
        numbers = {node: number for number, node in enumerate(parameters)}
        entries = []
        count = len(parameters)
        for node in ancestors(sorted(nodes, key=lambda node: node._serial), set(parameters)):
            if node in numbers:
                continue
            application = node._application
            made = application.outputs if application else (node,)
            entry = self._application(application, numbers) if application else self._leaf(node)
            entries.append(entry | {"types": self._types(made), "at": self._origin(node._origin)})
            numbers.update((output, number) for number, output in enumerate(made, count))
            count += len(made)
        return entries, numbers

    def _name(self, leaf: object) -> str:
        """Every local size is numbered, a loop's index too."""
        if not isinstance(leaf, Local):
            return str(leaf)
        return self._locals.setdefault(leaf, f"?{len(self._locals) + 1}")

    def _types(self, nodes: Iterable[Node]) -> list[str]:
        return [self._typing.types[node].show(self._name) for node in nodes]

    def _leaf(self, node: Node) -> dict[str, Any]:
        if isinstance(node, Input):
            return {"input": str(node.name)}
        if isinstance(node, Variable):
            name = name_of(node)
            if isinstance(name, str) and _is_free(name) and name not in self.table:
                entry = name
                self.table[name] = node
            else:
                entry = self._entry("variable", node)
            return {"variable": entry, "name": name and str(name), "trainable": node.trainable}
        assert isinstance(node, Constant)
        literal = self._typing.constant(node)
        if isinstance(literal, Poly):
            return {"size": sizes.show(literal, self._name)}
        if literal.size and not any(literal.strides):  # One value, stretched.
            literal = np.array(literal.flat[0])
        return {"constant": self._array(literal)}

    def _application(self, application: Application, numbers: dict[Node, int]) -> dict[str, Any]:
        op = application.op
        op = op.with_rule(None) if isinstance(op, CustomVjp) else op
        operands = [numbers[node] for node in application.inputs]
        if isinstance(op, Control):
            op = op.grounded(self._typing.types[application.inputs[0]])
            takes = self._types(op.bodies[0].parameters)
            return {**self._op(op), "of": operands, "takes": takes}
        key = identity_of(op)
        if key not in self._written:
            self._written[key] = self._op(op)
        return {**self._written[key], "of": operands}

    def _op(self, op: Op) -> dict[str, Any]:
        if op._is_foreign:
            refuse(
                f"{op} runs in this Python process at each call, so the graph cannot be saved;"
                " move it out of the function, and pass in what it gives"
            )
        if self._keeps_objects and not bodies_of(op) and not op._binds:
            return {"object": self._entry("object", op)}
        if type(op) in OPS.by_class:
            known = OPS.by_class[type(op)]
            return {"op": known.name, "with": self._parameters(known, op)}
        if type(op).__module__.startswith("gorg."):
            refuse(f"{op} depends on more than its operands, and cannot be saved")
        return self._custom_op(op)

    def _parameters(self, known: Entry, value: Any) -> dict[str, Any]:
        return {name: self._value(_plain(x)) for name, x in known.parameters(value).items()}

    def _custom_op(self, op: Op) -> dict[str, Any]:
        name = custom.name_of(op)
        given = custom.parameters(op)
        entry = {"custom": name, "with": {k: self._value(x) for k, x in given.items()}}
        if any(custom.name_of(x) == name and type(x) is not type(op) for x in self.custom):
            refuse(f"two classes of op are called {name}, and a file knows them only by name")
        twin = next((x for x in self.custom if self._written[identity_of(x)] == entry), None)
        if twin is None:
            self.custom.append(op)
        elif not custom.is_same(given, custom.parameters(twin)):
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
        if kind is complex:
            return {"complex": [value.real.hex(), value.imag.hex()]}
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
                return {"size": sizes.show(value, self._name)}
            case Local():
                return {"local": self._name(value)}
            case Body():
                return {"body": self._body(value)}
            case _ if self._keeps_objects:
                return {"object": self._entry("object", value)}
            case Structure():
                return {"nest": nests.encode(value, self._key)}
            case _ if kind in RECORDS.by_class:
                known = RECORDS.by_class[kind]
                return {"record": [known.name, self._parameters(known, value)]}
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
            **({} if body.index is None else {"index": self._name(body.index)}),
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
        file = os.path.basename(origin.code.co_filename)
        # Two calls on one line are two places.
        key = file, origin.span[0] or 0, id(origin.code), origin.offset
        place = self._places.setdefault(key, len(self._places))
        entry = place, origin.entry, origin.op, origin.forward and self._origin(origin.forward)
        return self._origins.setdefault(entry, len(self._origins))


def _is_free(name: str) -> bool:
    return name.isprintable() and not name.startswith(OWN) and name not in ("", "__metadata__")


def _plain(value: Any) -> Any:
    """A NumPy scalar that a user gave to an op's function may have reached the op."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
