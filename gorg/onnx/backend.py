"""ONNX's standard backend interface: this module is what `onnx.backend.test.BackendTest` takes.

A model is compiled when it is run, for the shapes of that run. So an input that decides a shape,
such as the second operand of Reshape, is taken as a constant.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

import gorg
from gorg.onnx import protos, survey
from gorg.onnx.model import Model, load
from gorg.onnx.scope import InputValues

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MOST_KEPT = 32


@attrs.frozen
class _Compiled:
    executable: gorg.Executable
    types: list[Any]
    constants: dict[int, bytes]
    """By place, the inputs that decided a shape."""

    def fits(self, arrays: Sequence[np.ndarray]) -> bool:
        return self.types == [(x.dtype, x.shape) for x in arrays] and all(
            arrays[place].tobytes() == data for place, data in self.constants.items()
        )


class Prepared(BackendRep):
    def __init__(self, model: Model, backend: str | None) -> None:
        self._model = model
        self._backend = backend
        self._compiled: list[_Compiled] = []

    @functools.cached_property
    def _outputs(self) -> Any:
        return namedtupledict("Outputs", self._model.output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by place or name, for a list of inputs, a dict of them, or the only one."""
        if isinstance(inputs, Mapping):
            given = self._model._ordered((), inputs)
        else:
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            given = self._model._ordered(listed, {})
        arrays = list(map(np.asarray, given))
        found = next((each for each in self._compiled if each.fits(arrays)), None)
        if found is None:
            found = self._compile(arrays)
            self._compiled = [found, *self._compiled[: _MOST_KEPT - 1]]
        outputs: tuple[Any, ...] = self._outputs(*map(np.asarray, found.executable(*arrays)))
        return outputs

    def _compile(self, arrays: list[np.ndarray]) -> _Compiled:
        inputs = [
            gorg.input(name, dtype=x.dtype, shape=x.shape)
            for name, x in zip(self._model.input_names, arrays, strict=True)
        ]
        input_values = InputValues(dict(zip(inputs, arrays, strict=True)))
        outputs = self._model._trace(inputs, input_values)
        return _Compiled(
            gorg.compile(inputs, outputs, backend=self._backend),
            [(x.dtype, x.shape) for x in arrays],
            {k: arrays[k].tobytes() for k, node in enumerate(inputs) if node in input_values.used},
        )


def supports_device(device: str) -> bool:
    """Only "CPU". For OpenCL, give `prepare` gorg's name for the backend."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    """Whether gorg has the model's ops and dtypes."""
    try:
        survey.check(protos.read_model(model))
    except gorg.FormatError:
        return False
    return supports_device(device)


def prepare(
    model: Any, device: str = "CPU", *, backend: str | None = None, **options: Any
) -> Prepared:
    """The model, ready to `.run(inputs)` many times. ONNX's test runner passes other options.

    `backend` is as for `gorg.compile`. It keeps the last 32 programs that it has compiled.
    """
    if not supports_device(device):
        raise gorg.DeviceError(f"the only device is 'CPU', not {device!r}; try backend='opencl'")
    return Prepared(load(model), backend)


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """`prepare`, and one run."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """The outputs of one op, given a value for each operand that it names.

    >>> node = onnx.helper.make_node("Reshape", ["x", "shape"], ["y"])
    >>> gorg.onnx.backend.run_node(node, [np.arange(4), np.array([2, -1])])["y"].shape
    (2, 2)
    """
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise gorg.TypeCheckError(f"the node has {len(names)} operands, but got {len(inputs)}")
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(name, protos.type_proto(x)) for name, x in arrays.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)
