"""What `variable.value` gives: a copy that nobody can edit in mistake for the variable."""

from __future__ import annotations

from typing import Any

import numpy as np

_IN_PLACE = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"


class Snapshot(np.ndarray):
    """It is read-only, so `w.value[0] = 1` raises. But `w.value -= step` assigns what the operator
    gives, and that is a new array. In all else it passes for a plain one."""

    __slots__ = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)


def _on_a_copy(name: str) -> Any:
    def method(self: Snapshot, other: Any) -> Any:
        return getattr(np.ndarray, name)(self if self.flags.writeable else self.copy(), other)

    return method


for _name in _IN_PLACE.split():
    setattr(Snapshot, f"__i{_name}__", _on_a_copy(f"__i{_name}__"))


def of(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array.view(Snapshot)
