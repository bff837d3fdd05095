"""Flags in place of jumps, so that each statement ends at its end and its state can be joined.

    for x in xs:                    %broke = False
        if x < 0:                   for x in xs:  # Until %broke.
            break           =>          if x < 0:
        total += x                          %broke = True
                                        if going(%broke):
                                            total += x

An exception that a `try` would catch is a flag too, which each simple statement there may set.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Sequence
from typing import TypeAlias

from gorg.frontend.python.syntax.trees import assign, at, group, hook, in_scope, later, load, store

RESULT = "%result"
ITEM = "%item"
RETHROW = "%rethrow"
_RETURNED = "%returned"

Flags: TypeAlias = frozenset[str]
_Lowered: TypeAlias = tuple[list[ast.stmt], Flags]
"""Statements, and the flags that they may have set."""


class Step(ast.If):
    """A simple statement inside a `try`. Its test is the attempt, and it may set `flag`."""

    flag: str


class Recovery(Step):
    """The handlers of a `try`, which run if `flag` has been set."""


def stops_of(loop: ast.For | ast.While) -> Flags:
    """The flags that end it."""
    return vars(loop)["stops"]  # type: ignore[no-any-return]


def without_jumps(function: ast.FunctionDef) -> list[ast.stmt]:
    body = function.body
    is_last = isinstance(body[-1], ast.Return)
    if not any(isinstance(x, ast.Return) for x in in_scope(body[:-1] if is_last else body)):
        return _Lowering().block(body[:-1] if is_last else body)[0] + body[-1:] * is_last
    end = body[-1]
    lowered, _ = _Lowering().block([*body, at(end, ast.Return(None))])
    start = [assign(end, _RETURNED, False), assign(end, RESULT, load(".control.shots.ANY"))]
    return [*start, *lowered, at(end, ast.Return(load(RESULT)))]


def _unless(place: ast.AST, flags: Flags, body: list[ast.stmt]) -> list[ast.stmt]:
    if not flags or not body:
        return body
    names = sorted(flags)
    known = [assign(place, name, False) for name in names]
    test = hook(place, "control.branches.going", *map(load, names))
    return [at(place, ast.If(test, [*known, *body], []))]


class _Lowering:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._loops: list[int] = []
        self._attempts: list[int] = []

    def block(self, statements: Sequence[ast.stmt]) -> _Lowered:
        done: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            lowered, flags = self._statement(statement)
            done += lowered
            if isinstance(statement, ast.Return | ast.Break | ast.Continue):
                return done, flags
            if flags and statements[position + 1 :]:
                rest, more = self.block(statements[position + 1 :])
                return done + _unless(statements[position + 1], flags, rest), flags | more
            if flags:
                return done, flags
        return done, frozenset()

    def _statement(self, statement: ast.stmt) -> _Lowered:
        match statement:
            case ast.Return(value):
                result = assign(statement, RESULT, value)
                done, flags = self._simple([result, assign(statement, _RETURNED, True)])
                return done, flags | {_RETURNED}
            case ast.Break() | ast.Continue():
                flag = f"%{type(statement).__name__.lower()}{self._loops[-1]}"
                return [assign(statement, flag, True)], frozenset([flag])
            case ast.Assert(test, message):
                error = ast.Call(load("AssertionError"), [message] if message else [], [])
                failing = ast.If(test, [ast.Pass()], [at(statement, ast.Raise(error))])
                return self._statement(at(statement, failing)) if __debug__ else ([], frozenset())
            case ast.If(test) | ast.For(_, test) if self._attempts and not _is_own(test):
                return self.block(self._hoisted(statement, test))
            case ast.If():
                return self._blocks(statement, [(statement, "body"), (statement, "orelse")])
            case ast.With():
                return self._blocks(statement, [(statement, "body")])
            case ast.Match(subject, cases) if all(_is_comparison(x.pattern) for x in cases):
                name = f"%subject{next(self._numbers)}"
                return self.block([assign(subject, name, subject), *_as_ifs(name, cases)])
            case ast.Match(_, cases):
                return self._blocks(statement, [(case, "body") for case in cases])
            case ast.For() | ast.While():
                return self._loop(statement)
            case ast.Try():
                return self._try(statement)
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                return [statement], frozenset()
        return self._simple([statement])

    def _hoisted(self, statement: ast.stmt, head: ast.expr) -> list[ast.stmt]:
        """Its first expression may raise too."""
        name = f"%head{next(self._numbers)}"
        if isinstance(statement, ast.If):
            statement.test = at(head, load(name))
            return [assign(head, name, at(head, Truth(ast.Not(), head))), statement]
        assert isinstance(statement, ast.For)
        statement.iter = at(head, load(name))
        return [assign(head, name, head), statement]

    def _simple(self, statements: list[ast.stmt]) -> _Lowered:
        if not self._attempts:
            return statements, frozenset()
        step = at(statements[0], Step(load(f"%try{self._attempts[-1]}"), statements, []))
        step.flag = f"%failed{self._attempts[-1]}"
        return [step], frozenset([step.flag])

    def _blocks(self, statement: ast.stmt, fields: Sequence[tuple[ast.AST, str]]) -> _Lowered:
        every: Flags = frozenset()
        for owner, field in fields:
            lowered, flags = self.block(getattr(owner, field))
            setattr(owner, field, lowered or [ast.Pass()] * (field == "body"))
            every |= flags
        return [statement], every

    def _loop(self, loop: ast.For | ast.While) -> _Lowered:
        number = next(self._numbers)
        broke, continued = f"%break{number}", f"%continue{number}"
        self._loops.append(number)
        body, flags = self.block(loop.body)
        self._loops.pop()
        if continued in flags:
            body.insert(0, assign(loop, continued, False))
        if isinstance(loop, ast.For):
            body.insert(0, at(loop.target, ast.Assign([loop.target], load(ITEM))))
            vars(loop)["index"] = loop.target.id if isinstance(loop.target, ast.Name) else "i"
            loop.target = store(ITEM)
        stops = flags - {continued}
        otherwise, more = self.block(loop.orelse)
        loop.body = body or [ast.Pass()]
        loop.orelse = []
        vars(loop)["stops"] = stops
        start = [assign(loop, broke, False)] * (broke in flags)
        return [*start, loop, *_unless(loop, stops, otherwise)], stops - {broke} | more

    def _try(self, statement: ast.Try) -> _Lowered:
        if not statement.handlers:
            return self._finally(statement)
        if statement.finalbody:
            inner = at(statement, ast.Try(statement.body, statement.handlers, statement.orelse, []))
            return self._try(at(statement, ast.Try([inner], [], [], statement.finalbody)))
        number = next(self._numbers)
        attempt, failed = f"%try{number}", f"%failed{number}"
        self._attempts.append(number)
        body, flags = self.block(statement.body)
        self._attempts.pop()
        kinds = [copy.deepcopy(x.type) or load("BaseException") for x in statement.handlers]
        begin = hook(
            statement, "control.attempts.Attempt", later(group(kinds)), later(load(failed))
        )
        watched = ast.With([ast.withitem(load(attempt))], body or [ast.Pass()])
        _, handling = self._blocks(statement, [(x, "body") for x in statement.handlers])
        rethrow = ast.Expr(ast.Call(load(RETHROW), [], []))
        handlers = at(statement, ast.Try([rethrow], statement.handlers, [], []))
        recovery = at(statement, Recovery(group([load(attempt), load(failed)]), [handlers], []))
        recovery.flag = failed
        # What the handlers do not catch goes to the `try` around this one.
        recovering, outer = self._simple([recovery])
        otherwise, more = self.block(statement.orelse)
        lowered = [
            assign(statement, failed, False),
            assign(statement, attempt, begin),
            at(statement, watched),
            *recovering,
            *_unless(statement, flags | outer | {failed}, otherwise),
        ]
        return lowered, flags - {failed} | handling | outer | more

    def _finally(self, statement: ast.Try) -> _Lowered:
        """A jump out of the body waits, and is dropped if the final block has its own."""
        _, waiting = self._blocks(statement, [(statement, "body")])
        final, own = self.block(statement.finalbody)
        number = next(self._numbers)
        kept = {flag: f"{flag} at {number}" for flag in sorted(waiting) if own}
        start = [assign(statement, name, load(flag)) for flag, name in kept.items()]
        start += [assign(statement, flag, False) for flag in kept]
        end: list[ast.stmt] = [assign(statement, flag, load(name)) for flag, name in kept.items()]
        statement.finalbody = [*start, *final, *_unless(statement, own, end)]
        return [statement], waiting | own


class Truth(ast.UnaryOp):
    """Whether its operand is true, whatever its `op`."""


def _is_comparison(pattern: ast.pattern) -> bool:
    """Whether it takes nothing apart and binds no name, so that an `if` can stand for it."""
    if isinstance(pattern, ast.MatchOr):
        return all(map(_is_comparison, pattern.patterns))
    is_wildcard = isinstance(pattern, ast.MatchAs) and pattern.name is None
    return is_wildcard or isinstance(pattern, ast.MatchValue | ast.MatchSingleton)


def _matches(name: str, pattern: ast.pattern) -> ast.expr:
    test: ast.expr = ast.Constant(True)
    match pattern:
        case ast.MatchOr(patterns):
            test = ast.BoolOp(ast.Or(), [_matches(name, x) for x in patterns])
        case ast.MatchValue(value):
            test = ast.Compare(load(name), [ast.Eq()], [value])
        case ast.MatchSingleton(constant):
            test = ast.Compare(load(name), [ast.Is()], [ast.Constant(constant)])
    return at(pattern, test)


def _as_ifs(name: str, cases: Sequence[ast.match_case]) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for case in reversed(cases):
        test = _matches(name, case.pattern)
        if case.guard:
            test = at(case.guard, ast.BoolOp(ast.And(), [test, case.guard]))
        found = [at(case.pattern, ast.If(test, case.body, found))]
    return found


def _is_own(head: ast.expr) -> bool:
    return isinstance(head, ast.Name) and head.id.startswith("%")
