"""The built-in ops by the names that files know them by, and what their parameters may be.

An op is saved as the name of its class, with its fields by name. Those names are therefore part of
the format, and tests/compiler/saved/ops.txt pins them.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
import re
import string
import types
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

import gorg.ops
from gorg.errors import DATA_ERRORS
from gorg.graph.op import Op
from gorg.ir.gamma import MAX_POLYGAMMA
from gorg.ops import elementwise, random
from gorg.ops.windows import Slide
from gorg.types.terms import MAX_RANK

RECORDS: dict[str, type] = {"Slide": Slide}
"""The classes, other than ops, that the parameters of built-in ops are made of."""

_POLYGAMMAS = [f"polygamma{order + 1}" for order in range(MAX_POLYGAMMA)]

CHOICES: dict[tuple[str, str], Sequence[Any]] = {
    ("Convolution", "gives"): (0, 1, 2),
    ("Cumulate", "kind"): ("prod", "sum"),
    ("Elementwise", "name"): sorted({*elementwise.TABLE, *_POLYGAMMAS}),
    ("Gated", "name"): ("gelu", "gelu_tanh", "silu"),
    ("Pad", "mode"): ("constant", "edge", "reflect", "symmetric", "wrap"),
    ("Reduce", "kind"): ("max", "min", "prod", "sum"),
    ("Require", "error"): sorted(DATA_ERRORS),
    ("Sample", "name"): sorted(random._TABLE),
}

_MAX_WINDOW = 2**31 - 1  # So that a product of two still fits an index.
_MAX_LABEL = 51  # NumPy's einsum has no more.

_RANGES = {
    "axis": (-MAX_RANK, -1),
    "axes": (-MAX_RANK, -1),
    "rank": (0, MAX_RANK),
    "new_rank": (0, MAX_RANK),
    "order": (0, MAX_RANK - 1),
    "step": (1, 2**63 - 1),
    "ignored": (-(2**63), 2**63 - 1),
    "before": (-_MAX_WINDOW, _MAX_WINDOW),
    "after": (-_MAX_WINDOW, _MAX_WINDOW),
    **dict.fromkeys(("stride", "dilation", "taps", "groups"), (1, _MAX_WINDOW)),
    **dict.fromkeys(("left", "right", "result"), (0, _MAX_LABEL)),
}
"""Of each int in a parameter of that name. Any other is a count."""
_COUNT = (0, 2**63 - 1)


@functools.cache
def built_in() -> dict[str, type[Op]]:
    """Every class in `gorg.ops` that can be applied, and is not only the base of others."""
    modules = pkgutil.walk_packages(gorg.ops.__path__, "gorg.ops.")
    return {
        name: kind
        for module in modules
        for name, kind in vars(importlib.import_module(module.name)).items()
        if isinstance(kind, type) and issubclass(kind, Op) and kind.__module__ == module.name
        if any(method in vars(kind) for method in ("do", "run"))
    }


def parameters(op: Any) -> dict[str, Any]:
    """What its constructor takes. For a plain class, those are taken to be its attributes."""
    if attrs.has(type(op)):
        return {x.alias: getattr(op, x.name) for x in attrs.fields(type(op)) if x.init}
    if dataclasses.is_dataclass(op):
        return {x.name: getattr(op, x.name) for x in dataclasses.fields(op) if x.init}
    state = object.__getstate__(op)
    parts: Any = state if isinstance(state, tuple) else [state]  # Its dict, and then its slots.
    return {name: value for part in parts for name, value in (part or {}).items()}


_annotations = functools.cache(typing.get_type_hints)


def _has_type(value: Any, annotation: Any) -> bool:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is tuple:
        return type(value) is tuple and all(_has_type(item, parts[0]) for item in value)
    if kind in (types.UnionType, typing.Union):
        return any(_has_type(value, part) for part in parts)
    return type(value) is int if kind is int else isinstance(value, kind)


def checked(kind: type, given: Mapping[str, Any]) -> Any:
    """A built-in op or record, if each parameter has its declared type and is in range."""
    for name, value in given.items():
        least, greatest = _RANGES.get(name, _COUNT)
        items = value if isinstance(value, tuple) else [value]
        if name not in _annotations(kind):
            raise ValueError(f"{kind.__name__} has no parameter {name!r}")
        if (
            not _has_type(value, _annotations(kind)[name])
            or value not in CHOICES.get((kind.__name__, name), [value])
            or any(type(item) is int and not least <= item <= greatest for item in items)
        ):
            raise ValueError(f"the {name} of {kind.__name__} cannot be {value!r}")
    return kind(**given)


def _differ(items: Sequence[Any]) -> bool:
    return len(set(items)) == len(items)


def _ascend(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(set(axes))


def _is_permutation(op: Any, _: int) -> bool:
    kept = [k for k in op.order if k is not None]
    return op.count <= MAX_RANK and _differ(kept) and all(k < op.count for k in kept)


def _is_contraction(op: Any, _: int) -> bool:
    lists = op.left, op.right, op.result
    return all(map(_differ, lists)) and 1 not in Counter(sum(lists, ())).values()


def _has_windows(op: Any, _: int) -> bool:
    return 0 < len(op.slides) == len(op.taps) <= MAX_RANK


def _reads_only_values(template: str) -> bool:
    """A template could otherwise follow attributes such as `__class__` to any object at all."""
    return not any(
        re.search(r"\._|\.ctypes", field or "") or not _reads_only_values(specification or "")
        for _, field, specification, _ in string.Formatter().parse(template)
    )


def _is_printable(op: Any, operands: int) -> bool:
    kinds = [part.kind for part in (op.structure, *op.structure.children)]
    is_whole = op.count == operands == len(op.structure.names(""))
    return is_whole and kinds == [tuple, tuple, dict] and _reads_only_values(op.template)


_RULES: dict[str, Callable[[Any, int], bool]] = {
    "Concat": lambda op, operands: 0 < op.count == operands,
    "Contract": _is_contraction,
    "Convolution": lambda op, _: 0 < len(op.slides) <= 3,
    "Gather": lambda op, _: op.rank > 0,
    "Pad": lambda op, _: _differ(op.axes),
    "Print": _is_printable,
    "Put": lambda op, _: op.rank > 0,
    "Rearrange": _is_permutation,
    "Reduce": lambda op, _: _ascend(op.axes or ()),
    "Roll": lambda op, _: _differ(op.axes),
    "Scan": lambda op, operands: op.count is not None and op.carried + op.scanned < operands,
    "Standardise": lambda op, _: _ascend(op.axes),
    "Switch": lambda op, _: bool(op.arms) and op.selector.kind != "f",
    "While": lambda op, operands: not op.scanned and len(op.body.results) == op.carried < operands,
    **dict.fromkeys(("MaxPool", "Spread", "SumPool", "Winner"), _has_windows),
}
"""What an op's function sees to, and its scheme cannot say. Each also gets the operands' count."""


def make(name: str, given: Mapping[str, Any], operands: int) -> Op:
    if name not in built_in():
        raise ValueError(f"this release has no op {name!r}; if a later one wrote it, upgrade gorg")
    op: Op = checked(built_in()[name], given)
    if name in _RULES and not _RULES[name](op, operands):
        raise ValueError(f"{op!r} is not a valid op of {operands} operands")
    return op
