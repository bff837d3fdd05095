"""How ONNX, or a model itself, defines ops: their type parameters, and bodies of other ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from gorg.onnx.protos import UnsupportedError, domain_of, type_proto


def schema_of(node: NodeProto, opsets: dict[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(node)
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _with_parameters(formal: Sequence[Any], values: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each value's type parameter, such as "T", and its dtype."""
    for place, value in enumerate(values):
        each = formal[min(place, len(formal) - 1)]  # The last may stand for any number.
        is_formal = place < len(formal) or each.option == each.option.Variadic
        if value is not None and is_formal and each.is_homogeneous:
            yield each.type_str, value.dtype


def require_one_dtype_each(
    node: NodeProto, opsets: dict[str, int], operands: Sequence[Any], results: Sequence[Any]
) -> None:
    """For each type parameter of the op. ONNX promotes nothing, and gorg's functions would."""
    schema = schema_of(node, opsets)
    if schema is None:
        return
    pairs = [*_with_parameters(schema.inputs, operands), *_with_parameters(schema.outputs, results)]
    seen: dict[str, Any] = {}
    for parameter, dtype in pairs:
        if seen.setdefault(parameter, dtype) != dtype:
            raise TypeError(f"its type {parameter} would be both {seen[parameter]} and {dtype}")


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def key_of(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def own_functions(model: onnx.ModelProto) -> dict[tuple[str, str, str], FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def _nearest(versions: Sequence[int], wanted: int) -> int:
    """A body may be written in a later opset than its op, and says which."""
    return max((version for version in versions if version <= wanted), default=min(versions))


def standard_body(
    schema: Any, version: int, node: NodeProto, operands: Sequence[Any]
) -> FunctionProto:
    """The body for this use of the op, with the defaults of the op's attributes."""
    if schema.has_context_dependent_function:
        types = [onnx.TypeProto() if x is None else type_proto(x) for x in operands]
        text = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, version),
            node.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    else:
        versions = schema.function_opset_versions
        text = schema.get_function_with_opset_version(_nearest(versions, version))
    body: FunctionProto = FunctionProto.FromString(text)
    if not body.node:
        raise UnsupportedError("ONNX gives no definition for these operands and attributes")
    defaults: list[AttributeProto] = [each.default_value for each in schema.attributes.values()]
    body.attribute_proto.extend(default for default in defaults if default.type)
    return body
