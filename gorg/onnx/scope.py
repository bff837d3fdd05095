"""Going through an ONNX graph, and making gorg's nodes from it."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

import gorg
from gorg import Node
from gorg.graph.symbolic import as_size
from gorg.graph.walk import Older
from gorg.onnx import conditions, converter, functions, protos, values
from gorg.onnx.conditions import Conditions
from gorg.onnx.converters import converter_for
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.sizes import on_sizes
from gorg.onnx.values import Known, Sizes, Value
from gorg.types.constraints import Comparison


@attrs.frozen
class AtHand:
    """The values of inputs, where the caller has them, and which of those have decided a shape."""

    arrays: Mapping[Node, np.ndarray] = attrs.Factory(dict)
    used: set[Node] = attrs.Factory(set)


@attrs.frozen
class Scope:
    names: ChainMap[str, Value]
    opsets: dict[str, int]
    functions: Mapping[tuple[str, str, str], FunctionProto]
    at_hand: AtHand
    attributes: Mapping[str, AttributeProto] = attrs.Factory(dict)
    """Those of the call, if this is the body of a function."""
    needs: ChainMap[str, Conditions] = attrs.Factory(ChainMap)
    """By name, the conditions of each value, with those of the values that it is made from."""
    title: str = ""
    """Of the ONNX node that is being converted."""
    gathered: Conditions = attrs.Factory(dict)
    """The conditions of that node so far."""

    def require(self, size: Any, least: Any, problem: str) -> None:
        """Raise `problem` if `size >= least` is false, or have each call check it."""
        difference = size - least
        if values.is_fixed(difference) and difference >= 0:
            return
        comparison = Comparison(as_size(size), ">=", as_size(least))
        if not conditions.can_hold(comparison):
            raise ValueError(problem)
        self.gathered.setdefault(comparison, f"{self.title} ({problem})")

    def known(self, value: Value, name: str) -> Known:
        if not isinstance(value, Node):
            return values.entries_of(value).tolist()
        if (array := values.computed(value, self.at_hand.arrays)) is None:
            raise UnsupportedError(
                f"its operand {name!r} decides a shape, and is neither a constant nor a size"
            )
        self.at_hand.used.update(values.sources(value))
        return array.tolist()

    def subgraph(self, graph: onnx.GraphProto, operands: Sequence[Value]) -> list[Value]:
        names: dict[str, Value] = {x.name: protos.array_of(x) for x in graph.initializer}
        names |= zip((x.name for x in graph.input), operands, strict=True)
        inner = attrs.evolve(self, names=self.names.new_child(names), needs=self.needs.new_child())
        return inner.run(graph.node, [x.name for x in graph.output])

    def run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value]:
        for node in nodes:
            title = f"{node.op_type} {node.name or next(iter(node.output), '')!r}"
            gathered, older = self._needs_of(node.input), Older.than_now()
            at_node = attrs.evolve(self, title=f"ONNX {title}", gathered=gathered)
            with _blamed(title):
                wanted = _trimmed(node.output)
                results = at_node._apply(node, len(wanted))
                if len(results) < len(wanted):
                    raise UnsupportedError(f"gorg gives only {len(results)} of its outputs")
            self.names.update(zip(wanted, results, strict=False))
            for comparison in conditions.checked_by(results, older):
                gathered.setdefault(comparison, at_node.title)
            self.needs.update(dict.fromkeys(filter(None, wanted), gathered))
        self.gathered.update(self._needs_of(outputs))
        return [self.names[name] for name in outputs]

    def _needs_of(self, names: Sequence[str]) -> Conditions:
        return {x: needer for name in names for x, needer in self.needs.get(name, {}).items()}

    def _apply(self, node: NodeProto, outputs: int) -> list[Value]:
        # In a function's body, an operand that the call left out is still named.
        operands = _trimmed([self.names.get(name) if name else None for name in node.input])
        given = self._attributes(node)
        if own := self.functions.get(functions.key_of(node)):
            return self._expand(own, operands, given, outputs)
        version = self.opsets.get(protos.domain_of(node), 1)
        if (found := converter_for(node)) is None:
            schema = functions.schema_of(node, self.opsets)
            if schema is None or not functions.has_body(schema):
                raise UnsupportedError("gorg lacks this op")
            use = NodeProto(input=node.input, output=node.output, attribute=given.values())
            body = functions.standard_body(schema, version, use, operands)
            return self._expand(body, operands, given, outputs)

        attributes = {name: protos.value_of(each) for name, each in given.items()}
        site = converter.Site(version, outputs, self)
        convert = functools.partial(converter.call, found, site, attributes)
        if any(isinstance(operand, Node) for operand in operands):
            return convert(operands)
        if any(isinstance(operand, Sizes) for operand in operands):
            return on_sizes(node.op_type, operands, attributes, convert) or convert(operands)
        return list(map(values.folded, convert(operands)))

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        found = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                found[attribute.name] = attribute
            elif attribute.ref_attr_name in self.attributes:
                found[attribute.name] = renamed = AttributeProto()
                renamed.CopyFrom(self.attributes[attribute.ref_attr_name])
                renamed.name = attribute.name
        return found

    def _expand(
        self,
        body: FunctionProto,
        operands: Sequence[Any],
        attributes: Mapping[str, AttributeProto],
        outputs: int,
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
        return inner.run(body.node, body.output[:outputs])


def _trimmed(items: Sequence[Any]) -> list[Any]:
    """Without the optional operands or outputs that are left out at the end."""
    found = list(items)
    while found and (found[-1] is None or (isinstance(found[-1], str) and not found[-1])):
        found.pop()
    return found


@contextlib.contextmanager
def _blamed(title: str) -> Iterator[None]:
    place = f"ONNX's {title}"
    try:
        yield
    except gorg.GorgError as error:
        error.args = (f"{error}\n  in {place}",)
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise gorg.FormatError(f"{place} is malformed: {error}") from error


def trace(model: onnx.ModelProto, names: dict[str, Value], at_hand: AtHand) -> list[Node]:
    """The model's outputs, from its inputs and initializers by name."""
    scope = Scope(ChainMap(names), protos.opsets_of(model), functions.own_functions(model), at_hand)
    wanted, older = [x.name for x in model.graph.output], Older.than_now()
    # The broadcasts are the exporter's, and nothing that a user could put right.
    with warnings.catch_warnings(action="ignore", category=gorg.BroadcastWarning):
        outputs = scope.run(model.graph.node, wanted)
    return [
        conditions.imposed(values.as_node(output), scope.needs.get(name, {}), older)
        for name, output in zip(wanted, outputs, strict=True)
    ]
