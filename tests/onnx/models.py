"""Small ONNX models, written in ONNX's text form."""

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

import gorg


def model(text, opset=17, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    proto = onnx.parser.parse_model(f"{header} main {text}")
    for name, value in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def agrees(proto, *calls, backend="llvm"):
    """One compile gives what ONNX's reference gives, for each list of arguments."""
    module = gorg.onnx.load(proto)
    compiled = gorg.compile(module.inputs, module.outputs, backend=backend)
    for arguments in calls:
        feed = dict(zip(module.input_names, arguments, strict=True))
        expected = ReferenceEvaluator(proto).run(None, feed)
        for found, wanted in zip(compiled(*arguments), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)
    return module
