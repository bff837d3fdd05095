"""A converter for each ONNX op that gorg does not expand from ONNX's own definition.

An op with a definition is here only if an older opset has none, or gorg's op is more exact.
`gorg/onnx/converter.py` says how they are called.
"""

from __future__ import annotations

from onnx import NodeProto

from gorg.onnx.converter import Converter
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
