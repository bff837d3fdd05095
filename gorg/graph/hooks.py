"""Every call that a lower layer makes to a higher one. Each module is imported on first use.

Ops are built on nodes, and yet `x + y` must reach an op. Such calls go through this table and
nowhere else, so no import leads to a higher layer. A test checks that each name is there.
"""

from __future__ import annotations

import importlib
from typing import Any

from gorg.support import collector


class Hook:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools probe objects for such names.
            raise AttributeError(name)
        with collector.paused():
            found = getattr(importlib.import_module(self._module), name)
        setattr(self, name, found)
        return found


# What the operators and methods of nodes and sizes stand for.
ops = Hook("gorg.ops.namespace")
operators = Hook("gorg.ops.elementwise.operators")
subscripts = Hook("gorg.ops.indexing.subscripts")
dispatch = Hook("gorg.frontend.numpy.dispatch")
views = Hook("gorg.frontend.numpy.views")
mutation = Hook("gorg.frontend.numpy.mutation")
labelled = Hook("gorg.frontend.numpy.labelled")
numbers = Hook("gorg.ops.numbers")
casting = Hook("gorg.ops.elementwise.casting")

# How a function of the user's is called on nodes.
python = Hook("gorg.frontend.python.tracing")
conversion = Hook("gorg.frontend.python.syntax.conversion")
identities = Hook("gorg.frontend.python.control.identities")

scope = Hook("gorg.graph.scope")

# The hooks of the Python front end call one another, as the parts of an interpreter do.
calls = Hook("gorg.frontend.python.calls")
natives = Hook("gorg.frontend.python.natives")

# These take long to import.
algebra = Hook("gorg.frontend.numpy.algebra")
linalg = Hook("gorg.linalg")
grids = Hook("gorg.frontend.numpy.grids")
linker = Hook("gorg.backends.llvm.linker")

# What the drivers need of ops, and ops of the drivers.
rewrites = Hook("gorg.compiler.simplify")
compensation = Hook("gorg.ops.rewrites.compensation")
tape = Hook("gorg.graph.tape")

# The wording of errors and warnings.
advice = Hook("gorg.diagnostics.advice")
arguments = Hook("gorg.diagnostics.arguments")
layout = Hook("gorg.diagnostics.layout")
messages = Hook("gorg.diagnostics.messages")
stretching = Hook("gorg.diagnostics.stretching")

# What notebooks and pickle ask of nodes and executables.
drawing = Hook("gorg.io.drawing")
pickles = Hook("gorg.io.pickles")
