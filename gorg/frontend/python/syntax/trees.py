"""Small syntax trees, and the names in a tree.

No user can write the names that rewriting adds. `%name` is a variable of its own, and
`.module.name` is what that module of this package calls `name`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

_T = TypeVar("_T", bound=ast.AST)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def _expression(value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def at(place: ast.AST, tree: _T) -> _T:
    """Its new parts get that position too, once the whole function is done."""
    return ast.copy_location(tree, place)


def assign(place: ast.AST, name: str, value: Any) -> ast.Assign:
    return at(place, ast.Assign([store(name)], _expression(value)))


def hook(place: ast.AST, name: str, *operands: Any) -> ast.Call:
    return at(place, ast.Call(load(f".{name}"), [*map(_expression, operands)], []))


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def later(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(*names), body)


def group(parts: Iterable[Any]) -> ast.Tuple:
    return ast.Tuple([*map(_expression, parts)], ast.Load())


def cells(names: Iterable[str]) -> ast.Lambda:
    """A function whose closure has these variables, so that a hook can read and set them."""
    return later(group(map(load, sorted(names))))


def define(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    tree = ast.parse("def f(): pass").body[0]  # Its fields differ between versions of Python.
    assert isinstance(tree, ast.FunctionDef)
    tree.name = name
    tree.args = arguments
    tree.body = body
    return tree


def site(place: ast.stmt | ast.expr, file: str) -> ast.Constant:
    """What a loop is known by, from one trace to the next."""
    return ast.Constant(f"{file}:{place.lineno}:{place.col_offset}")


def in_scope(parts: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All of these, but for the insides of functions and classes."""
    pending = list(parts)
    while pending:
        part = pending.pop()
        yield part
        if not isinstance(part, (*FUNCTIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(part)


def assigned(parts: Iterable[ast.AST]) -> set[str]:
    """The names that these bind or delete, in their own scope."""
    found: set[str] = set()
    own: set[ast.AST] = set()
    for part in in_scope(parts):
        match part:
            case ast.comprehension(target):
                own.update(ast.walk(target))
            case ast.Name(name, ast.Store() | ast.Del()) if part not in own:
                found.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found.add(name)
            case ast.alias(name, alias):
                found.add(alias or name.partition(".")[0])
            case ast.ExceptHandler(_, str(name)) | ast.MatchAs(_, str(name)):
                found.add(name)
            case ast.MatchStar(str(name)) | ast.MatchMapping(_, _, str(name)):
                found.add(name)
            case ast.If() if hasattr(part, "flag"):
                found.add(part.flag)
    return found


def loaded(parts: Iterable[ast.AST | None]) -> set[str]:
    """The names that these may read, at any depth."""
    found = set()
    for part in (x for root in parts if root for x in ast.walk(root)):
        match part:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
            case ast.Nonlocal(names):
                found.update(names)
    return found


def has(part: ast.AST, *kinds: type) -> bool:
    return any(isinstance(x, kinds) for x in ast.walk(part))


def is_movable(part: ast.AST) -> bool:
    """Whether it would mean the same inside a lambda."""
    return not has(part, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


def argument_names(arguments: ast.arguments) -> set[str]:
    every = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
    return {x.arg for x in (*every, arguments.vararg, arguments.kwarg) if x}
