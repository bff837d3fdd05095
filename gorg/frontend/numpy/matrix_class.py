"""Arguments of the class `np.matrix`, whose `*` is a matrix product and whose rank is always 2.

Each is passed as a `Matrix`, which is a nest with one leaf, so it needs nothing of `jit` or of the
transforms. Whatever is not defined here is refused, since a node would give another result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg import tree
from gorg.diagnostics import layout
from gorg.errors import TypeCheckError
from gorg.graph.node import Node, as_node, refuse
from gorg.graph.protocols import Outranking

# A reduction along an axis keeps it. For the rest, a result with axes is a matrix.
_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all")
_METHODS = (
    "dot",
    "conj",
    "conjugate",
    "astype",
    "copy",
    "transpose",
    "reshape",
    "ravel",
    "flatten",
)
_ATTRIBUTES = ("T", "real", "imag", "shape", "ndim", "size", "dtype")
_FUNCTIONS = (np.dot, np.transpose, np.trace, np.linalg.inv, np.linalg.det)


def _plain(value: Any) -> Any:
    if isinstance(value, Matrix):
        return value.A
    return np.asarray(value) if isinstance(value, np.matrix) else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, tuple) and all(isinstance(x, Node) for x in value):
        return tuple(map(_wrapped, value))
    if not isinstance(value, Node) or not value.ndim:
        return value
    return Matrix(value[None] if value.ndim == 1 else value)


def _unsupported(what: str) -> NoReturn:
    """Not by `refuse`, which would try the operands as arrays, and so come here again."""
    advice = "convert it with np.asarray before the call"
    raise layout.located(TypeCheckError(f"{what} does not take an np.matrix", advice=[advice]))


@attrs.frozen(eq=False)
class Matrix(Outranking, np.lib.mixins.NDArrayOperatorsMixin):
    array: Any

    @property
    def _kind(self) -> type:
        return np.matrix

    def _as_array(self) -> Any:
        return self.A

    @property
    def A(self) -> Any:
        node = as_node(self.array)
        if node.ndim != 2:
            refuse(f"an np.matrix has two axes, and cannot be {node.type}")
        return node

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    @property
    def H(self) -> Any:
        return Matrix(self.A.conj().T)

    @property
    def I(self) -> Any:  # noqa: E743
        return Matrix(np.linalg.inv(self.A))

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            found = getattr(self.A, name)
            return Matrix(found) if name in ("T", "real", "imag") else found
        if name in _METHODS:
            return lambda *args: _wrapped(getattr(self.A, name)(*map(_plain, args)))
        if name in _REDUCTIONS:
            return lambda axis=None, **options: self._reduced(name, axis, options)
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        _unsupported(f".{name}")

    def _reduced(self, name: str, axis: Any, options: Mapping[str, Any]) -> Any:
        return _wrapped(getattr(self.A, name)(axis, keepdims=axis is not None, **options))

    def __len__(self) -> int:
        return len(self.A)

    def __getitem__(self, key: Any) -> Any:
        result = self.A[key]
        is_column = result.ndim == 1 and isinstance(key, tuple) and len(key) > 1
        is_column = is_column and not isinstance(key[1], slice) and np.ndim(key[1]) == 0
        return _wrapped(result[:, None] if is_column else result)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        _unsupported("an assignment to an element")

    def __iter__(self) -> Any:
        return map(_wrapped, self.A)

    def __mul__(self, other: Any) -> Any:
        other = _plain(other)
        return _wrapped(np.dot(self.A, as_node(other)[None] if np.ndim(other) == 1 else other))

    def __rmul__(self, other: Any) -> Any:
        return _wrapped(np.dot(_plain(other), self.A))

    def __pow__(self, count: Any) -> Any:
        return Matrix(np.linalg.matrix_power(self.A, count))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # `array * matrix` arrives as `np.multiply(array, matrix)`, which is another product.
        first = operands[0]
        is_ambiguous = ufunc is np.multiply and isinstance(first, np.ndarray) and first.ndim
        if method != "__call__" or "out" in options or is_ambiguous:
            _unsupported(f"this use of np.{ufunc.__name__}")
        return _wrapped(ufunc(*map(_plain, operands), **options))

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        if function.__name__ in _REDUCTIONS and args and args[0] is self:
            return getattr(self, function.__name__)(*args[1:], **keywords)
        if function not in _FUNCTIONS or keywords:
            _unsupported(f"np.{function.__name__}")
        return _wrapped(function(*map(_plain, args)))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        _unsupported("this function")

    def __bool__(self) -> bool:
        return bool(self.A)


def holds_any(leaves: Sequence[Any]) -> bool:
    return any(isinstance(leaf, np.matrix) for leaf in leaves)


def call(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A jitted or transformed function, with a `Matrix` for each `np.matrix`."""
    args, keywords = tree.map(
        lambda leaf: Matrix(np.asarray(leaf)) if isinstance(leaf, np.matrix) else leaf,
        (args, keywords),
    )
    return _restored(function(*args, **keywords))


def _restored(nest: Any) -> Any:
    if isinstance(nest, Matrix) and isinstance(nest.array, np.ndarray) and nest.array.ndim == 2:
        return nest.array.view(np.matrix)
    if isinstance(nest, Matrix) and isinstance(nest.array, np.ndarray | np.generic):
        return nest.array  # A Jacobian, say, has more axes than a matrix can.
    opened = tree.split(nest)
    return tree.shallow(nest).fill(map(_restored, opened[1])) if opened and opened[1] else nest
