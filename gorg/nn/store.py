"""The variables that a module holds, and the arrays that are loaded into them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gorg.graph import values
from gorg.graph.node import Variable, refuse, type_of
from gorg.types import dtypes


class Parameter(Variable):
    """A float variable that is trained. Numbers and lists become f32, as layers' weights are.

    >>> gorg.nn.Parameter([1.0, 2.0])
    <parameter: f32[2]>
    """

    __slots__ = ()

    def __init__(self, value: Any, requires_grad: bool = True) -> None:
        array = values.as_array(value, "a parameter's value")
        if values.is_literal(value):
            array = values.fit_literal(array, dtypes.F32)
        if values.as_dtype(array.dtype).kind != "f":
            refuse(f"a Parameter holds floats, not {type_of(array)}; use a Buffer")
        super().__init__(array, None, trainable=True)
        self._is_frozen = not requires_grad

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
        if values.is_literal(value) and array.dtype.kind == "f":
            array = values.fit_literal(array, dtypes.F32)
        super().__init__(array.astype(values.as_dtype(array.dtype)), None, trainable=False)
        self.persistent = persistent

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer, (self.value,), (None, {"_name": self.name, "persistent": self.persistent})


class Skipped(NamedTuple):
    """What a load left out. An entry of the wrong shape or dtype is in both lists."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def as_entry(value: Any, name: str) -> np.ndarray:
    """An entry of a state dict as an array. Floats narrower than f32 are widened."""
    if isinstance(value, Variable):
        return value.value
    if hasattr(value, "detach"):  # PyTorch's tensor, which NumPy cannot read if it is bf16.
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).detach().cpu()
    if str(getattr(value, "dtype", None)) in ("float16", "bfloat16"):
        value = np.asarray(value, np.float32)
    return values.as_array(value, name)


def misfit(variable: Variable, given: Any, array: np.ndarray) -> str | None:
    """Why the variable cannot take what was `given`, which `as_entry` made into `array`."""
    host = variable._storage.host
    if values.is_literal(given):
        fits = host.dtype in values.literal_class(array)
    else:
        fits = dtypes.holds_exactly(host.dtype, array.dtype)
    if fits and array.shape == host.shape:
        return None
    found = f"{dtypes.NAMES.get(array.dtype, array.dtype)}{list(array.shape)}"
    return f"is {found}, and the model's is {variable.type}"
