"""From ONNX's protocol buffers to models, arrays, dtypes and attribute values."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, external_data_helper, helper, numpy_helper

import gorg
from gorg.onnx import external
from gorg.types import dtypes

# Not 16-bit floats, on which converters would have to work in f32, nor complex numbers.
_IMPORTED = dtypes.BITS | {dtypes.F32, dtypes.F64}
DTYPES: dict[int, dtypes.DType] = {helper.np_dtype_to_tensor_dtype(x): x for x in _IMPORTED}


class UnsupportedError(gorg.FormatError):
    """The model may be sound, but gorg cannot express it."""


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """What onnx and NumPy raise about bad data, as gorg's error."""
    try:
        yield
    except (DecodeError, onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise gorg.FormatError(f"{what} is damaged: {error}") from error


def read_model(source: Any) -> onnx.ModelProto:
    """A path is read with the files of external data beside it."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, bytes):
        with reading(name):
            model = onnx.load_model_from_string(source)
    elif isinstance(source, str | os.PathLike):
        with open(name, "rb") as file, reading(name):
            model = onnx.load_model_from_string(file.read())
            for part in _parts(model):  # onnx's own search misses some tensors in functions.
                if isinstance(part, TensorProto) and external_data_helper.uses_external_data(part):
                    external.read_into(part, Path(name))
    else:
        given = type(source).__name__
        raise gorg.TypeCheckError(f"a model is a path, a ModelProto or its bytes, not a {given}")
    if not (model.ir_version and model.opset_import and model.graph.output):
        raise gorg.FormatError(f"{name} is not a whole ONNX model: it has no opset or no output")
    if any(isinstance(part, bytes) for part in _parts(model)):  # Protobuf reads bad text so.
        raise gorg.FormatError(f"{name} is damaged: a name in it is not UTF-8")
    return model


def _parts(message: Any) -> Iterator[TensorProto | str | bytes]:
    """Every tensor and every text in it. A tensor's fields are too large to go through."""
    if isinstance(message, TensorProto):
        yield from (message, message.name)
        return
    for field, value in message.ListFields():
        parts = value if field.is_repeated else [value]
        if field.type == field.TYPE_STRING:
            yield from parts
        elif field.type == field.TYPE_MESSAGE:
            for part in parts:
                yield from _parts(part)


def dtype_name(code: int) -> str:
    is_named = code in TensorProto.DataType.values()
    return f"the dtype {TensorProto.DataType.Name(code).lower() if is_named else code}"


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        raise UnsupportedError(f"gorg lacks {dtype_name(code)}")
    return DTYPES[code]


def array_of(tensor: TensorProto) -> np.ndarray:
    dtype_of(tensor.data_type)
    if external_data_helper.uses_external_data(tensor):
        raise gorg.FormatError(f"{tensor.name!r} is in another file, so load the model by its path")
    with reading(f"the tensor {tensor.name!r}"):
        return numpy_helper.to_array(tensor)


def value_of(attribute: AttributeProto) -> Any:
    with reading(f"the attribute {attribute.name!r}"):
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        if attribute.type == AttributeProto.STRING:
            return value.decode()
    return array_of(value) if attribute.type == AttributeProto.TENSOR else value


def domain_of(proto: Any) -> str:
    """ONNX's own domain has two names."""
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in proto.opset_import}


def type_proto(x: Any) -> onnx.TypeProto:
    """The type of a node or an array."""
    shape = [size if type(size) is int else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
