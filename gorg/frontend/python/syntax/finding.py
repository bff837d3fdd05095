"""The syntax tree of a function, if there is source that compiles to the very code that it runs."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeAlias

import attrs

Function: TypeAlias = ast.FunctionDef | ast.Lambda


@attrs.frozen
class Found:
    tree: Function
    statement: ast.stmt
    """The outermost one that holds it."""
    owner: str | None
    """The class whose name its private names take."""


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


class _File:
    def __init__(self, text: str, name: str) -> None:
        self._name = name
        self._module = ast.parse(text)
        self._by_line: dict[int, list[Found]] = {}
        self._codes: dict[tuple[ast.AST | None, int], list[CodeType]] = {}
        pending: list[tuple[ast.AST, ast.stmt, str | None]]
        pending = [(statement, statement, None) for statement in self._module.body]
        while pending:
            part, statement, owner = pending.pop()
            if isinstance(part, ast.FunctionDef | ast.Lambda):
                line = min(x.lineno for x in (part, *getattr(part, "decorator_list", ())))
                self._by_line.setdefault(line, []).append(Found(part, statement, owner))
            owner = part.name if isinstance(part, ast.ClassDef) else owner
            pending += ((child, statement, owner) for child in ast.iter_child_nodes(part))

    def find(self, code: CodeType) -> Found | None:
        named = (x for x in self._by_line.get(code.co_firstlineno, ()) if _may_be(x.tree, code))
        # Of lambdas that hold one another, the innermost that has all its instructions.
        found = max(named, key=lambda x: x.tree.col_offset, default=None)
        if found is None:
            return None
        # A notebook compiles each statement by itself, which can give other instructions.
        flags = code.co_flags & __future__.annotations.compiler_flag
        for statement in (None, found.statement):
            if any(_is_same(own, code) for own in self._compiled(statement, flags)):
                return found
        return None

    def _compiled(self, statement: ast.stmt | None, flags: int) -> list[CodeType]:
        if (statement, flags) not in self._codes:
            module = ast.Module([statement], []) if statement else self._module
            options = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(module, self._name, "exec", options, dont_inherit=True)
            self._codes[statement, flags] = list(codes_in(code))
        return self._codes[statement, flags]


_file = functools.lru_cache(maxsize=32)(_File)


def _may_be(tree: Function, code: CodeType) -> bool:
    if isinstance(tree, ast.FunctionDef):
        return tree.name == code.co_name
    body = tree.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans: list[Any] = [x for x in code.co_positions() if None not in x and x[2:] != (0, 0)]
    is_inside = (first <= (line, a) and (end, b) <= last for line, end, a, b in spans)
    return code.co_name == "<lambda>" and any(is_inside) and _holds_all(tree, spans)


def _holds_all(tree: ast.Lambda, spans: list[Any]) -> bool:
    first, last = (tree.lineno, tree.col_offset), (tree.end_lineno or 0, tree.end_col_offset or 0)
    return all(first <= (line, a) and (end, b) <= last for line, end, a, b in spans)


def _is_same(ours: CodeType, running: CodeType) -> bool:
    if (ours.co_name, ours.co_firstlineno) != (running.co_name, running.co_firstlineno):
        return False
    if ours == running:
        return True
    # pytest rewrites each `assert`, and keeps all that the source had.
    is_under_pytest = "@pytest_ar" in _words(running)
    return is_under_pytest and _words(ours) <= _words(running) | {"AssertionError"}


def _words(code: CodeType) -> set[Any]:
    codes = list(codes_in(code))
    floats = (x for part in codes for x in part.co_consts if isinstance(x, float))
    return {*floats, *(name for part in codes for name in part.co_names)}


def _texts(code: CodeType, names: dict[str, Any]) -> Iterator[str]:
    """What may have been compiled to give it."""
    file = code.co_filename
    yield "".join(linecache.getlines(file, names))
    linecache.checkcache(file)  # The module may have been loaded again since its lines were read.
    yield "".join(linecache.getlines(file, names))
    if file == "<string>" and "-c" in sys.orig_argv:
        # It may be a script's own option, and the last.
        yield from sys.orig_argv[sys.orig_argv.index("-c") + 1 :][:1]
    if file.startswith(("<stdin", "<python-input", "<console")):
        yield "".join(getattr(linecache, "_getlines_from_code", lambda _: ())(code))  # From 3.13.
        yield from _typed(code.co_name.strip("<>"))


def _typed(word: str) -> Iterator[str]:
    """The statements with that word in the prompt's history, the latest first."""
    history = sys.modules.get("readline")
    count = history.get_current_history_length() if history else 0
    lines: list[str] = []
    for position in range(count, 0, -1):
        lines.insert(0, history.get_history_item(position) or "")  # type: ignore[union-attr]
        if not lines[0][:1].isspace():
            text = "\n".join(lines) + "\n"
            yield from [text] * (word in text)
            above = history.get_history_item(position - 1) or ""  # type: ignore[union-attr]
            lines = lines if above.startswith("@") else []


def find(code: CodeType, names: dict[str, Any]) -> Found | None:
    """`names` are the function's globals, by which a loader may be found."""
    for text in filter(None, _texts(code, names)):
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            found = _file(text, code.co_filename).find(code)
            if found:
                return found
    return None
