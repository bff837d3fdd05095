"""The text of the user's program around a call into gorg, where there is any to be had."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings

from gorg.errors import Origin
from gorg.graph import guesses

_PLACE_COLUMN = 47
_WIDTH = 100
_MAX_QUOTED = 60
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
    return text(part and file.targets.get(part), _MAX_QUOTED)


def located(problem: str, origin: Origin | None = None) -> str:
    """A message's first line: the problem, and the user's line and expression."""
    guesses.note(problem)  # Every refusal passes here, even one that the user's code will catch.
    origin = origin or Origin.here()
    place = f"{origin}   {text(expression(origin), _MAX_QUOTED) or ''}".rstrip()
    line = f"{problem + '   ':{_PLACE_COLUMN}}{place}"
    return line if len(line) <= _WIDTH else f"{problem}\n  at {place}"


def heading(problem: str, origin: Origin | None = None) -> str:
    """The same, after the name of the function that the user called, if it has a public one."""
    origin = origin or Origin.here()
    is_public = origin.entry[:1].isalpha()
    return located(f"{origin.entry}: {problem}" if is_public else problem, origin)


def table(rows: list[tuple[str, str, str]]) -> list[str]:
    """Lines of the form `name : type     note`, in columns."""
    first, second = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return [f"  {name:{first}} : {kind:{second}}     {note}".rstrip() for name, kind, note in rows]
