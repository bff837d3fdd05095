"""What the built-in layers share: weights that are made once the size of the input is known."""

from __future__ import annotations

import copy
import math
import reprlib
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph import values
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, Variable, holds_nodes, last_sizes, refuse
from gorg.nn import init
from gorg.nn.functional.operands import require_last_sizes
from gorg.nn.module import Module
from gorg.nn.state.variables import Parameter
from gorg.ops.elementwise.casting import is_float
from gorg.ops.elementwise.widths import require_dtype
from gorg.random import host_generator
from gorg.types import dtypes
from gorg.types.variables import SizeVar

Shapes: TypeAlias = Mapping[str, tuple[int, ...] | None]
"""The shape of each variable by name, or None for one that the layer's settings leave out."""


class Layer(Module):
    """One with weights lists them in `_shapes`, and calls `_set_up` and `_check_input`."""

    _is_layer = True

    _arguments_repr = ""
    _groups = 1
    """The size of the input is a multiple of this."""

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        layer = super().__new__(cls)
        named = (f"{name}={reprlib.repr(value)}" for name, value in keywords.items())
        layer._arguments_repr = ", ".join([*map(reprlib.repr, args), *named])
        return layer

    def extra_repr(self) -> str:
        return self._arguments_repr

    def _check_arguments(self, args: tuple[Any, ...]) -> None:
        """A tuple of nodes would be stacked, and it is nearly always a recurrent layer's result."""
        first = args[0] if args else None
        if isinstance(first, tuple) and holds_nodes(first) and self._has_builtin_forward():
            refuse(
                f"{self._described()} takes an array, not a tuple; of what LSTM, GRU or"
                " MultiheadAttention gives, pass the first part, as `lambda y: y[0]` would"
            )

    def _name_as_op(self) -> str:
        return f"{type(self).__name__} {self._path!r}" if self._path else type(self).__name__

    @property
    def _dtype(self) -> dtypes.DType:
        """Kept by name, since types compare dtypes by identity, which a copy would lose."""
        return dtypes.as_dtype(self._dtype_name)

    def _shapes(self, size: int) -> Shapes:
        raise NotImplementedError

    def _fan_in(self, size: int) -> int:
        return math.prod((self._shapes(size)["weight"] or ())[1:])

    def _initial(self, name: str, size: int, rng: np.random.Generator) -> Variable:
        bound = 1 / math.sqrt(self._fan_in(size))
        return Parameter(init.uniform_(self._zeros(name, size), -bound, bound, rng))

    def _zeros(self, name: str, size: int) -> np.ndarray:
        return np.zeros(self._shapes(size)[name] or (), self._dtype)

    def _set_up(self, size_name: str, size: int | None, dtype: Any) -> None:
        """The end of `__init__`. With a size of None, the layer is lazy."""
        self._dtype_name = values.as_dtype(as_element(dtypes.F32 if dtype is None else dtype)).name
        if self._dtype not in dtypes.FLOAT:
            refuse(f"dtype must be a float, such as float32, not {self._dtype}")
        self._size_name = size_name
        # Taken now, so that the weights do not depend on when the layer is first used.
        self._rng = host_generator()
        self._size: int | None = None
        self._set_size_attribute(None)
        for name, shape in self._shapes(self._groups).items():
            if shape is None:
                setattr(self, name, None)
        self._is_lazy = bool(self._lazy_names())
        if size is not None:
            self._materialize(self._make(settings.count(size_name, size)), size)

    def _set_size_attribute(self, size: int | None) -> None:
        setattr(self, self._size_name, size)

    def _make(self, size: int) -> dict[str, Variable]:
        if size % self._groups:
            problem = f"{self._size_name} is {size}, which {self._groups} groups do not divide"
            refuse(problem, BadValueError)
        rng = copy.deepcopy(self._rng)  # A load that fails must change nothing.
        return {name: self._initial(name, size, rng) for name in self._lazy_names()}

    def _lazy_names(self) -> list[str]:
        return [name for name, shape in self._shapes(self._groups).items() if shape is not None]

    def _size_in(self, given: Mapping[str, tuple[int, ...]]) -> int | None:
        """The input's size, read from the first axis that grows with it."""
        small = self._shapes(self._groups)
        large = self._shapes(2 * self._groups)
        for name, shape in given.items():
            axes = zip(shape, small[name] or (), large[name] or (), strict=False)
            for found, once, twice in axes:
                if once != twice and found > 0 and found % once == 0:
                    return found // once * self._groups
        return None

    def _variables_for(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Variable]:
        size = self._size_in(shapes)
        return {} if size is None else self._make(size)

    def _materialize(self, variables: Mapping[str, Variable], size: int | None = None) -> None:
        super()._materialize(variables)
        self._size = size or self._size_in({name: x.shape for name, x in variables.items()})
        self._set_size_attribute(self._size)

    def _check_dtype(self, x: Node) -> None:
        """As in PyTorch, floats of another width are not converted."""
        if self._lazy_names() and is_float(x.dtype):
            kind = dtypes.NAMES[self._dtype]
            problem = f"{type(self).__name__}: its weights are {kind}, and the input is {{}}"
            advice = f"convert that with astype(gorg.{self._dtype}), or give the layer a dtype"
            require_dtype(x, self._dtype, f"{problem}; {advice}")

    def _check_input(self, x: Node, axis: int, what: str) -> None:
        """Check the size of the input on an axis counted from the end, or learn it."""
        self._check_dtype(x)
        if self._size is not None:
            self._require(x, axis, self._size, what)
        elif self._is_lazy:
            size = last_sizes(x, -axis)[0]
            if not isinstance(size, int) or size == 0:
                problem = f"{self._size_name} is None, and {x.type} does not say how many {what}"
                refuse(f"{problem} there are; give the layer or its input that size")
            self._materialize(self._make(size), size)

    def _require(self, x: Node, axis: int, size: int, what: str) -> None:
        later = (SizeVar().size for _ in range(-axis - 1))
        where = "its last axis" if axis == -1 else f"axis {axis}"
        problem = f"{type(self).__name__}: needs {size} {what} on {where}, not {{}}"
        require_last_sizes(x, (size, *later), problem)
