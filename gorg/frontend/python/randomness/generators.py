"""How a graph reaches a random generator as it runs, and makes a call of one of its methods.

A *handle* is an i64 scalar that holds the address of an object. For a NumPy `Generator` that is its
bit generator, which has all the state. Inside that is the `bitgen_t` that NumPy's C functions take.
"""

from __future__ import annotations

import ctypes
import functools
import random
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gorg import tree
from gorg.errors import BadValueError
from gorg.frontend.python.randomness import normals
from gorg.graph.node import Node, as_literal, as_node
from gorg.graph.symbolic import SymbolicSize
from gorg.ir.stages import CFunction
from gorg.ops.effects.hosting import on_host
from gorg.ops.numbers import is_number
from gorg.support import frames
from gorg.types import dtypes
from gorg.types.terms import Shape, TensorType

_NO_DERIVATIVE = (
    "has no derivative by its parameters; only normal and uniform have. Scale a standard draw"
    " yourself, or pass the parameter through gorg.stop_gradient"
)


def kind_of(value: object) -> type | None:
    """Which of the classes of generators it has. This never imports `numpy.random`."""
    kinds = _kinds("numpy.random" in sys.modules)
    if not issubclass(type(value), kinds):
        return None
    return next(kind for kind in kinds if issubclass(type(value), kind))


@functools.cache
def _kinds(has_numpys: bool) -> tuple[type, ...]:
    if not has_numpys:
        return (random.Random,)
    return random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator


def handle_of(generator: object) -> np.int64:
    """It is good only while the generator is alive."""
    return np.int64(id(getattr(generator, "bit_generator", generator)))


def _object_at(handle: np.ndarray) -> Any:
    return ctypes.cast(handle.item(), ctypes.py_object).value


def with_values(
    function: Callable[..., Any], nest: Any, results: Sequence[TensorType], title: str, **more: Any
) -> list[Node]:
    """`on_host`, for a function of a nest that holds what the plain program would have there."""
    leaves, structure = tree.flatten(nest)
    readers: dict[int, Callable[[np.ndarray], Any]] = {}
    operands = []
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, Source):
            if leaf.handle is None:
                leaves[place] = leaf.fixed
                continue
            readers[place] = leaf.generator_at
            operands.append(leaf.handle)
        elif isinstance(leaf, Node | SymbolicSize):
            readers[place] = _python_number if is_number(leaf) else _scalar_or_array
            operands.append(as_node(leaf))
        elif isinstance(leaf, np.ndarray):
            leaves[place] = leaf.copy()  # The traced code may go on to change it.
    plain = [None if place in readers else leaf for place, leaf in enumerate(leaves)]
    constant = () if readers else structure.fill(plain)

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        given = plain.copy()
        for (place, read), array in zip(readers.items(), arrays, strict=True):
            given[place] = read(array)
        value = function(*(structure.fill(given) if readers else constant))
        try:
            return [np.asarray(value, tensor.dtype) for tensor in results]
        except OverflowError:
            raise BadValueError(f"{title} gave {value}, which 64 bits cannot hold") from None

    return on_host(call, operands, results, title, **more)


def _python_number(array: np.ndarray) -> Any:
    return array.item()


def _scalar_or_array(array: np.ndarray) -> Any:
    return array[()]


class Source:
    """A generator, as a graph knows it: by a handle, or else as one that is always the same."""

    # Not an attrs class, which `tree` would take for a nest.
    def __init__(self, kind: type, handle: Node | None = None, *, fixed: object = None) -> None:
        self.kind = kind
        self.handle = handle
        self.fixed = fixed
        self.is_modern = kind is not random.Random and kind is np.random.Generator

    def generator_at(self, handle: np.ndarray) -> Any:
        found = _object_at(handle)
        return np.random.Generator(found) if self.is_modern else found

    def draw(self, name: str, result: TensorType, /, *args: Any, **keywords: Any) -> Node:
        """Call that method, in Python."""
        method = getattr(self.kind, name)
        (value,) = with_values(
            lambda generator, args, keywords: method(generator, *args, **keywords),
            (self, args, keywords),
            [result],
            f"the draw {name}",
            no_derivative=_NO_DERIVATIVE if result.dtype in dtypes.INEXACT else "",
        )
        return value

    def draw_in_c(self, name: str, dtype: np.dtype[Any], *operands: Node) -> Node | None:
        """Call that function of NumPy's `distributions.h`, if it can be had, on i64 scalars."""
        if not self.is_modern or self.handle is None:
            return None
        native = _c_function(name)
        offset = _offset_of_state()
        if native is None or offset is None:
            return None
        parameters = [ctypes.c_int64] * (1 + len(operands))
        function = ctypes.PYFUNCTYPE(np.ctypeslib.as_ctypes_type(dtype), *parameters)(
            native.address
        )
        (value,) = on_host(
            lambda *arrays: [np.asarray(function(*map(int, arrays)), dtype)],
            [self.handle + as_literal(offset, dtypes.I64), *operands],
            [TensorType(dtype, Shape())],
            f"the draw {name}",
            native=native,
        )
        return value


@functools.cache
def _c_function(name: str) -> CFunction | None:
    """NumPy's manual gets them from the module's own library, in "Extending via CFFI"."""
    try:
        found = ctypes.CDLL(sys.modules["numpy.random._generator"].__file__)[name]
    except (KeyError, AttributeError, OSError):
        return None
    address = ctypes.cast(found, ctypes.c_void_p).value or 0
    quicker = normals.quicker(address) if name == "random_standard_normal" else None
    return CFunction(name, address) if quicker is None else CFunction(normals.NAME, quicker)


@functools.cache
def _offset_of_state() -> int | None:
    """Of the `bitgen_t`, which is a field of the class that all bit generators derive from."""
    sample = np.random.PCG64(0)
    offset: int = sample.ctypes.bit_generator.value - id(sample)
    return offset if 0 < offset < np.random.BitGenerator.__basicsize__ else None


class _Kept(threading.local):
    """What one line of a graph has made, and a call on this thread may still be using.

    Nothing tells when a call ends. But one that interrupts another, as a signal handler's does, is
    deeper in the stack. So a new generator can replace those made at its own depth or beyond.
    """

    def __init__(self) -> None:
        self._by_depth: dict[int, object] = {}

    def add(self, generator: object) -> None:
        depth = frames.depth()
        self._by_depth = {key: x for key, x in self._by_depth.items() if key < depth}
        self._by_depth[depth] = generator


def made(kind: type, maker: Callable[..., Any], args: Any, keywords: Any) -> Source:
    """A generator that `maker` makes anew, each time that the graph gets here."""
    kept = _Kept()

    def make(args: Any, keywords: Any) -> np.int64:
        generator = maker(*args, **keywords)
        kept.add(generator)
        return handle_of(generator)

    result = TensorType(dtypes.I64, Shape())
    return Source(kind, *with_values(make, (args, keywords), [result], maker.__name__))
