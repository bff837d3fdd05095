"""The CPU's routines: sorts, Fourier transforms and factorisations, by their names in the IR.

Each is compiled apart from programs, once for each dtype, and linked by name. It takes its sizes as
arguments, so a program that has one is as quick to compile as one that has none. The first compile
has only the cases that the first program's sizes allow. If those fall short, a second has them all.
"""

from __future__ import annotations

import functools
import hashlib
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from gorg.backends.llvm import codegen, linker
from gorg.backends.llvm.builder import PTR, Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.routines.code import ENTRY, TOO_LARGE, Cases, Code, Context, Unit
from gorg.backends.llvm.routines.table import TABLE
from gorg.backends.llvm.routines.values import Array, Matrix, Number, Stack
from gorg.backends.llvm.target import Target
from gorg.backends.storage import cannot_allocate
from gorg.errors import AllocationError
from gorg.ir import labels
from gorg.ir.expr import Buffer
from gorg.ir.stages import Routine
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX, I64, INFO, DType
from gorg.types.sizes import Size


@attrs.frozen
class _Variant:
    """All that the code of a routine depends on."""

    path: str
    """Of its function: a module of this package, and a name in that."""
    numbers: int
    arrays: tuple[tuple[DType, bool], ...]
    """For each operand and result, its dtype and whether it has strides."""
    target: Target

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        return f"gorg_{self.path.replace('.', '_')}_{digest}"


_loaded: dict[_Variant, tuple[Cases, int]] = {}
"""The cases that each has code for, and its address."""


def cost(launch: Routine) -> Size:
    """In the units of `effort.cost`."""
    row = TABLE[launch.name]
    is_complex = not row.takes_parts and any(x.dtype in COMPLEX for x in launch.reads)
    return row.cost(*launch.numbers) * (4 if is_complex else 1)  # The real products in one.


def work(launch: Routine) -> Size:
    """What decides whether threads pay. A sort of 12 microseconds took twice as long with them."""
    return sizes.floor_divide(cost(launch), 8)


def _variants(launch: Routine, target: Target) -> tuple[list[_Variant], Size]:
    """Those that its sizes may call for. Of two, the first is for a margin of at least 0."""
    row = TABLE[launch.name]
    paths = [row.path]
    margin: Size = 0
    if row.small is not None:
        margin = functools.reduce(sizes.minimum, row.small.margins(*launch.numbers))
        if sizes.is_nonnegative(margin):
            paths = [row.small.path]
        elif not sizes.is_nonnegative(-1 - margin):
            paths = [row.small.path, row.path]
    operands = ((x.buffer.dtype, bool(x.strides)) for x in launch.operands)
    arrays = (*operands, *((x.dtype, False) for x in launch.writes))
    if row.takes_parts:
        arrays = tuple((INFO[dtype].part, has_strides) for dtype, has_strides in arrays)
    return [_Variant(path, len(launch.numbers), arrays, target) for path in paths], margin


def entry(launch: Routine, point: Point, target: Target) -> Value:
    """The function to call, which takes what a kernel does."""
    b = point.b
    variants, margin = _variants(launch, target)
    for variant in variants:
        b.declarations[f"declare void @{variant.name}(ptr, ptr, i64, i64, i64)"] = None
    first, *other = (b.named(f"@{variant.name}") for variant in variants)
    return b.select(b.compare("sge", point.index(margin), 0), first, *other) if other else first


def words(launch: Routine, point: Point, pointer: Callable[[Buffer], Value]) -> list[Int]:
    """What follows the `Context` in its table."""
    found = [point.index(size) for size in launch.numbers]
    for view in launch.operands:
        start = point.b.offset(pointer(view.buffer), view.buffer.dtype, point.index(view.offset))
        found += [start, *map(point.index, view.strides)]
    return found + [pointer(buffer) for buffer in launch.writes]


def addresses(launches: Iterable[Routine], target: Target) -> dict[str, int]:
    wanted: dict[_Variant, Cases] = {}
    for launch in launches:
        cases = TABLE[launch.name].cases(*launch.numbers)
        for variant in _variants(launch, target)[0]:
            wanted[variant] = _union(wanted.get(variant, cases), cases)
    return {variant.name: _address(variant, cases) for variant, cases in wanted.items()}


def _union(a: Cases, b: Cases) -> Cases:
    return None if a is None or b is None else a | b


def failure(launch: Routine, status: int) -> AllocationError:
    if status != TOO_LARGE:
        return cannot_allocate(status)
    where = ", ".join([*labels.names(launch.label.split()), *labels.places(launch.label.split())])
    return AllocationError(f"{where}: the matrix is too large for LAPACK's 32-bit sizes")


def _address(variant: _Variant, cases: Cases) -> int:
    if variant in _loaded:
        present, address = _loaded[variant]
        if _union(present, cases) == present:
            return address
        cases = None
    unit = written(variant, cases)
    code = codegen.objects(unit.text, variant.target)
    library = linker.load(code, [ENTRY], unit.imports)
    linker.keep_alive(library)
    _loaded[variant] = cases, int(library[ENTRY])
    return int(library[ENTRY])


def written(variant: _Variant, cases: Cases = None) -> Unit:
    module, name = variant.path.split(".")
    body = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    k = Code(Unit(variant.target, cases))
    body(k, *_arguments(k, variant))
    share = (f"i64 %{name}" for name in ("first", "last", "worker"))
    k.define(f"@{ENTRY}", ["ptr %frame", k.context, *share])
    return k.unit


def _arguments(k: Code, variant: _Variant) -> Sequence[Any]:
    """A `Number` for each number, and then an `Array` or a `Stack` for each array."""
    number = Number(k.b.named("%number", I64))
    models: list[Any] = [number] * variant.numbers
    for dtype, has_strides in variant.arrays:
        array = Array(k.b.named("%array", PTR), dtype)
        models.append(Stack(Matrix(array, number, number), number) if has_strides else array)
    found: Sequence[Any] = k.read_words(k.b.offset(k.context, I64, len(Context)), models)
    return found
