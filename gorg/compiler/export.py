"""Writing an executable as an object file and a header, for programs that have no Python."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gorg.backends import storage
from gorg.backends.llvm import standalone, target
from gorg.backends.llvm.backend import TUNING
from gorg.compiler.executable import Executable, compiling
from gorg.compiler.header import header
from gorg.compiler.jit import Jitted
from gorg.compiler.lower import Lowering
from gorg.errors import BadValueError
from gorg.graph.node import refuse
from gorg.ir.loops import flattened
from gorg.ir.pipeline import optimize
from gorg.ir.stages import HostCall


def export_c(
    executable: Executable, folder: str | os.PathLike[str], name: str, *, cpu: str | None = None
) -> None:
    """Write `{name}.o` and `{name}.h`, which has `{name}_workspace_size` and `{name}_run`.

    Variables are embedded with their present values. `cpu` is an LLVM CPU name, such as "x86-64"
    or "cortex-a72"; by default the code is for the CPU that `compile` would use.

    >>> import os, tempfile
    >>> x = gorg.input("x", "f32[n]")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gorg.export_c(gorg.compile([x], gorg.sum(x * x)), folder, "energy")
    ...     sorted(os.listdir(folder))
    ['energy.h', 'energy.o']
    """
    _check(executable, name)
    if cpu is None:
        chosen = target.current()
    else:
        chosen = target.host() if cpu == target.host().cpu else target.named(cpu)
    frozen, given = executable._frozen, executable._signature
    with compiling:
        # Again, since the executable may be for a backend that lowers nothing.
        lowered = Lowering(frozen, given.symbols, executable._watch_plan)
        program = optimize(lowered.builder.steps, lowered.interface, TUNING)
    if hosted := [x.label for x in flattened(program.launches) if isinstance(x, HostCall)]:
        refuse(
            f"C cannot call the ops that run in Python: {', '.join(dict.fromkeys(hosted))};"
            " leave them out, or give an op of your own an expand",
            BadValueError,
        )
    signature = frozen.signature([*given.conditions, *lowered.conditions])
    conditions = [condition.comparison for condition in signature.conditions]
    values = storage.read([variable._storage for variable in lowered.variables])
    with compiling:
        code = standalone.emit_object(name, program, conditions, values, chosen)

    inputs = list(zip(signature.names, signature.types, strict=True))
    outputs = list(zip(executable._structure.names("result"), frozen.output_types, strict=True))
    text = header(name, signature.symbols, conditions, inputs, outputs, chosen)
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, f"{name}.o").write_bytes(code)
    Path(folder, f"{name}.h").write_text(text, encoding="utf-8")


def _check(executable: object, name: object) -> None:
    if not isinstance(executable, Executable):
        hint = "; pass f.executable(*arguments)" if isinstance(executable, Jitted) else ""
        refuse(f"only an executable can be exported, not a {type(executable).__name__}{hint}")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        refuse(f"the name must be a C identifier, not {name!r}", BadValueError)
    if updated := list(executable._frozen.updates):
        more = f" and {len(updated) - 1} more" if updated[1:] else ""
        refuse(
            f"exported code keeps no state, and this updates {updated[0]}{more}; pass state and"
            " random numbers in as inputs, and return the new state as outputs",
            BadValueError,
        )
