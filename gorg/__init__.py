"""gorg: typed expression graphs, differentiated and compiled for CPUs and GPUs."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

# First, as it notes when the import began.
from gorg.support import fingerprints as _fingerprints  # noqa: F401

# isort: split
from gorg import ops as ops
from gorg import random as random
from gorg import tree as tree
from gorg import types as types
from gorg.backends.selection import devices as devices
from gorg.compiler.executable import Executable as Executable
from gorg.compiler.executable import compile as compile
from gorg.errors import BoundsError as BoundsError
from gorg.errors import BroadcastWarning as BroadcastWarning
from gorg.errors import DeviceError as DeviceError
from gorg.errors import FormatError as FormatError
from gorg.errors import GorgError as GorgError
from gorg.errors import NumericsError as NumericsError
from gorg.errors import TypeCheckError as TypeCheckError
from gorg.frontend.custom_derivatives import checkpoint as checkpoint
from gorg.frontend.custom_derivatives import custom_vjp as custom_vjp
from gorg.frontend.grad import grad as grad
from gorg.frontend.grad import jvp as jvp
from gorg.frontend.grad import value_and_grad as value_and_grad
from gorg.frontend.grad import vjp as vjp
from gorg.frontend.gradient_check import check_gradients as check_gradients
from gorg.frontend.infer import infer as infer
from gorg.frontend.jacobian import hessian as hessian
from gorg.frontend.jacobian import jacobian as jacobian
from gorg.frontend.jit import jit as jit
from gorg.frontend.vmap import vmap as vmap
from gorg.graph.evaluate import evaluate as evaluate
from gorg.graph.leaves import input as input
from gorg.graph.leaves import variable as variable
from gorg.graph.node import Node as Node
from gorg.graph.op import Dual as Dual
from gorg.graph.op import Op as Op
from gorg.graph.reverse import gradients as gradients
from gorg.graph.tape import Tape as Tape
from gorg.ops import namespace as _namespace
from gorg.ops import standard as _standard
from gorg.ops.namespace import *  # noqa: F403
from gorg.support import mpi_job as _mpi_job

__array_api_version__ = "2024.12"
__array_namespace_info__ = _standard.Info

_mpi_job.watch_if_launched()

if _TYPE_CHECKING:  # With `__getattr__` in sight, a type checker would accept any name.
    from gorg import fft as fft
    from gorg import linalg as linalg
    from gorg import nn as nn
    from gorg import optim as optim
    from gorg.io.drawing import to_dot as to_dot
    from gorg.io.drawing import to_graphml as to_graphml
    from gorg.io.export import export_c as export_c
    from gorg.io.saving import load as load
    from gorg.io.saving import save as save
else:
    # These are imported when they are first used, which keeps `import gorg` quick.
    _LATE_NAMESPACES = ("distributed", "fft", "linalg", "nn", "onnx", "optim")
    _LATE_FUNCTIONS = {
        "export_c": "gorg.io.export",
        "load": "gorg.io.saving",
        "save": "gorg.io.saving",
        "to_dot": "gorg.io.drawing",
        "to_graphml": "gorg.io.drawing",
    }

    # Without `distributed` and `onnx`, which need extras.
    # fmt: off
    __all__ = [
        "BoundsError", "BroadcastWarning", "DeviceError", "Dual", "Executable", "FormatError",
        "GorgError", "Node", "NumericsError", "Op", "Tape", "TypeCheckError", "check_gradients",
        "checkpoint", "compile", "custom_vjp", "devices", "evaluate", "fft", "grad", "gradients",
        "hessian", "infer", "input", "jacobian", "jit", "jvp", "linalg", "nn", "ops", "optim",
        "random", "tree", "types", "value_and_grad", "variable", "vjp", "vmap",
    ]
    # fmt: on
    __all__ += [*_LATE_FUNCTIONS, *_namespace.__all__]  # noqa: PLE0604

    def __getattr__(name: str) -> object:
        if name in _LATE_NAMESPACES:
            return _import_module(f"gorg.{name}")
        if name in _LATE_FUNCTIONS:
            return getattr(_import_module(_LATE_FUNCTIONS[name]), name)
        raise AttributeError(f"module 'gorg' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
