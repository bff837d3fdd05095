"""The variables that a module holds."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from gorg.frontend import freezing
from gorg.graph import values
from gorg.graph.node import Variable, refuse, type_of
from gorg.types import dtypes


def _single(literal: np.ndarray) -> np.ndarray:
    is_real = dtypes.F32 in values.literal_class(literal)
    return values.fit_literal(literal, dtypes.F32 if is_real else dtypes.C64)


class Parameter(Variable):
    """A variable that is trained. Numbers and lists become f32, as layers' weights are, or c64.

    >>> gorg.nn.Parameter([1.0, 2.0])
    <parameter: f32[2]>
    """

    __slots__ = ()

    def __init__(self, value: Any, requires_grad: bool = True) -> None:
        array = values.as_array(value, "a parameter's value")
        if values.is_literal(value):
            array = _single(array)
        if values.as_dtype(array.dtype) not in dtypes.INEXACT:
            refuse(f"a Parameter holds floats, not {type_of(array)}; use a Buffer")
        super().__init__(array, None, trainable=True)
        self._is_frozen = not requires_grad

    def freeze(self) -> Self:
        """Leave it out of later `minimize` calls."""
        freezing.set_frozen(self, True)
        return self

    def unfreeze(self) -> Self:
        """Put it back into later `minimize` calls."""
        freezing.set_frozen(self, False)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.value, self.trainable), (None, {"_name": self.name})


class Buffer(Variable):
    """A variable that is never trained. It is in the state dict, unless `persistent=False`.

    >>> gorg.nn.Buffer(np.zeros(3, np.int64)).trainable
    False
    """

    __slots__ = ("persistent",)

    def __init__(self, value: Any, *, persistent: bool = True) -> None:
        array = values.as_array(value, "a buffer's value")
        if values.is_literal(value) and array.dtype.kind in "fc":
            array = _single(array)
        super().__init__(array.astype(values.as_dtype(array.dtype)), None, trainable=False)
        self.persistent = persistent

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer, (self.value,), (None, {"_name": self.name, "persistent": self.persistent})


def is_saved(variable: Variable) -> bool:
    return not isinstance(variable, Buffer) or variable.persistent


def joined(path: str, name: object) -> str:
    """The dotted name of a part of the module at `path`."""
    return f"{path}.{name}" if path else str(name)
