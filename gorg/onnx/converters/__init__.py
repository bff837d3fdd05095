"""A converter for each ONNX op that gorg does not expand from ONNX's own definition.

An op with a definition is here only if an older opset has none, or gorg's op is more exact.
A converter's signature says what it needs:

| Parameter | Is given |
|---|---|
| Positional | The operand in that place as a node, or None if it is left out |
| Annotated `Known` | The operand as numbers and sizes. Older opsets have it as an attribute |
| Annotated `Value` | The operand as it is, whether known or not |
| Keyword | The attribute of that name. One that the converter lacks is refused |
| `scope` | The `Scope` at this use of the op |

It returns a value, or a sequence with at least one for each output that the node has.
"""

from __future__ import annotations

from onnx import NodeProto

from gorg.onnx.converters import (
    arithmetic,
    control,
    indexing,
    networks,
    quantised,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from gorg.onnx.protos import domain_of
from gorg.onnx.scope import Converter

_CONVERTERS: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **control.CONVERTERS,
    **indexing.CONVERTERS,
    **networks.CONVERTERS,
    **quantised.CONVERTERS,
    **recurrent.CONVERTERS,
    **reductions.CONVERTERS,
    **resizing.CONVERTERS,
    **shapes.CONVERTERS,
    **windows.CONVERTERS,
}


def converter_for(node: NodeProto) -> Converter | None:
    return None if domain_of(node) else _CONVERTERS.get(node.op_type)
