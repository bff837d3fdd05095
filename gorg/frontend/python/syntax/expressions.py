"""Each expression as a call of a hook, at the position of the expression.

a.b[i] + f(x)    =>    binary("add", item(attribute(a, "b"), i), call(f, x))
"""

from __future__ import annotations

import ast
import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gorg.frontend.python.syntax import trees
from gorg.frontend.python.syntax.exits import Truth
from gorg.frontend.python.syntax.trees import at, group, hook, later, load

# fmt: off
OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}
_CONSUMERS = (
    "all", "any", "fromiter", "fsum", "list", "max", "min", "next", "prod", "sum", "tuple",
)
# fmt: on
_EMIT = "%emit"
_VALUE = "%value"


class Unconvertible(Exception):
    """The function looks at its own frame, or binds an outer name in a way that has no hook."""


def mark_consumed(tree: ast.AST) -> None:
    """The generator expressions that are used up at once, and so can be loops."""
    for part in ast.walk(tree):
        match part:
            case ast.Call(
                ast.Name(name) | ast.Attribute(_, name), [ast.GeneratorExp() as first, *_]
            ):
                if name in _CONSUMERS and _can_be_loop(first):
                    vars(first)["is_consumed"] = True


def _can_be_loop(tree: Any) -> bool:
    """A lambda would share its variable between the turns."""
    is_async = any(x.is_async for x in tree.generators)
    return trees.is_movable(tree) and not trees.has(tree, ast.Lambda) and not is_async


