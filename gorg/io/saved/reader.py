"""From JSON back to a frozen graph, by applying each op again.

Nothing here takes the JSON on trust. Whatever is wrong with it raises some exception, and `load`
reports any of them as a `FormatError`.
"""

from __future__ import annotations

import functools
import os
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from gorg.compiler.freeze import Closed, freeze
from gorg.diagnostics import messages
from gorg.graph import scope
from gorg.graph.bodies import Body
from gorg.graph.node import Application, Constant, Input, Node, Parameter, Variable, type_of
from gorg.graph.op import Op
from gorg.graph.signature import Condition
from gorg.graph.walk import Older, attribute_to
from gorg.io.saved import custom, nests
from gorg.ops.base import BuiltIn
from gorg.ops.catalogue import OPS, RECORDS
from gorg.ops.effects.state import checked_updates
from gorg.ops.positions import Ranges
from gorg.support.origins import Origin
from gorg.tree import Structure
from gorg.types import dtypes, sizes, solver
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import Local
from gorg.types.mismatch import Mismatch
from gorg.types.sizes import Poly, Size, Symbol
from gorg.types.syntax import parse_saved
from gorg.types.terms import NestType, Shape, TensorType, Type

_T = TypeVar("_T")

# An origin is a place in a code object. Copies of this one carry a file and a line, and never run.
_EMPTY_CODE = (lambda: None).__code__


