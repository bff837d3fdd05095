"""A function that calls hooks, with the globals, closure, defaults and positions of a plain one."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import importlib
import inspect
import types
import warnings
from types import CodeType, FunctionType
from typing import Any

from gorg.frontend.python.syntax import finding, trees
from gorg.frontend.python.syntax.expressions import Unconvertible, mark_consumed
from gorg.frontend.python.syntax.statements import BLOCK, Statements
from gorg.support import collector

_PACKAGE = __name__.rsplit(".", 2)[0]
_NAME = "%function"
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MAX_KEPT = 4096
# The last constant of rewritten code.
_IS_FUNCTION = "%is function"
_IS_BLOCK = "%is block"

_rewritten: dict[int, tuple[CodeType, CodeType | None]] = {}
"""By the id of the original, which is kept alive. Code from different files can be equal."""


def is_block(code: CodeType) -> bool:
    """Whether it is the body of a branch or a loop."""
    return code.co_consts[-1:] == (_IS_BLOCK,)


def is_rewritten(code: CodeType) -> bool:
    return code.co_consts[-1:] == (_IS_FUNCTION,) or is_block(code)


def converted(function: FunctionType) -> FunctionType | None:
    """None if it has no source. A function that rewritten code made is given back."""
    code = function.__code__
    if is_rewritten(code):
        return function
    if id(code) not in _rewritten:
        if len(_rewritten) >= _MAX_KEPT:
            _rewritten.clear()
        _rewritten[id(code)] = code, _rewrite(code, function.__globals__)
    new = _rewritten[id(code)][1]
    if new is None:
        return None
    own = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(own[name] if name in own else _hook(name) for name in new.co_freevars)
    result = FunctionType(new, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    result.__qualname__ = function.__qualname__
    return result


@functools.cache
def _hook(name: str) -> types.CellType:
    module, _, attribute = name.rpartition(".")
    with collector.paused():
        return types.CellType(getattr(importlib.import_module(module, _PACKAGE), attribute))


def _rewrite(code: CodeType, names: dict[str, Any]) -> CodeType | None:
    found = None if code.co_flags & _ASYNC else finding.find(code, names)
    if found is None:
        return None
    try:
        tree = _definition(copy.deepcopy(found.tree))
        mark_consumed(tree)
        Statements(code.co_filename, found.owner).visit(tree)
        module = _enclosed(tree, code.co_freevars, found.owner)
        flags = code.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore"):
            whole = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    except (Unconvertible, RecursionError):
        return None
    return _renamed(next(x for x in finding.codes_in(whole) if x.co_name == _NAME), code.co_name)


def _definition(tree: finding.Function) -> ast.FunctionDef:
    """Without what has been evaluated already: its decorators, defaults and annotations."""
    arguments = tree.args
    arguments.defaults = []
    arguments.kw_defaults = [None] * len(arguments.kwonlyargs)
    for part in ast.walk(arguments):
        if isinstance(part, ast.arg):
            part.annotation = None
    body = tree.body
    statements: Any = body if isinstance(body, list) else [trees.at(body, ast.Return(body))]
    return trees.at(tree, trees.define(_NAME, arguments, statements))


def _enclosed(tree: ast.FunctionDef, free: tuple[str, ...], owner: str | None) -> ast.Module:
    """Inside a function with its free variables and the hooks, and a class for private names."""
    used = {x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and x.id[0] == "."}
    outer: Any = trees.define("%outer", trees.parameters(*free, *sorted(used)), [tree])
    if owner:
        inner = outer
        outer = ast.parse("class C: pass").body[0]
        outer.name = owner
        outer.body = [inner]
        inner.body.insert(0, ast.Global([owner]) if owner not in free else ast.Pass())
    return ast.fix_missing_locations(ast.Module([outer], []))


def _renamed(code: CodeType, name: str) -> CodeType:
    """In a traceback, a block has the name of its function."""
    if code.co_flags & _ASYNC or not code.co_flags & inspect.CO_OPTIMIZED:  # A class's body.
        return code
    is_part = code.co_name.startswith(BLOCK)
    name = name if is_part or code.co_name == _NAME else code.co_name
    constants = (_renamed(x, name) if isinstance(x, CodeType) else x for x in code.co_consts)
    mark = _IS_BLOCK if is_part else _IS_FUNCTION
    return code.replace(co_name=name, co_qualname=name, co_consts=(*constants, mark))
