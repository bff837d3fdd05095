"""`load`, and the module that it gives."""

from __future__ import annotations

import re
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

import gorg
from gorg import Node
from gorg.graph.node import Variable, adaptable
from gorg.graph.reverse import require_type
from gorg.graph.walk import Older
from gorg.nn.context import substitutes
from gorg.onnx import conditions, functions, protos, survey, values
from gorg.onnx.converters import converter_for
from gorg.onnx.scope import InputValues, Scope
from gorg.types import dtypes

_HIDDEN = ("_weights.", "_outputs.")
_RESERVED = ("broadcast", "forall", "max", "min", "where")


class Model(gorg.nn.Module):
    """An ONNX graph. Each call imports it again, for the types of that call's arguments."""

    # Made on first use, since a model may work only for narrower types than it declares.
    _inputs: list[Node] | None = None
    _outputs: list[Node] | None = None

    def __init__(self, model: onnx.ModelProto) -> None:
        survey.check(model)
        graph = model.graph
        own = functions.own_functions(model)
        fixed = survey.deciding_shapes(graph.node, own)
        statistics = survey.statistics(graph.node, own)
        self._weights: dict[str, Variable] = {}
        self._constants: dict[str, np.ndarray] = {}
        for tensor in graph.initializer:
            name = tensor.name
            array = protos.array_of(tensor)
            # A scalar is a setting, such as an epsilon, far more often than a weight.
            if array.dtype in dtypes.FLOAT and array.ndim and array.size and name not in fixed:
                kind = gorg.nn.Buffer if name in statistics else gorg.nn.Parameter
                self._weights[name] = kind(array)
                self._adopt(name, self._weights[name])
            else:
                self._constants[name] = array
        held = self._weights.keys() | self._constants.keys()
        inputs = [value for value in graph.input if value.name not in held]
        # A copy, less the weights.
        self._proto = onnx.helper.make_model(
            onnx.helper.make_graph(graph.node, graph.name, inputs, graph.output),
            opset_imports=model.opset_import,
            functions=model.functions,
        )

    if not TYPE_CHECKING:
        # `_trace` finds substitutes itself. So a message calls the use of `outputs` by that name.
        __getattribute__ = object.__getattribute__

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Weights have ONNX's names, which as attributes could hide a method."""
        yield from self._weights.items()
        yield from (pair for pair in super()._members() if not pair[0].startswith(_HIDDEN))

    @property
    def input_names(self) -> list[str]:
        return [value.name for value in self._proto.graph.input]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self._proto.graph.output]

    @property
    def inputs(self) -> list[Node]:
        """Placeholders with the names and the types that the model declares."""
        if self._inputs is None:
            labels = _size_names(self._proto.graph)
            self._inputs = [_placeholder(value, labels) for value in self._proto.graph.input]
        return list(self._inputs)

    @property
    def outputs(self) -> list[Node]:
        """The model's outputs, from `inputs`."""
        if self._outputs is None:
            self._outputs = self._trace(self.inputs, InputValues())
        return list(self._outputs)

    def forward(self, /, *args: Any, **keywords: Any) -> Any:
        outputs = self._trace(self._ordered(args, keywords), InputValues())
        return tuple(outputs) if outputs[1:] else outputs[0]

    def _ordered(self, args: Any, keywords: Mapping[str, Any]) -> list[Any]:
        names = self.input_names
        if len(args) > len(names) or keywords.keys() != set(names[len(args) :]):
            given = ", ".join([f"{len(args)} by position", *keywords])
            raise gorg.TypeCheckError(f"the model takes ({', '.join(names)}), but got {given}")
        return [*args, *(keywords[name] for name in names[len(args) :])]

    def _trace(self, arguments: list[Any], input_values: InputValues) -> list[Node]:
        weights = {name: substitutes().get(x, x) for name, x in self._weights.items()}
        names = ChainMap[str, values.Value]({**self._constants, **weights})
        for declared, argument in zip(self._proto.graph.input, arguments, strict=True):
            node = adaptable(argument)
            names[declared.name] = node
            wanted = _placeholder(declared, {}).type
            name = declared.name.replace("{", "{{").replace("}", "}}")
            require_type(node, wanted, f"{name} is {{}}, and the model takes {wanted}")
        own = functions.own_functions(self._proto)
        scope = Scope(converter_for, names, protos.opsets_of(self._proto), own, input_values)
        older = Older.than_now()
        # The broadcasts are the exporter's, and nothing that a user could put right.
        with warnings.catch_warnings(action="ignore", category=gorg.BroadcastWarning):
            outputs = scope.run(self._proto.graph.node, self.output_names)
        return [
            conditions.imposed(values.as_node(output), scope.needs.get(name, {}), older)
            for name, output in zip(self.output_names, outputs, strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Nodes do not pickle, and are made again."""
        return vars(self) | {"_inputs": None, "_outputs": None}

    def extra_repr(self) -> str:
        return f"{', '.join(self.input_names)} -> {', '.join(self.output_names)}"


def _size_names(graph: onnx.GraphProto) -> dict[str, str]:
    """To ONNX any text names a size. Exporters write these where they have no name."""
    labels = (d.dim_param for value in graph.input for d in value.type.tensor_type.shape.dim)
    names: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if re.fullmatch(r"|\?|-1|None|unk__\d+", label):
            continue
        name = "_".join(re.findall("[A-Za-z0-9]+", label))
        name = name if name[:1].isalpha() and name not in _RESERVED else f"n_{name}"
        while name in names.values():
            name += "_"
        names[label] = name
    return names


def _placeholder(value: onnx.ValueInfoProto, names: Mapping[str, str]) -> Node:
    """A size that is not in `names` is left to inference."""
    tensor = value.type.tensor_type
    shape = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else names.get(d.dim_param)
        for d in tensor.shape.dim
    ]
    dtype = protos.dtype_of(tensor.elem_type)
    return gorg.input(value.name, dtype=dtype, shape=shape if tensor.HasField("shape") else None)


def load(path_or_model: Any) -> Model:
    """An ONNX model as a `Module`, whose float weights are parameters with the names in the file.

    Call it on nodes, by position or by name, or compile its `.inputs` and `.outputs`. A damaged
    file raises `FormatError`, and so does a model with ops that gorg lacks, listing them all.

    Several outputs come as a tuple. A model with external data needs its path. A size's name that
    is no identifier is made into one, and a size with no name is left to inference. What depends on
    a symbolic size, such as whether the parts of a Split add up to it, is checked by each call.

    >>> import onnx.parser
    >>> model = gorg.onnx.load(onnx.parser.parse_model('''
    ...     <ir_version: 8, opset_import: ["": 13]>
    ...     scale (float[n, 2] x) => (float[n, 2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }'''))
    >>> gorg.compile(model.inputs, model.outputs)([[1, 1]]), model.state_dict()
    ([array([[2., 3.]], dtype=float32)], {'w': array([2., 3.], dtype=float32)})
    """
    return Model(protos.read_model(path_or_model))