def _typed(value: Any, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise ValueError(f"expected a {kind.__name__}, found {value!r:.60}")
    return value


def _at(items: Sequence[_T], number: Any) -> _T:
    if not 0 <= _typed(number, int) < len(items):
        raise ValueError(f"it refers to number {number} of {len(items)}")
    found: _T = items[number]
    return found


def _all_at(items: Sequence[_T], numbers: Any) -> list[_T]:
    return [_at(items, number) for number in _typed(numbers, list)]


class Reader:
    """With `is_trusted`, as a pickle has to be, positions are left as they are."""

    def __init__(
        self, table: Mapping[str, Any], ops: Sequence[Any] = (), *, is_trusted: bool = False
    ) -> None:
        self._table = table
        self._ops = ops
        self._is_trusted = is_trusted
        self._origins: list[Origin] = []
        self._ranges = Ranges()
        self._locals: ChainMap[str, Local] = ChainMap()
        """Those that have been bound so far, with a scope for each body."""
        self._parsed: dict[str, Any] = {}

    def read(self, document: Mapping[str, Any]) -> Closed:
        self._require_ops(document["nodes"])
        self._read_origins(document["places"], document["origins"])
        conditions = [self._condition(*entry) for entry in document["conditions"]]
        with solver.assuming(condition.comparison for condition in conditions):
            nodes = self._nodes([], document["nodes"])
            pairs: list[Any] = [_all_at(nodes, numbers) for numbers in document["updates"]]
            updates = checked_updates(dict(pairs))
            inputs, outputs, effects = (
                _all_at(nodes, document[part]) for part in ("inputs", "outputs", "effects")
            )
            pairs = [_all_at(nodes, numbers) for numbers in document.get("overwrites", ())]
            # It was simplified before it was saved, and a second round could change its results.
            frozen = freeze(
                inputs, outputs, updates, effects, is_simplified=True, overwrites=dict(pairs)
            )
        structure = _typed(self._value(document["result"]), Structure)
        if len(structure.names("")) != len(outputs):
            raise ValueError(f"the result {structure} does not have {len(outputs)} leaves")
        derived = {condition.comparison for condition in frozen.typing.conditions}
        further = tuple(x for x in conditions if x.comparison not in derived)
        return Closed(frozen, structure, further, _typed(document["watch"], bool))

    def _ground(self, text: Any) -> Any:
        """A type or a size, with no variable in it."""
        if _typed(text, str) in self._parsed:
            return self._parsed[text]
        found = parse_saved(text, self._local)
        leaves = found.occurrences() if isinstance(found, Type) else sizes.leaves(found)
        if not all(isinstance(leaf, Symbol | Local) for leaf in leaves):
            raise ValueError(f"{text!r} is not ground")
        if "?" not in text:
            self._parsed[text] = found
        return found

    def _local(self, name: str) -> Size:
        if name not in self._locals:
            raise ValueError(f"nothing binds the size {name}")
        return self._locals[name].size

    def _type(self, text: Any) -> TensorType:
        return _typed(self._ground(text), TensorType)

    def _size(self, text: Any) -> Size:
        found: Size = self._ground(text)
        if not isinstance(found, int | Poly):
            raise ValueError(f"{text!r} is not a size")
        return found

    def _require_ops(self, entries: list[Any]) -> None:
        """One error names them all."""
        needed: set[str] = set()
        pending: list[Any] = [entries]
        while pending:
            part = pending.pop()
            if isinstance(part, dict) and "custom" in part and "of" in part:
                needed.add(_typed(part["custom"], str))
            elif isinstance(part, dict | list):
                pending += part.values() if isinstance(part, dict) else part
        missing = ", ".join(sorted(needed - {*map(custom.name_of, self._ops)}))
        if missing:
            raise custom.MissingOpError(f"it uses ops that are not built in; pass ops=[{missing}]")

    def _read_origins(self, places: Any, origins: Any) -> None:
        # The folder does not exist, so an error never quotes some other file of that name.
        codes = [
            _EMPTY_CODE.replace(
                co_filename=os.path.join("<saved>", os.path.basename(file).replace("\0", "")),
                co_firstlineno=line,
            )
            for file, line in places
        ]
        for place, entry, op, forward in origins:
            earlier = None if forward is None else _at(self._origins, forward)
            names = _typed(entry, str), _typed(op, str)
            self._origins.append(Origin(_at(codes, place), 0, *names, earlier))

    def _condition(self, left: Any, operator: Any, right: Any, at: Any) -> Condition:
        if operator not in ("=", ">="):
            raise ValueError(f"a condition cannot be {operator!r}")
        origin = None if at is None else _at(self._origins, at)
        return Condition(Comparison(self._size(left), operator, self._size(right)), origin)

    def _nodes(self, parameters: list[Node], entries: Any, *, is_body: bool = False) -> list[Node]:
        """An entry can refer only to earlier ones, so the graph has no cycle."""
        nodes = list(parameters)
        for entry in _typed(entries, list):
            origin = _at(self._origins, entry["at"])
            if "of" in entry:
                made = self._apply(entry, _all_at(nodes, entry["of"]), origin)
            else:
                made = [self._leaf(entry, origin, *map(self._type, _typed(entry["types"], list)))]
                if is_body and not isinstance(made[0], Constant):
                    raise ValueError(f"a body must take {made[0]} as a parameter")
            for node in made:
                self._ranges.note(node)
            nodes += made
        return nodes

    def _leaf(self, entry: Any, origin: Origin, tensor: TensorType) -> Node:
        match entry:
            case {"input": str(name)}:
                return Input(tensor, origin, name=name)
            case {"size": text}:
                size = self._size(text)
                return Constant(tensor, origin, np.array(size) if isinstance(size, int) else size)
            case {"constant": str(key)}:
                array = self._array(key)
                # A scalar may stand for a constant of any shape.
                expected = tensor if array.ndim else TensorType(tensor.dtype, Shape())
                if type_of(array) != expected:
                    raise ValueError(f"{key!r} is {type_of(array)}, and should be {tensor}")
                return Constant(tensor, origin, array)
            case {"variable": str(key), "name": str() | None as name, "trainable": bool(trainable)}:
                variable = self._table.get(key)
                if not isinstance(variable, Variable):
                    variable = Variable(self._array(key), name, trainable)
                    variable._origin = origin
                if variable.type != tensor:
                    raise ValueError(f"{key!r} is {variable.type}, and should be {tensor}")
                return variable
        raise ValueError(f"{entry!r:.100} is not a node")

    def _array(self, key: str) -> np.ndarray:
        if key not in self._table:
            raise ValueError(f"it has no entry {key!r}")
        array = np.asarray(self._table[key])
        if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
            raise ValueError(f"{key!r} holds a bool that is neither 0 nor 1")
        # Types compare dtypes by identity, which pickling an array does not keep.
        return array.view(dtypes.as_dtype(array.dtype))

    def _apply(self, entry: Any, inputs: list[Node], origin: Origin) -> list[Node]:
        op = self._op(entry, inputs, origin)
        types = [self._type(text) for text in _typed(entry["types"], list)]
        if len(inputs) != op.arity:
            raise ValueError(f"{op} at {origin} takes {op.arity} operands, not {len(inputs)}")
        older = Older.than_now()
        operands = inputs if self._is_trusted else self._ranges.confined(op, inputs)
        result = op(*operands)
        outputs = result if isinstance(result, tuple) else (result,)
        # They were built from the line that called `load`, and errors should be about the first.
        attribute_to(origin, outputs, older)
        application = outputs[0]._application
        assert application is not None
        application.obligations.origin = origin
        _check(application, types)
        return list(outputs)

    def _op(self, entry: Any, inputs: list[Node], origin: Origin) -> Op:
        if "object" in entry and self._is_trusted:
            op: Op = self._table[entry["object"]]
            return op
        given = _typed(entry["with"], dict)
        parameters = None
        if "takes" in entry:
            parameters = [Parameter(self._type(x), origin) for x in _typed(entry["takes"], list)]
            # A loop's carries come first. They change at each turn, so their ranges are unknown.
            carried = _typed(given.get("carried", 0), int)
            for pair in list(zip(parameters, inputs[1:], strict=True))[max(carried, 0) :]:
                self._ranges.share(*pair)
        values = {name: self._value(value, parameters) for name, value in given.items()}
        if "custom" in entry:
            return custom.find(entry["custom"], values, self._ops)
        return _built_in(_typed(entry["op"], str), values, len(inputs))

    def _value(self, value: Any, parameters: Sequence[Node] | None = None) -> Any:
        """All the bodies of one op have the same `parameters`."""
        decode: Callable[[Any], Any] = functools.partial(self._value, parameters=parameters)
        match value:
            case None | bool() | int() | str():
                return value
            case list():
                return tuple(map(decode, value))
            case {"float": str(text)}:
                return float.fromhex(text)
            case {"complex": [str(real), str(imag)]}:
                return complex(float.fromhex(real), float.fromhex(imag))
            case {"list": list(items)}:
                return list(map(decode, items))
            case {"dict": list(pairs)}:
                return dict(map(decode, pairs))
            case {"array": str(key)}:
                return self._array(key).copy()
            case {"scalar": str(key)}:
                return self._array(key).reshape(())[()]
            case {"dtype": str(name)} if name in dtypes.BY_NAME:
                return dtypes.BY_NAME[name]
            case {"size": text}:
                return self._size(text)
            case {"local": str(name)}:
                return self._locals.setdefault(name, Local())
            case {"nest": nest}:
                return nests.decode(nest, decode)
            case {"record": [str(name), dict(fields)]} if name in RECORDS.by_name:
                given = {key: decode(part) for key, part in fields.items()}
                return RECORDS.by_name[name].build(given)
            case {"body": body} if parameters is not None:
                return self._body(body, parameters)
            case {"object": str(key)} if self._is_trusted:
                return self._table[key]
            case {"omitted": str()}:
                return custom.OMITTED
        raise ValueError(f"{value!r:.100} is not a value")

    def _body(self, body: Any, parameters: Sequence[Node]) -> Body:
        """Its index has no bounds, since the file need not have kept to them."""
        index = Local() if "index" in body else None
        outer = dict.fromkeys(self._locals.values())
        own = {} if index is None else {_typed(body["index"], str): index}
        self._locals = self._locals.new_child(own)
        with scope.binding(outer), solver.perhaps_unreached():
            nodes = self._nodes(list(parameters), body["nodes"], is_body=True)
        self._locals = self._locals.parents
        results, effects = (_all_at(nodes, body[part]) for part in ("outputs", "effects"))
        is_repeat = _typed(body["is_repeat"], bool)
        return Body(parameters, results, effects, is_repeat=is_repeat, index=index)


def _built_in(name: str, parameters: Mapping[str, Any], operands: int) -> Op:
    if name not in OPS.by_name:
        raise ValueError(f"this release has no op {name!r}; if a later one wrote it, upgrade gorg")
    op: BuiltIn = OPS.by_name[name].build(parameters)
    if not op.is_valid(operands):
        raise ValueError(f"{op!r} is not a valid op of {operands} operands")
    return op


def _check(application: Application, types: Sequence[TensorType]) -> None:
    """Its results have the saved types, and its op has all that it relies on."""
    op = application.op
    outputs = application.outputs
    try:
        with solver.solving(application.obligations) as solving:
            solving.unify(NestType(tuple(node.type for node in outputs)), NestType(tuple(types)))
            if isinstance(op, BuiltIn):
                op.check_application(application, solving)
    except Mismatch as mismatch:
        problem = messages.describe(mismatch)
        raise ValueError(f"{op} at {outputs[0]._origin} is ill typed: {problem}") from None
