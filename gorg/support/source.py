"""The user's program around a call into gorg, where its text can be found."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from gorg.support.origins import Origin

UNKNOWN = object()

_MAX_NAME = 60
_CALLS = (
    ast.Call,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.Subscript,
    ast.Attribute,
    ast.AugAssign,
)


class _File:
    def __init__(self, text: str) -> None:
        # Filed by their ends: the span of a method call over several lines starts at the dot.
        self.calls: dict[tuple[int | None, int | None], list[ast.expr | ast.stmt]] = {}
        self.targets: dict[ast.AST, ast.expr] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return
        for part in ast.walk(tree):
            if isinstance(part, _CALLS):
                self.calls.setdefault((part.end_lineno, part.end_col_offset), []).append(part)
            elif isinstance(part, ast.Assign):
                self._assign(part.targets[0], part.value)
            elif isinstance(part, ast.AnnAssign) and part.value:
                self._assign(part.target, part.value)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name | ast.Attribute):
            self.targets[value] = target
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._assign(*pair)


_parsed = functools.lru_cache(maxsize=16)(_File)


def _find(origin: Origin) -> tuple[_File, ast.expr | ast.stmt | None]:
    file = _parsed("".join(linecache.getlines(origin.code.co_filename)))
    line, last_line, column, last_column = origin.span
    for part in file.calls.get((last_line, last_column), ()):
        if (part.lineno, part.col_offset) == (line, column):
            return file, part
        named = part.func if isinstance(part, ast.Call) else part
        if isinstance(named, ast.Attribute) and named.lineno != named.end_lineno == line:
            return file, part
    return file, None


def expression(origin: Origin) -> ast.expr | ast.stmt | None:
    """The call, operator or subscript that entered gorg."""
    return _find(origin)[1]


def text(part: ast.AST | None, limit: int) -> str | None:
    """One line of source, unless it is too long to be of use."""
    try:
        written = part and ast.unparse(part)
    except RecursionError:
        return None
    return written if written and len(written) <= limit else None


def assigned_name(origin: Origin) -> str | None:
    """`w` for the call in `w = gorg.variable(...)`."""
    file, part = _find(origin)
    return text(part and file.targets.get(part), _MAX_NAME)


def value_of(part: ast.expr, names: Mapping[str, Any]) -> Any:
    """The value of a constant, a name, or a module's attribute. Nothing else is safe to compute."""
    match part:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name, UNKNOWN)
        case ast.Attribute(owner, name):
            module = value_of(owner, names)
            if isinstance(module, ModuleType):
                return vars(module).get(name, UNKNOWN)
    return UNKNOWN
