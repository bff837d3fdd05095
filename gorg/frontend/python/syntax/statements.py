"""The body of each branch and loop as a function, which a hook may call, or trace and undo.

    if x > 0:               def %then():
        y = 1         =>        nonlocal y
                                y = 1
                            branch(x > 0, %then, None, lambda: (y,), lambda: ())

The last two operands hold the names that it assigns: those that are read later, and the others. A
generator keeps Python's own statements, since a `yield` cannot move.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from gorg.frontend.python.syntax import exits, liveness, trees
from gorg.frontend.python.syntax.expressions import (
    OPERATORS,
    Expressions,
    Unconvertible,
    pattern_of,
)
from gorg.frontend.python.syntax.trees import assign, at, hook, load

BLOCK = "%block"
"""What the name of each such function starts with."""

_LOOPS = (ast.For, ast.While)


class _Declarations(ast.NodeTransformer):
    """Takes `global` and `nonlocal` out, and the annotations of variables, which are never run."""

    def __init__(self) -> None:
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()

    def visit_Global(self, tree: ast.Global | ast.Nonlocal) -> ast.stmt:
        (self.globals if isinstance(tree, ast.Global) else self.nonlocals).update(tree.names)
        return at(tree, ast.Pass())

    visit_Nonlocal: Any = visit_Global

    def visit_AnnAssign(self, tree: ast.AnnAssign) -> ast.stmt:
        return at(tree, ast.Assign([tree.target], tree.value) if tree.value else ast.Pass())

    def visit_FunctionDef(self, tree: ast.stmt) -> ast.stmt:
        return tree

    visit_AsyncFunctionDef: Any = visit_FunctionDef
    visit_ClassDef: Any = visit_FunctionDef


class Statements(Expressions):
    _own: frozenset[str] = frozenset()
    _globals: frozenset[str] = frozenset()
    _live: liveness.Live | None = None
    """None in a generator."""

    def visit_FunctionDef(self, tree: ast.FunctionDef) -> ast.stmt:
        self._require_own(tree)
        self._defaults(tree.args)
        decorators = self._all(tree.decorator_list)
        tree.decorator_list = [hook(tree, "builtin.hooked", x) for x in decorators]
        before = dict(vars(self))
        tree.body = self._function(tree)
        vars(self).clear()
        vars(self).update(before)
        return tree

    def _function(self, tree: ast.FunctionDef) -> list[ast.stmt]:
        found = _Declarations()
        tree.body = [found.visit(statement) for statement in tree.body]
        shared = {name for x in ast.walk(tree) if isinstance(x, ast.Nonlocal) for name in x.names}
        if not any(isinstance(x, ast.Yield | ast.YieldFrom) for x in trees.in_scope(tree.body)):
            tree.body = exits.without_jumps(tree)
            self._live = liveness.live_names(tree.body)
        else:
            self._live = None
        arguments = trees.argument_names(tree.args)
        self._declared = frozenset(found.globals | found.nonlocals)
        self._globals = frozenset(found.globals)
        self._own = frozenset(arguments | trees.assigned(tree.body)) - self._declared
        self._visible = self._visible - self._globals | self._own
        self._instance = next((x.arg for x in (*tree.args.posonlyargs, *tree.args.args)), None)
        # An annotation makes a name local, though only the functions inside may assign to it.
        local = sorted(self._own - arguments)
        start: list[ast.stmt] = [ast.AnnAssign(trees.store(x), load("_"), None, 1) for x in local]
        if shared & self._own:
            start.append(ast.Expr(hook(tree, "access.enter", trees.cells(shared & self._own))))
        if tree.args.kwarg:
            start.append(ast.Expr(hook(tree, "access.display", load(tree.args.kwarg.arg))))
        return [*self._declarations(()), *start, *self._block(tree.body)]

    def _declarations(self, nonlocals: Iterable[str]) -> list[ast.stmt]:
        names = sorted({*nonlocals, *self._declared - self._globals})
        found: list[ast.stmt] = [ast.Nonlocal(names)] if names else []
        return found + [ast.Global(sorted(self._globals))] * bool(self._globals)

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        found = map(self.visit, statements)
        flat = [x for part in found for x in (part if isinstance(part, list) else [part])]
        return flat or [ast.Pass()]

    def _require_own(self, tree: ast.AST) -> ast.AST:
        if trees.assigned([tree]) & self._declared:
            raise Unconvertible
        return tree

    visit_Import: Any = _require_own
    visit_AsyncFunctionDef: Any = _require_own

    def visit_ImportFrom(self, tree: ast.ImportFrom) -> Any:
        module = "." * tree.level + (tree.module or "")
        package = load("__package__") if tree.level else None
        reads = (
            assign(
                tree, x.asname or x.name, hook(tree, "attributes.imported", module, package, x.name)
            )
            for x in tree.names
        )
        return [self._require_own(tree), *reads]

    def visit_ClassDef(self, tree: ast.ClassDef) -> ast.AST:
        """Its methods are rewritten when they are called. Its other values must read nothing."""
        assignments = (x for x in tree.body if isinstance(x, ast.Assign | ast.AnnAssign))
        values = [x.value for x in assignments if x.value]
        if any(isinstance(x, ast.Name) for value in values for x in ast.walk(value)):
            raise Unconvertible
        return self._require_own(tree)

    def visit_TryStar(self, tree: ast.stmt) -> ast.stmt:
        raise Unconvertible

    def _outlined(
        self, place: ast.AST, name: str, names: set[str], body: list[ast.stmt], *parameters: str
    ) -> ast.stmt:
        statements = [*self._declarations(names), *body]
        return at(place, trees.define(BLOCK + name, trees.parameters(*parameters), statements))

    def _names(self, tree: ast.stmt, parts: Sequence[ast.AST]) -> tuple[set[str], list[ast.expr]]:
        """Those that the parts assign, and the two functions that hold them."""
        assert self._live is not None
        names = trees.assigned(parts) & self._own - {exits.ITEM}
        live = self._live[tree]
        return names, [trees.cells(names & live), trees.cells(names - live)]

    def visit_If(self, tree: ast.If) -> Any:
        if self._live is None:
            tree.test = hook(tree.test, "operators.decided", self._test(tree.test))
            tree.body = self._block(tree.body)
            tree.orelse = self._block(tree.orelse)
            return tree
        names, cells = self._names(tree, [*tree.body, *tree.orelse])
        place = tree.test if hasattr(tree.test, "lineno") else tree
        test = self._test(tree.test)
        arms = [
            self._outlined(tree, name, names, self._block(body))
            for name, body in (("then", tree.body), ("else", tree.orelse))
        ]
        functions = load(f"{BLOCK}then"), load(f"{BLOCK}else")
        call = hook(place, "control.branches.branch", test, *functions, *cells)
        return [*arms, at(place, ast.Expr(call))]

    def visit_Step(self, tree: exits.Step) -> Any:
        names, cells = self._names(tree, tree.body)
        is_recovery = isinstance(tree, exits.Recovery)
        attempt = tree.test.elts[0] if isinstance(tree.test, ast.Tuple) else tree.test
        parameters = [exits.RETHROW] * is_recovery
        function = self._outlined(tree, "step", names, self._block(tree.body), *parameters)
        name = "control.attempts.recover" if is_recovery else "control.attempts.step"
        return [
            function,
            at(tree, ast.Expr(hook(tree, name, attempt, load(f"{BLOCK}step"), *cells))),
        ]

    visit_Recovery = visit_Step

    def _loop(self, tree: ast.For | ast.While, name: str, *operands: Any) -> ast.stmt:
        site = trees.site(tree, self._file)
        place = tree.iter if isinstance(tree, ast.For) else tree.test
        stops = trees.cells(exits.stops_of(tree))
        return at(place, ast.Expr(hook(place, f"control.loops.{name}", site, *operands, stops)))

    def visit_For(self, tree: ast.For) -> Any:
        iterable = self.visit(tree.iter)
        if self._live is None:
            tree.iter = hook(tree.iter, "sequences.elements", iterable, pattern_of(tree.target))
            tree.target = self.visit(tree.target)
            tree.body = self._block(tree.body)
            tree.orelse = self._block(tree.orelse)
            return tree
        names, cells = self._names(tree, tree.body)
        is_innermost = not any(isinstance(x, _LOOPS) for x in trees.in_scope(tree.body))
        body = self._outlined(tree, "body", names, self._block(tree.body), exits.ITEM)
        operands = vars(tree)["index"], is_innermost, iterable, load(f"{BLOCK}body"), *cells
        return [body, self._loop(tree, "for_loop", *operands)]

    def visit_While(self, tree: ast.While) -> Any:
        if self._live is None:
            return self.visit_If(tree)  # type: ignore[arg-type]
        names, cells = self._names(tree, [tree.test, *tree.body])
        asked = at(tree.test, ast.Return(self._test(tree.test)))
        test = self._outlined(tree, "test", names, [asked])
        body = self._outlined(tree, "body", names, self._block(tree.body))
        operands = load(f"{BLOCK}test"), load(f"{BLOCK}body"), *cells
        return [test, body, self._loop(tree, "while_loop", *operands)]

    def visit_Assign(self, tree: ast.Assign) -> Any:
        patterns = [*map(pattern_of, tree.targets)]
        value = self.visit(tree.value)
        if all(pattern is None for pattern in patterns):
            return at(tree, ast.Assign(self._all(tree.targets), value))
        found: list[ast.stmt] = [assign(tree, "%right", value)]
        for target, pattern in zip(tree.targets, patterns, strict=True):
            parts = hook(target, "sequences.unpacked", load("%right"), pattern)
            rests = [x.value for x in ast.walk(target) if isinstance(x, ast.Starred)]
            names = [x.id for x in rests if isinstance(x, ast.Name) and x.id in self._own]
            found.append(at(tree, ast.Assign([self.visit(target)], parts)))
            found += (at(tree, ast.Expr(hook(tree, "access.display", load(x)))) for x in names)
        return found

    def visit_AugAssign(self, tree: ast.AugAssign) -> Any:
        target = tree.target
        start: list[ast.stmt] = []
        new: ast.expr
        if isinstance(target, ast.Name):
            old = self.visit(at(target, load(target.id)))
            new = self.visit(target)
        else:
            is_item = isinstance(target, ast.Subscript)
            start.append(assign(tree, "%owner", self.visit(target.value)))
            if isinstance(target, ast.Subscript):
                start.append(assign(tree, "%key", self._key(target.slice)))
            else:
                start.append(assign(tree, "%key", self._mangled(target.attr)))
            name = "access.item" if is_item else "attributes.attribute"
            old = hook(target, name, load("%owner"), load("%key"))
            owner = hook(
                target, "access.Items" if is_item else "attributes.Attributes", load("%owner")
            )
            new = at(target, ast.Subscript(owner, load("%key"), ast.Store()))
        operator = OPERATORS[type(tree.op)]
        value = hook(tree, "operators.in_place", operator, old, self.visit(tree.value))
        return [*start, at(tree, ast.Assign([new], value))]

    def visit_Raise(self, tree: ast.Raise) -> ast.stmt:
        self.generic_visit(tree)
        tree.exc = tree.exc and hook(tree, "control.attempts.raised", tree.exc)
        return tree

    def visit_With(self, tree: ast.With) -> ast.AST:
        self.generic_visit(tree)
        for item in tree.items:
            manager = item.context_expr
            place = manager if hasattr(manager, "lineno") else tree
            item.context_expr = hook(place, "control.attempts.managed", manager)
        return tree

    def visit_Match(self, tree: ast.Match) -> ast.stmt:
        tree.subject = hook(tree.subject, "access.subject", self.visit(tree.subject))
        for case in tree.cases:
            self._require_own(case.pattern)
            case.guard = case.guard and hook(tree, "operators.decided", self._test(case.guard))
            case.body = self._block(case.body)
        return tree
