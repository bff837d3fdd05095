"""ONNX models as modules of ordinary gorg ops, and ONNX's standard backend interface."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError(
        'gorg.onnx needs onnx: run pip install ".[onnx]" in a clone of gorg', name="onnx"
    )

from gorg.onnx import backend
from gorg.onnx.model import load

__all__ = ["backend", "load"]
