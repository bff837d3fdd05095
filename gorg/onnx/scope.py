"""Going through an ONNX graph, and calling a converter for each of its nodes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

import gorg
from gorg import Node
from gorg.graph.symbolic import as_size
from gorg.graph.walk import Older
from gorg.onnx import conditions, functions, protos, values
from gorg.onnx.conditions import Conditions
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.sizes import on_sizes
from gorg.onnx.values import Known, Sizes, Value
from gorg.types.constraints import Comparison
from gorg.types.mismatch import Mismatch
from gorg.types.solver import solving

Converter: TypeAlias = Callable[..., Any]
"""`gorg.onnx.converters` says how one is called."""


@attrs.frozen
class InputValues:
    """The values of inputs, where the caller has them, and which of those have decided a shape."""

    arrays: Mapping[Node, np.ndarray] = attrs.Factory(dict)
    used: set[Node] = attrs.Factory(set)


@attrs.frozen
class Scope:
    """A place in a graph or in a function's body: what its names mean, and the node in hand."""

    converter_for: Callable[[NodeProto], Converter | None]
    names: ChainMap[str, Value]
    opsets: dict[str, int]
    functions: Mapping[tuple[str, str, str], FunctionProto]
    input_values: InputValues
    attributes: Mapping[str, AttributeProto] = attrs.Factory(dict)
    """Those of the call, if this is the body of a function."""
    needs: ChainMap[str, Conditions] = attrs.Factory(ChainMap)
    """By name, the conditions of each value, with those of the values that it is made from."""
    title: str = ""
    """Of the ONNX node that is being converted."""
    gathered: Conditions = attrs.Factory(dict)
    """The conditions of that node so far."""
    version: int = 0
    """The opset of its domain."""
    outputs: int = 0
    """How many it has."""

    def require(self, size: Any, least: Any, problem: str) -> None:
        """Raise `problem` if `size >= least` is false, or have each call check it."""
        difference = size - least
        if values.is_fixed(difference) and difference >= 0:
            return
        comparison = Comparison(as_size(size), ">=", as_size(least))
        try:
            with solving(keep=False) as solver:
                solver.require(comparison)
        except Mismatch:
            raise ValueError(problem) from None
        self.gathered.setdefault(comparison, f"{self.title} ({problem})")

    def require_equal(self, left: Any, right: Any, problem: str) -> None:
        """As two bounds, since inference takes `n = 3` for a mistake where `n` is declared."""
        self.require(left, right, problem)
        self.require(right, left, problem)

    def require_shape(self, name: str, x: Value, shape: Sequence[Any]) -> None:
        """For an operand that ONNX does not broadcast, and gorg's ops would."""
        problem = f"the shape of {name} is {x.shape}, and must be {tuple(shape)}"
        if len(x.shape) != len(shape):
            raise ValueError(problem)
        for found, wanted in zip(x.shape, shape, strict=True):
            self.require_equal(found, wanted, problem)

    def known(self, value: Value, name: str) -> Known:
        if not isinstance(value, Node):
            return values.entries_of(value).tolist()
        array = values.computed(value, self.input_values.arrays)
        if array is None:
            raise UnsupportedError(
                f"its operand {name!r} decides a shape, and is neither a constant nor a size"
            )
        self.input_values.used.update(values.sources(value))
        return array.tolist()

    def subgraph(self, graph: onnx.GraphProto, operands: Sequence[Value]) -> list[Value]:
        names: dict[str, Value] = {x.name: protos.array_of(x) for x in graph.initializer}
        names |= zip((x.name for x in graph.input), operands, strict=True)
        inner = attrs.evolve(self, names=self.names.new_child(names), needs=self.needs.new_child())
        return inner.run(graph.node, [x.name for x in graph.output])

    def run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value]:
        for node in nodes:
            title = f"{node.op_type} {node.name or next(iter(node.output), '')!r}"
            wanted = _trimmed(node.output)
            gathered = self._needs_of(node.input)
            older = Older.than_now()
            at_node = attrs.evolve(
                self,
                title=f"ONNX {title}",
                gathered=gathered,
                version=self.opsets.get(protos.domain_of(node), 1),
                outputs=len(wanted),
            )
            try:
                results = at_node._apply(node)
                if len(results) < len(wanted):
                    raise UnsupportedError(f"gorg gives only {len(results)} of its outputs")
            except gorg.GorgError as error:
                error.add_line(f"in ONNX's {title}")
                raise
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                # Converters leave it to Python and NumPy to find what does not fit.
                raise gorg.FormatError(f"ONNX's {title} is malformed: {error}") from error
            self.names.update(zip(wanted, results, strict=False))
            for comparison in conditions.checked_by(results, older):
                gathered.setdefault(comparison, at_node.title)
            self.needs.update(dict.fromkeys(filter(None, wanted), gathered))
        self.gathered.update(self._needs_of(outputs))
        return [self.names[name] for name in outputs]

    def _needs_of(self, names: Sequence[str]) -> Conditions:
        return {x: title for name in names for x, title in self.needs.get(name, {}).items()}

    def _apply(self, node: NodeProto) -> list[Value]:
        # In a function's body, an operand that the call left out is still named.
        operands = _trimmed([self.names.get(name) if name else None for name in node.input])
        given = self._attributes(node)
        own = self.functions.get(functions.key_of(node))
        if own is not None:
            return self._expand(own, operands, given)
        found = self.converter_for(node)
        if found is None:
            schema = functions.schema_of(node, self.opsets)
            if schema is None or not functions.has_body(schema):
                raise UnsupportedError("gorg lacks this op")
            use = NodeProto(input=node.input, output=node.output, attribute=given.values())
            body = functions.standard_body(schema, self.version, use, operands)
            return self._expand(body, operands, given)

        results = self._convert(node, found, operands, given)
        functions.require_one_dtype_each(node, self.opsets, operands, results)
        return results

    def _convert(
        self,
        node: NodeProto,
        converter: Converter,
        operands: Sequence[Any],
        given: Mapping[str, AttributeProto],
    ) -> list[Value]:
        attributes = {name: protos.value_of(each) for name, each in given.items()}
        convert = functools.partial(self._call, converter, attributes)
        if any(isinstance(operand, Node) for operand in operands):
            return convert(operands)
        if any(isinstance(operand, Sizes) for operand in operands):
            return on_sizes(node.op_type, operands, attributes, convert) or convert(operands)
        return list(map(values.folded, convert(operands)))

    def _call(
        self, converter: Converter, attributes: Mapping[str, Any], operands: Sequence[Any]
    ) -> list[Value]:
        parameters = _parameters(converter)
        unknown = attributes.keys() - parameters.keys()
        if unknown:
            raise UnsupportedError(f"gorg lacks the attribute {', '.join(sorted(unknown))}")
        arguments = []
        for operand, parameter in zip(operands, operands_of(converter), strict=False):
            if operand is None or str(parameter.annotation).startswith("Value"):
                arguments.append(operand)
            elif parameter.annotation == "Known":
                arguments.append(self.known(operand, parameter.name))
            else:
                arguments.append(values.as_node(operand))
        if len(arguments) < len(operands):
            raise TypeError(f"it has more than {len(arguments)} operands")
        extra = {"scope": self} if "scope" in parameters else {}
        result = converter(*arguments, **attributes, **extra)
        return list(result) if isinstance(result, tuple | list) else [result]

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        found = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                found[attribute.name] = attribute
            elif attribute.ref_attr_name in self.attributes:
                renamed = AttributeProto()
                renamed.CopyFrom(self.attributes[attribute.ref_attr_name])
                renamed.name = attribute.name
                found[attribute.name] = renamed
        return found

    def _expand(
        self, body: FunctionProto, operands: Sequence[Any], attributes: Mapping[str, AttributeProto]
    ) -> list[Value]:
        # An output that the call leaves out may be one that this body does not compute.
        names: dict[str, Any] = dict.fromkeys(body.output)
        inner = attrs.evolve(
            self,
            names=ChainMap(names | dict(zip(body.input, operands, strict=False))),
            needs=ChainMap(),
            opsets=self.opsets | protos.opsets_of(body),
            attributes={each.name: each for each in body.attribute_proto} | dict(attributes),
        )
        return inner.run(body.node, body.output[: self.outputs])


def _trimmed(items: Sequence[Any]) -> list[Any]:
    """Without the optional operands or outputs that are left out at the end."""
    found = list(items)
    while found and (found[-1] is None or (isinstance(found[-1], str) and not found[-1])):
        found.pop()
    return found


@functools.cache
def _parameters(converter: Converter) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(converter).parameters


def operands_of(converter: Converter) -> Iterator[inspect.Parameter]:
    """The parameter that takes each operand. There is no end to them if it has `*operands`."""
    for parameter in _parameters(converter).values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield from itertools.repeat(parameter)
        elif parameter.kind < parameter.VAR_POSITIONAL:
            yield parameter


def choice(name: str, value: Any, options: Mapping[Any, Any]) -> Any:
    if value not in options:
        raise UnsupportedError(f"gorg lacks {name}={value!r}")
    return options[value]
