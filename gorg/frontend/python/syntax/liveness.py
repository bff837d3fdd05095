"""Which names may still be read after a branch, or at the top of a loop. Only those are joined.

It is given statements that have no jumps.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gorg.frontend.python.syntax import trees
from gorg.frontend.python.syntax.exits import stops_of
from gorg.frontend.python.syntax.trees import loaded

Live = dict[ast.AST, set[str]]


def live_names(body: Sequence[ast.stmt]) -> Live:
    found: Live = {}
    _before(body, set(), found)
    # These may run at any later time.
    kinds = (*trees.FUNCTIONS, ast.ClassDef, ast.GeneratorExp)
    inner = [x for x in trees.in_scope(body) if isinstance(x, kinds) and not _is_used_up(x)]
    captured = set().union(*map(_captured, inner))
    return {statement: names | captured for statement, names in found.items()}


def _is_used_up(part: ast.AST) -> bool:
    return "is_consumed" in vars(part)


def _captured(part: ast.AST) -> set[str]:
    if isinstance(part, ast.Lambda):
        return loaded([part]) - trees.argument_names(part.args)
    if isinstance(part, ast.FunctionDef) and not trees.has(part, ast.Nonlocal):
        return loaded([part]) - trees.argument_names(part.args) - trees.assigned(part.body)
    return loaded([part])


def _before(block: Sequence[ast.stmt], live: set[str], found: Live | None) -> set[str]:
    for statement in reversed(block):
        live = _before_one(statement, live, found)
    return live


def _before_one(statement: ast.stmt, live: set[str], found: Live | None) -> set[str]:
    match statement:
        case ast.If(test, body, otherwise):
            if found is not None:
                found[statement] = live
            return loaded([test]) | _before(body, live, found) | _before(otherwise, live, found)
        case ast.For(_, head, body) | ast.While(head, body):
            each_turn = loaded([head]) if isinstance(statement, ast.While) else set()
            top = live | each_turn | stops_of(statement) | _before(body, set(), None)
            if found is not None:
                found[statement] = top
                _before(body, top, found)
            return top | loaded([head])
        case ast.With(items, body):
            inside = _before(body, live, found)
            # A manager that suppresses an error goes on from any statement.
            for part in found.keys() & trees.in_scope(body) if found else ():
                found[part] = found[part] | live  # type: ignore[index]
            return live | loaded(items) | inside
        case ast.Try(body, handlers, _, last):
            live = _before(last, live, found)
            for handler in handlers:
                live = live | loaded([handler.type]) | _before(handler.body, live, found)
            return live | _before(body, live, found)
        case ast.Match(subject, cases):
            heads = loaded([subject, *(x for case in cases for x in (case.pattern, case.guard))])
            return live.union(heads, *(_before(case.body, live, found) for case in cases))
        case ast.Assign(targets):
            return live - trees.assigned(targets) | loaded([statement])
    return live | loaded([statement])