def pattern_of(target: ast.expr) -> Any:
    """How a target unpacks: a tuple with the same for each of its parts, or None, or "*"."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(pattern_of, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


class Expressions(ast.NodeTransformer):
    def __init__(self, file: str, owner: str | None) -> None:
        self._file = file
        self._owner = owner
        self._visible: frozenset[str] = frozenset()
        """The variables of the functions that are being rewritten."""
        self._declared: frozenset[str] = frozenset()
        """Those that the innermost calls global or nonlocal."""
        self._instance: str | None = None

    @contextlib.contextmanager
    def _with_names(self, names: Iterable[str]) -> Iterator[None]:
        before = self._visible, self._declared
        self._visible = self._visible.union(names)
        self._declared = self._declared.difference(names)
        try:
            yield
        finally:
            self._visible, self._declared = before

    def _all(self, parts: Iterable[Any]) -> list[Any]:
        return [None if part is None else self.visit(part) for part in parts]

    def visit_Name(self, tree: ast.Name) -> ast.expr:
        name = tree.id
        if name[0] == ".":
            return tree
        if not isinstance(tree.ctx, ast.Load):
            if name not in self._declared:
                return tree
            target = hook(tree, "access.Named", at(tree, later(load(name))))
            return at(tree, ast.Attribute(target, "value", tree.ctx))
        if name[0] == "%" or name in self._visible:
            return hook(tree, "access.local", tree, name)
        return hook(tree, "access.outer", at(tree, later(tree)))

    def _mangled(self, name: str) -> str:
        owner = (self._owner or "").lstrip("_")
        return f"_{owner}{name}" if owner and name[:2] == "__" != name[-2:] else name

    def visit_Attribute(self, tree: ast.Attribute) -> ast.expr:
        owner = self.visit(tree.value)
        name = self._mangled(tree.attr)
        if isinstance(tree.ctx, ast.Load):
            return hook(tree, "attributes.attribute", owner, name)
        target = hook(tree, "attributes.Attributes", owner)
        return at(tree, ast.Subscript(target, ast.Constant(name), tree.ctx))

    def _key(self, tree: ast.expr) -> ast.expr:
        return at(tree, ast.Subscript(load(".access.KEY"), self.visit(tree), ast.Load()))

    def visit_Subscript(self, tree: ast.Subscript) -> ast.expr:
        owner = self.visit(tree.value)
        if isinstance(tree.ctx, ast.Load):
            return hook(tree, "access.item", owner, self._key(tree.slice))
        target = hook(tree, "access.Items", owner)
        return at(tree, ast.Subscript(target, self.visit(tree.slice), tree.ctx))

    def visit_BinOp(self, tree: ast.BinOp) -> ast.expr:
        operands = self._all([tree.left, tree.right])
        return hook(tree, "operators.binary", OPERATORS[type(tree.op)], *operands)

    def visit_UnaryOp(self, tree: ast.UnaryOp) -> ast.expr:
        if isinstance(tree.op, ast.Not):
            return hook(tree, "operators.negation", self._test(tree.operand))
        if isinstance(tree.operand, ast.Constant):
            return tree
        return hook(tree, "operators.unary", OPERATORS[type(tree.op)], self.visit(tree.operand))

    def visit_Truth(self, tree: Truth) -> ast.expr:
        return self._test(tree.operand)

    def _test(self, tree: ast.expr) -> ast.expr:
        """Only its truth matters, so that `a and b` has one type whatever they are."""
        if isinstance(tree, ast.BoolOp):
            tree.values = [at(x, Truth(ast.Not(), x)) for x in tree.values]
        return hook(tree, "operators.truth", self.visit(tree))

    def visit_BoolOp(self, tree: ast.BoolOp) -> ast.expr:
        if not all(map(trees.is_movable, tree.values[1:])):
            return at(tree, ast.BoolOp(tree.op, self._all(tree.values)))
        name = "operators.both" if isinstance(tree.op, ast.And) else "operators.either"
        *others, result = self._all(tree.values)
        for value in reversed(others):
            result = hook(tree, name, value, later(result))
        return result  # type: ignore[no-any-return]

    def visit_Compare(self, tree: ast.Compare) -> ast.expr:
        is_movable = all(map(trees.is_movable, tree.comparators[1:]))
        left, *others = self._all([tree.left, *tree.comparators])
        if not is_movable:
            return at(tree, ast.Compare(left, tree.ops, others))
        names = [OPERATORS[type(op)] for op in tree.ops]
        further = (group([name, later(x)]) for name, x in zip(names[1:], others[1:], strict=True))
        return hook(tree, "operators.compare", names[0], left, others[0], *further)

    def visit_IfExp(self, tree: ast.IfExp) -> ast.expr:
        is_movable = trees.is_movable(tree.body) and trees.is_movable(tree.orelse)
        test = self._test(tree.test)
        arms = self._all([tree.body, tree.orelse])
        if not is_movable:
            return at(tree, ast.IfExp(test, *arms))
        return hook(tree, "control.branches.choose", test, *map(later, arms))

    def visit_Call(self, tree: ast.Call) -> ast.expr:
        match tree:
            case ast.Call(ast.Name("super"), [], []) if self._instance and self._owner:
                tree.args = [load("__class__"), load(self._instance)]
            case ast.Call(ast.Name("dir" | "globals" | "locals" | "vars"), []):
                raise Unconvertible
            case ast.Call(ast.Name("eval" | "exec"), [_], []):
                raise Unconvertible
            case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []):
                return hook(tree, "sequences.unzipped", *self._all([tree.func, rows]))
            case ast.Call(ast.Name("%rethrow")):
                return tree
            case ast.Call(ast.Name(name)) if name[0] == ".":
                return at(tree, ast.Call(tree.func, self._all(tree.args), []))
        call = hook(tree, "calls.call", *self._all([tree.func, *tree.args]))
        for keyword in tree.keywords:
            value = self.visit(keyword.value)
            keyword.value = value if keyword.arg else hook(value, "access.mapping", value)
        call.keywords = tree.keywords
        return call

    def visit_Starred(self, tree: ast.Starred) -> ast.expr:
        value = self.visit(tree.value)
        if isinstance(tree.ctx, ast.Load):
            value = hook(tree, "sequences.elements", value)
        return at(tree, ast.Starred(value, tree.ctx))

    def visit_YieldFrom(self, tree: ast.YieldFrom) -> ast.expr:
        return at(tree, ast.YieldFrom(hook(tree, "sequences.elements", self.visit(tree.value))))

    def visit_NamedExpr(self, tree: ast.NamedExpr) -> ast.expr:
        if tree.target.id in self._declared:
            raise Unconvertible
        return at(tree, ast.NamedExpr(tree.target, self.visit(tree.value)))

    def visit_List(self, tree: ast.List | ast.Set) -> ast.AST:
        self.generic_visit(tree)
        is_target = isinstance(tree, ast.List) and not isinstance(tree.ctx, ast.Load)
        return tree if is_target else hook(tree, "access.display", tree)

    visit_Set: Any = visit_List

    def visit_Dict(self, tree: ast.Dict) -> ast.expr:
        self.generic_visit(tree)
        pairs = zip(tree.keys, tree.values, strict=True)
        tree.values = [x if key else hook(x, "access.mapping", x) for key, x in pairs]
        return hook(tree, "access.display", tree)

    def visit_JoinedStr(self, tree: ast.JoinedStr) -> ast.expr:
        return hook(tree, "text.joined", *self._all(tree.values))

    def visit_FormattedValue(self, tree: ast.FormattedValue) -> ast.expr:
        conversion = chr(tree.conversion) if tree.conversion > 0 else ""
        value, specification = self._all([tree.value, tree.format_spec])
        return hook(tree, "text.formatted", value, conversion, specification or "")

    def visit_TemplateStr(self, tree: ast.expr) -> ast.expr:
        raise Unconvertible

    def _defaults(self, arguments: ast.arguments) -> None:
        arguments.defaults = self._all(arguments.defaults)
        arguments.kw_defaults = self._all(arguments.kw_defaults)

    def visit_Lambda(self, tree: ast.Lambda) -> ast.expr:
        self._defaults(tree.args)
        with self._with_names(trees.argument_names(tree.args) | trees.assigned([tree.body])):
            tree.body = self.visit(tree.body)
        return tree

    def visit_ListComp(self, tree: ast.ListComp) -> ast.expr:
        if _can_be_loop(tree):
            return hook(tree, "comprehensions.listed", self._loops(tree))
        return hook(tree, "access.display", self._native(tree))

    def visit_GeneratorExp(self, tree: ast.GeneratorExp) -> ast.expr:
        if "is_consumed" not in vars(tree):
            return hook(tree, "access.display", self._native(tree))
        loops = self._loops(copy.deepcopy(tree))
        return hook(tree, "comprehensions.Generator", loops, later(self._native(tree)))

    def visit_DictComp(self, tree: ast.DictComp | ast.SetComp) -> ast.expr:
        return hook(tree, "access.display", self._native(tree))

    visit_SetComp: Any = visit_DictComp

    def _native(self, tree: Any) -> Any:
        """Python runs its loops, and so needs to know their lengths and tests."""
        with contextlib.ExitStack() as scopes:
            for part in tree.generators:
                pattern = pattern_of(part.target)
                part.iter = hook(part.iter, "sequences.elements", self.visit(part.iter), pattern)
                scopes.enter_context(self._with_names(trees.assigned([part.target])))
                part.target = self.visit(part.target)
                part.ifs = [hook(x, "operators.decided", self._test(x)) for x in part.ifs]
            for field in ("elt", "key", "value"):
                if getattr(tree, field, None) is not None:
                    setattr(tree, field, self.visit(getattr(tree, field)))
        return tree

    def _loops(self, tree: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """A function that gives each element to its argument, as a function of nothing."""
        return later(self._nested(tree.generators, tree.elt), _EMIT)

    def _nested(self, generators: Sequence[ast.comprehension], element: ast.expr) -> ast.expr:
        if not generators:
            return at(element, ast.Call(load(_EMIT), [later(self.visit(element))], []))
        part = generators[0]
        target = part.target
        iterable = self.visit(part.iter)
        with self._with_names(trees.assigned([target])):
            body = self._nested(generators[1:], element)
            for test in reversed(part.ifs):
                body = hook(test, "comprehensions.when", self._test(test), later(body))
            if isinstance(target, ast.Name):
                function = later(body, target.id)
            else:
                value = hook(target, "sequences.unpacked", load(_VALUE), pattern_of(target))
                once = ast.ListComp(
                    body, [ast.comprehension(self.visit(target), group([value]), [], 0)]
                )
                function = later(ast.Subscript(once, ast.Constant(0), ast.Load()), _VALUE)
        name = target.id if isinstance(target, ast.Name) else "i"
        site = trees.site(part.iter, self._file)
        return hook(part.iter, "comprehensions.each", site, name, iterable, function, load(_EMIT))
