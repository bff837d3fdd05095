"""`gorg.onnx.backend`, and ONNX's own node tests through it."""

from collections import Counter

import numpy as np
import onnx
import pytest

import gorg
from gorg.onnx import backend
from tests.onnx import node_cases
from tests.onnx.models import model, normal

RESHAPE = "(float[n] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }"


def test_it_compiles_again_only_for_another_shape(monkeypatch):
    compiled, compile = [], gorg.compile
    monkeypatch.setattr(gorg, "compile", lambda *x, **y: compiled.append(x) or compile(*x, **y))
    prepared = backend.prepare(model(RESHAPE))
    for seed, shape in enumerate([(2, 3), (3, 2), (2, 3)]):
        x = normal(6, seed=seed)
        outputs = prepared.run({"shape": np.array(shape), "x": x})
        np.testing.assert_array_equal(outputs["y"], x.reshape(shape), strict=True)
    assert len(compiled) == 2


def test_run_node_with_an_operand_left_out():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = backend.run_node(node, [np.float32([1, 5]), np.float32(2)])
    assert y.tolist() == [1, 2]


def test_what_it_refuses():
    assert backend.is_compatible(model(RESHAPE))
    assert not backend.is_compatible(model(RESHAPE.replace("Reshape", "Unique")))
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with pytest.raises(gorg.DeviceError):
        backend.prepare(model(RESHAPE), "CUDA")
    with pytest.raises(gorg.TypeCheckError, match=r"takes \(x, shape\)"):
        backend.run_model(model(RESHAPE), [normal(6)])


@pytest.mark.peer
def test_onnxs_node_cases():
    found = node_cases.outcomes(node_cases.all_cases())
    assert {name: why for name, (end, why) in found.items() if end == "wrong"} == {}
    assert Counter(end for end, _ in found.values()) == {"passed": 1740, "refused": 488}
