"""What can be told about a model without types: whether gorg has its ops, and which are weights."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

import gorg
from gorg.onnx import functions, protos
from gorg.onnx.converters import converter_for
from gorg.onnx.scope import operands_of

_Functions = Mapping[tuple[str, str, str], FunctionProto]

_FIRST_OPSET = 11
# ONNX writes these in terms of ops that gorg lacks.
_NOT_EXPANDED = ("Bernoulli", "SequenceMap")
# Operands, by op, that are floats and yet are not learned.
_STATISTICS = {
    "BatchNormalization": slice(3, 5),
    "DequantizeLinear": slice(1, 2),
    "QuantizeLinear": slice(1, 2),
}


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _all_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """In an order in which they could run."""
    for node in nodes:
        for graph in _subgraphs(node):
            yield from _all_nodes(graph.node)
        yield node


def _check_names(nodes: Sequence[NodeProto], outputs: Sequence[str], given: set[str]) -> None:
    defined = {"", *given}
    for node in [*nodes, NodeProto(input=outputs)]:
        missing = [name for name in node.input if name not in defined]
        if missing:
            raise gorg.FormatError(f"the model uses {missing[0]!r} before anything defines it")
        for graph in _subgraphs(node):
            _check_graph(graph, defined)
        defined.update(node.output)


def _check_graph(graph: GraphProto, outer: set[str]) -> None:
    own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
    _check_names(graph.node, [x.name for x in graph.output], outer | own)


def _lacking_types(graph: GraphProto) -> Iterator[str]:
    codes = [tensor.data_type for tensor in graph.initializer]
    for value in [*graph.input, *graph.output]:
        kind = value.type.WhichOneof("value")
        if kind not in ("tensor_type", None):
            yield f"values of {kind.replace('_', ' ')}"
        if value.type.tensor_type.elem_type:
            codes.append(value.type.tensor_type.elem_type)
    yield from (protos.dtype_name(code) for code in codes if code not in protos.DTYPES)
    if graph.sparse_initializer:
        yield "sparse initializers"


def _lacking_types_of(node: NodeProto) -> Iterator[str]:
    codes = [each.t.data_type for each in node.attribute if each.type == AttributeProto.TENSOR]
    if node.op_type == "Cast" and converter_for(node):
        codes += [each.i for each in node.attribute if each.name == "to"]
    yield from (protos.dtype_name(code) for code in codes if code and code not in protos.DTYPES)
    for graph in _subgraphs(node):
        yield from _lacking_types(graph)


def _lacking_op(node: NodeProto, opsets: dict[str, int]) -> str | None:
    domain = protos.domain_of(node)
    schema = functions.schema_of(node, opsets)
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    if schema is None or not (converter_for(node) or functions.has_body(schema)):
        return name
    if name in _NOT_EXPANDED:
        return name
    version = opsets.get(domain, 1)
    if not domain and version < _FIRST_OPSET:
        # A model for an old opset will do, if its ops had not changed by the first that gorg reads.
        later = functions.schema_of(node, {"": _FIRST_OPSET})
        if later is None or later.since_version != schema.since_version:
            return f"{name} of opset {version}"
    return None


def check(model: onnx.ModelProto) -> None:
    """Raise one error that lists all that gorg lacks for this model."""
    opsets = protos.opsets_of(model)
    own = functions.own_functions(model)
    last = onnx.defs.onnx_opset_version()
    if opsets.get("", 0) > last:
        raise gorg.FormatError(f"the model has opset {opsets['']}, and onnx knows up to {last}")
    lacking = dict.fromkeys(_lacking_types(model.graph))
    ops = Counter[str]()
    parts = [(model.graph.node, opsets)]
    parts += [(f.node, opsets | protos.opsets_of(f)) for f in own.values()]
    for nodes, versions in parts:
        for node in _all_nodes(nodes):
            name = None if functions.key_of(node) in own else _lacking_op(node, versions)
            if name:
                ops[name] += 1
            lacking |= dict.fromkeys(_lacking_types_of(node))
    lines = [f"{name}, in {n} node{'s' * (n > 1)}" for name, n in sorted(ops.items())]
    if lines or lacking:
        heading = "gorg lacks what this ONNX model uses:"
        raise protos.UnsupportedError("\n  ".join([heading, *lines, *lacking]))

    _check_graph(model.graph, set())
    for function in own.values():
        _check_names(function.node, function.output, set(function.input))
    calls = {key: map(functions.key_of, _all_nodes(f.node)) for key, f in own.items()}
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        raise gorg.FormatError(f"the model's function {error.args[1][0][1]} calls itself") from None


def _passed(node: NodeProto, function: FunctionProto, names: set[str]) -> set[str]:
    """The operands of a call that have these names in the function's body."""
    return {x for x, name in zip(node.input, function.input, strict=False) if name in names}


def deciding_shapes(
    nodes: Sequence[NodeProto], own: _Functions, needed: Iterable[str] = ()
) -> set[str]:
    """The values from whose contents a shape is computed, given that it is from those `needed`."""
    found = set(needed)
    for node in reversed(nodes):
        for graph in _subgraphs(node):
            # Its own names may stand for other values in another subgraph, or later in this graph.
            local = {x.name for x in [*graph.input, *graph.initializer]}
            local.update(*(inner.output for inner in graph.node))
            found |= deciding_shapes(graph.node, own) - local
        found.discard("")  # Every operand and output that is left out has this name.
        function = own.get(functions.key_of(node))
        if function is not None:
            results = zip(node.output, function.output, strict=False)
            inner = [name for x, name in results if x in found]
            found |= _passed(node, function, deciding_shapes(function.node, own, inner))
        elif found.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            found.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        elif converter := converter_for(node):
            operands = zip(node.input, operands_of(converter), strict=False)
            found.update(x for x, parameter in operands if parameter.annotation == "Known")
    return found


def statistics(nodes: Sequence[NodeProto], own: _Functions) -> set[str]:
    found: set[str] = set()
    for node in _all_nodes(nodes):
        function = own.get(functions.key_of(node))
        if function is not None:
            found |= _passed(node, function, statistics(function.node, own))
        elif node.op_type in _STATISTICS:
            found.update(node.input[_STATISTICS[node.op_type]])
    return found
