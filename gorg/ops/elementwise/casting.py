"""Casts: the ones that users write, and the ones that promotion puts in front of an op.

An op takes operands of one dtype. Its function casts them to what a rule of `types/promotion.py`
gives, which is a variable under a constraint for as long as an operand's dtype is unknown.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, cast

import attrs
import numpy as np

from gorg.graph import hooks, values
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, adaptable, as_literal, as_node, holds_nodes, splat
from gorg.graph.op import Wording
from gorg.graph.reverse import require_type
from gorg.graph.symbolic import SymbolicSize
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, check_device
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.constraints import Obligations, Promotion
from gorg.types.dtypes import DType
from gorg.types.promotion import Known, Rule, Weak
from gorg.types.solver import solving
from gorg.types.terms import TensorType
from gorg.types.variables import DTypeVar, Element, assign, members, resolve_dtype

_WEAK = {weak.value: weak for weak in Weak}
# The operands for which a rule, or a Python number beside them, changes no dtype.
_USUAL = {
    Rule.QUOTIENT: dtypes.FLOAT,
    Rule.INEXACT: dtypes.FLOAT,
    Rule.NUMBER: dtypes.NUM,
    Weak.FLOAT: dtypes.FLOAT,
    Weak.INT: dtypes.NUM,
}
# In the order of NumPy's "same_kind" casts.
_KINDS = ({dtypes.BOOL}, dtypes.UNSIGNED, dtypes.SIGNED, dtypes.FLOAT, dtypes.COMPLEX)


@saved.op("Cast")
@attrs.frozen
class Cast(Primitive):
    signature = "a[..s] -> b[] -> b[..s]"
    is_speculatable = True
    _wording = Wording(is_cast=True)

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        return values.cast(x, dtypes.as_dtype(template.dtype))

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return astype(grad, inputs[0].dtype), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        return builder.map(shape, lambda index: x.at(index).cast(template.dtype))


def astype(x: Any, dtype: Any, *, copy: bool = True, device: None = None) -> Node:
    """`a[..s] -> b[..s]`. Floats saturate on the way to integers, and NaN gives 0.

    A real dtype takes the real part of a complex number. Nodes never change, so `copy` makes no
    difference.

    >>> gorg.evaluate(gorg.astype([np.nan, 1.9, 1e10], gorg.uint8))
    array([  0,   1, 255], dtype=uint8)
    """
    check_device(device)
    node = as_node(x)
    target = resolve_dtype(as_element(dtype))
    return node if node.dtype is target else Cast()(node, splat((), target))


def is_exact(node: Node) -> bool:
    """Whether it is already known to be bool or an integer."""
    return members(node.dtype) <= dtypes.BITS


def is_float(element: Element) -> bool:
    """Whether it is already known to be a float, real or complex, of whichever width."""
    return members(element) <= dtypes.INEXACT


def is_complex(node: Node) -> bool:
    """For code that has one form for each. A dtype that may still be either is made real."""
    if members(node.dtype) <= dtypes.COMPLEX:
        return True
    require_class(node, dtypes.ANY - dtypes.COMPLEX)
    return False


def is_float_dtype(dtype: Element) -> Node:
    """The same as a node, for a dtype that is not known yet."""
    return astype(astype(0.5, dtype), dtypes.BOOL)


def weak_type(value: Any) -> Weak | None:
    """That of a Python int, float or complex, or of a size or a node that stands for one."""
    if isinstance(value, Node | SymbolicSize):
        return value._weak
    # An instance of a subclass, such as an np.float64 or a bool, is an array to NumPy.
    return _WEAK.get(type(value))


def result_dtype(rule: Rule, operands: Iterable[Element | Weak]) -> Element:
    """What `rule` gives, or a variable that will be that once the operands are known."""
    given = frozenset(operands)
    if not any(isinstance(x, DTypeVar) for x in given):
        return rule(cast("frozenset[Known]", given))
    arrays = [x for x in given if not isinstance(x, Weak) and not _is_open_width(x)]
    result = DTypeVar()
    result.yields = not arrays
    promotion = Promotion(result, rule, given)
    usual = next((_USUAL[x] for x in _USUAL if x is rule or x in given), None)
    with solving(Obligations(Origin.here())) as solver:
        for variable in promotion.unknown:
            suggest(variable, usual)
        solver.require(promotion)
    # The constraint above stays, to tell the open widths what they have met.
    if any(map(_is_open_width, given)) and any(map(is_float, arrays)):
        return result_dtype(rule, [Weak.FLOAT if _is_open_width(x) else x for x in given])
    return resolve_dtype(result)


def open_width() -> DTypeVar:
    """The dtype of a float that yields to other floats, and becomes that of the ones it meets."""
    result = DTypeVar(dtypes.FLOAT)
    result.yields = True
    return result


def _is_open_width(operand: Element | Weak) -> bool:
    return isinstance(operand, DTypeVar) and operand.yields


def suggest(element: Element, usual: frozenset[DType] | None) -> None:
    """Name the class that it is taken to have, if nothing ever decides it."""
    if usual and isinstance(element, DTypeVar):
        assign(element, "usual", element.usual | {usual})


def converted(value: Any, dtype: Element) -> Node:
    """`astype`, except that a Python int must fit, as it must where it meets an array."""
    if weak_type(value) is None:
        return astype(value, dtype)
    if not isinstance(value, Node):
        return as_literal(value, dtype)
    result: Node = hooks.numbers.converted(value, dtype)
    return result


def promote(operands: Iterable[Any], rule: Rule = Rule.PROMOTE) -> list[Node]:
    """The operands of a ufunc, in the dtype that it computes in. Python numbers yield to arrays."""
    given = [x if weak_type(x) else as_node(x) for x in operands]
    kinds = [weak_type(x) or x.dtype for x in given]
    dtype = result_dtype(rule, kinds)
    pairs = zip(given, kinds, strict=True)
    return [x if kind is dtype else converted(x, dtype) for x, kind in pairs]


def promote_arrays(operands: Iterable[Any], rule: Rule = Rule.PROMOTE) -> list[Node]:
    """`promote`, for a function that first makes an array of each operand, as `np.dot` does."""
    return promote(map(as_node, operands), rule)


def as_float(x: Any) -> Node:
    """With f64 for bools and integers, as in `np.mean`."""
    return promote([x], Rule.QUOTIENT)[0]


def widened(x: Node) -> Node:
    """16-bit floats as f32, for a formula whose steps would overflow or add up their roundings."""
    return promote([x], Rule.ARITHMETIC)[0]


def require_class(x: Node, allowed: frozenset[DType]) -> None:
    if not members(x.dtype) <= allowed:
        wanted = TensorType(DTypeVar(allowed), x.type.shape)
        require_type(x, wanted, f"needs {hooks.messages.class_words(allowed)}, not {{}}")


def as_bool(x: Any) -> Node:
    """Whether each element is not zero."""
    node = as_node(x)
    suggest(node.dtype, frozenset([dtypes.BOOL]))
    return astype(node, dtypes.BOOL)


def accumulable(x: Any, dtype: Any) -> Node:
    """NumPy's rule: bools and small integers are summed in 64 bits."""
    return promote([x], Rule.SUM)[0] if dtype is None else astype(x, dtype)


def assigned(value: Any, dtype: Element) -> Node:
    """`value` for a place of `dtype`, cast as by `+=`: to any width, but to no lesser kind.

    If that cannot be, its dtype is left as it is, for the caller's own check of its type.
    """
    if weak_type(value) or (values.is_literal(value) and not holds_nodes(value)):
        return adaptable(value)
    node = as_node(value)
    pairs = itertools.product(members(node.dtype), members(dtype))
    is_safe = all(_kind(source) <= _kind(target) for source, target in pairs)
    return astype(node, dtype) if is_safe else node


def _kind(dtype: DType) -> int:
    return next(rank for rank, kind in enumerate(_KINDS) if dtype in kind)
