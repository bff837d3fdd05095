"""All that running a program takes, either compiled now or read from the disk cache.

The key is the whole of what the passes and the code generator are given: the steps, the interface
and the target. That includes the user's lines and the values of constants. A change to only those
misses here, and then finds the machine code under its LLVM text, in `linker.emit_object`.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable

import attrs
import numpy as np

from gorg import cache
from gorg.backends.contract import Draft
from gorg.backends.llvm import linker, module
from gorg.backends.llvm.frame import Layout
from gorg.backends.llvm.target import Target
from gorg.ir import tables
from gorg.ir.expr import Buffer
from gorg.ir.loops import Interface, Program, Repeat, flattened
from gorg.ir.stages import Check
from gorg.types.sizes import Compound, Poly


@attrs.frozen
class Image:
    code: bytes
    module: module.Module
    """One from the cache has neither its text nor its kernels."""
    interface: Interface
    slots: tuple[tuple[Buffer, ...], ...]
    has_loops: bool


# What an entry may make anew. The rest of an image, such as constants and host calls, is found
# among the draft's own objects.
_STORED = (Image, module.Module, Layout, Interface, Buffer, Check, Poly, Compound)


def compiled(program: Program, target: Target, writer: Callable[..., module.Main]) -> Image:
    generated = module.generate(program, target, writer)
    has_loops = any(isinstance(launch, Repeat) for launch in flattened(program.launches))
    code = linker.emit_object(generated.text, target)
    return Image(code, generated, program.interface, program.slots, has_loops)


def cached(draft: Draft, target: Target) -> Image:
    """The draft's tuning must follow from the target, since it is not part of the key."""
    table, name = tables.Table(), None
    with contextlib.suppress(tables.NoRowError):
        given = table.describe((draft.steps, draft.interface))
        name = cache.key("image", linker.VERSION, np.__version__, target, given)
    if (entry := cache.read(name)) is not None:
        rows, _, code = entry.partition(b"\n")
        found: Image = table.restore(json.loads(rows), _STORED)
        return attrs.evolve(found, code=code)
    image = compiled(draft.program, target, module.Main)
    bare = attrs.evolve(image, code=b"", module=attrs.evolve(image.module, text="", kernels=()))
    with contextlib.suppress(tables.NoRowError):
        cache.write(name, json.dumps(table.save(bare, _STORED)).encode() + b"\n" + image.code)
    return image
