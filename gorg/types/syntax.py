"""Reading types and schemes from text.

scheme    = ["forall" binder {"," binder} "."] type "->" type {"->" type} ["where" conditions]
binder    = letter [":" (class | dtype) {"|" (class | dtype)}]
type      = dtype shape | "(" types ")" | "{" key ":" type, ... "}"
shape     = "[" [".." name] sizes "]"
condition = shape "=" ("broadcast" | "matmul") "(" shapes ")"
          | dtype "=" rule "(" dtypes, "int", "float" and "complex" ")"
          | size ("=" | ">=" | "<=" | ">" | "<") size
size      = ints, names, "_" and "?1" under + - * // %, min(a, b) and max(a, b)
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from gorg.errors import TypeCheckError
from gorg.support.origins import Origin
from gorg.types import dtypes, sizes
from gorg.types.constraints import Broadcast, Comparison, Constraint, Product, Promotion
from gorg.types.promotion import Rule, Weak
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size, Symbol
from gorg.types.terms import MAX_RANK, NestType, Shape, TensorType, Type
from gorg.types.variables import DTypeVar, Element, RowVar, SizeVar

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\?\d+|\w+|->|\.\.|//|>=|<=|==|\S')
_MAX_NESTING = 50
_MAX_TERMS = 4096
_RULES = {rule.value: rule for rule in Rule}
_WEAK = {str(weak): weak for weak in Weak}
_T = TypeVar("_T")


def parse(text: str) -> Any:
    """Read a type, or a scheme if the text has an arrow. `str` writes what parses back equal.

    >>> gorg.types.parse("f32[batch, h + 1 + 2*h]")
    f32[batch, 3*h + 1]
    >>> gorg.types.parse("forall a: Float. a[..s, n] -> (a[..s], i64[..s])")
    forall a: Float. a[..s, n] -> (a[..s], i64[..s])
    """
    if not isinstance(text, str):
        raise TypeCheckError(f"expected a type string such as 'f32[n, 3]', found {text!r}")
    if "->" in _TOKEN.findall(text):
        return parse_scheme(text)
    parser = _Parser(text, quantify=False)
    return parser.finish(parser.type())


@functools.lru_cache(maxsize=4096)
def parse_scheme(text: str) -> Scheme:
    """Schemes can be shared, because their variables are only ever copied."""
    parser = _Parser(text, quantify=True)
    return parser.finish(parser.scheme())


def parse_size(text: str) -> Size:
    parser = _Parser(text, quantify=False)
    return parser.finish(parser.size())


def parse_saved(text: str, local: Callable[[str], Size]) -> Any:
    """A type or a size from a file, where `local` gives what a name such as `?1` stands for."""
    parser = _Parser(text, quantify=False, local=local)
    return parser.finish(parser.type() if "[" in text else parser.size())


class _Parser:
    def __init__(
        self, text: str, quantify: bool, local: Callable[[str], Size] | None = None
    ) -> None:
        self.text = text
        self.local = local or (lambda name: self.sizes.setdefault(name, SizeVar(name)).size)
        """In a signature, a size from data is whatever the body makes it."""
        self.quantify = quantify
        """Whether the names of sizes are variables, as in a scheme, and not symbols."""
        self.tokens = [(match.group(), match.start()) for match in _TOKEN.finditer(text)]
        self.tokens.append(("", len(text)))
        self.position = 0
        self.depth = 0
        self.dtypes: dict[str, DTypeVar] = {}
        self.rows: dict[str, RowVar] = {}
        self.sizes: dict[str, SizeVar] = {}

    @property
    def next(self) -> str:
        return self.tokens[self.position][0]

    def fail(self, expected: str) -> NoReturn:
        token, column = self.tokens[self.position]
        found = repr(token) if token else "the end"
        raise TypeCheckError(
            f"cannot read this type: expected {expected}, found {found}   {Origin.here()}"
            f"\n  {self.text}\n  {' ' * column}^"
        )

    def take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1][0]

    def accept(self, token: str) -> bool:
        if self.next != token:
            return False
        self.position += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(repr(token))

    def name(self, what: str) -> str:
        return self.take() if self.next.isidentifier() else self.fail(what)

    def finish(self, result: _T) -> _T:
        return self.fail("the end") if self.next else result

    def until(self, closer: str, item: Callable[[], _T]) -> list[_T]:
        """Items with commas between them. Every way to nest passes through here."""
        self.depth += 1
        if self.depth > _MAX_NESTING:
            self.fail(f"at most {_MAX_NESTING} levels of brackets")
        items = []
        while not self.accept(closer):
            items.append(item())
            if self.next != closer and not self.accept(","):
                self.fail(f"',' or {closer!r}")
        self.depth -= 1
        return items

    def scheme(self) -> Scheme:
        if self.accept("forall"):
            self.until(".", self.binder)
        parts = [self.type()]
        while self.accept("->"):
            parts.append(self.type())
        if len(parts) == 1:
            self.fail("'->'")
        conditions = [self.condition()] if self.accept("where") else []
        while conditions and self.accept(","):
            conditions.append(self.condition())
        *parameters, result = parts
        match parameters:
            case [NestType((), None)]:
                parameters = []
        return Scheme.generalize(parameters, result, conditions)

    def binder(self) -> None:
        name = self.name("a variable")
        if self.accept(":"):
            allowed = self.members()
            while self.accept("|"):
                allowed |= self.members()
            self.dtypes[name] = DTypeVar(allowed, name)

    def members(self) -> frozenset[dtypes.DType]:
        if self.next in dtypes.BY_NAME:
            return frozenset([dtypes.BY_NAME[self.take()]])
        if self.next not in dtypes.CLASSES:
            self.fail(f"a class ({', '.join(dtypes.CLASSES)}) or a dtype")
        return dtypes.CLASSES[self.take()]

    def type(self) -> Type:
        if self.accept("("):
            return NestType(tuple(self.until(")", self.type)))
        if self.accept("{"):
            fields: dict[str, Type] = {}
            self.until("}", lambda: self.field(fields))
            return NestType.record(fields)
        return TensorType(self.dtype(), self.shape())

    def field(self, fields: dict[str, Type]) -> None:
        try:
            key = self.next if self.next.isidentifier() else json.loads(self.next)
        except ValueError:
            self.fail("a key")
        if not isinstance(key, str) or key in fields:
            self.fail("a key that is not yet used")
        self.take()
        self.expect(":")
        fields[key] = self.type()

    def dtype(self) -> Element:
        if self.next in dtypes.BY_NAME:
            return dtypes.BY_NAME[self.take()]
        # A variable is one letter, so that f8 is an error. `str` goes on with a1 after the last.
        if not re.fullmatch(r"[A-Za-z]|a[0-9]+", self.next):
            self.fail(f"a dtype ({dtypes.NAMES_IN_BRIEF}, or one letter)")
        name = self.take()
        return self.dtypes.setdefault(name, DTypeVar(name=name))

    def shape(self) -> Shape:
        self.expect("[")
        row = None
        if self.accept(".."):
            name = self.name("a name for the leading axes")
            row = RowVar() if name == "_" else self.rows.setdefault(name, RowVar(name))
            if self.next != "]":
                self.expect(",")
        found = self.until("]", self.axis)
        if len(found) > MAX_RANK:
            self.fail(f"at most {MAX_RANK} axes before this")
        return Shape(tuple(found), row)

    def axis(self) -> Size:
        start = self.position
        size = self.size()
        if sizes.is_nonnegative(-size - 1):
            self.position = start
            self.fail("a size that is not negative (write _ to have one inferred)")
        return size

    def condition(self) -> Constraint:
        if self.next == "[":
            return self.shape_condition()
        match [token for token, _ in self.tokens[self.position + 1 : self.position + 4]]:
            case ["=", rule, "("] if rule in _RULES:
                return self.promotion()
        left = self.size()
        if self.next not in ("=", "==", ">=", "<=", ">", "<"):
            self.fail("a comparison")
        operator = self.take()
        right = self.size()
        if operator[0] == "=":
            return Comparison(left, "=", right)
        greater, lesser = (left, right) if operator[0] == ">" else (right, left)
        is_strict = operator in ("<", ">")
        return Comparison(greater, ">=", lesser + 1 if is_strict else lesser)

    def shape_condition(self) -> Broadcast | Product:
        result = self.shape()
        self.expect("=")
        is_product = self.accept("matmul")
        if not is_product:
            self.expect("broadcast")
        self.expect("(")
        operands = self.until(")", self.shape)
        if not is_product:
            return Broadcast(result, tuple(operands))
        return Product(result, *operands) if len(operands) == 2 else self.fail("two shapes before")

    def promotion(self) -> Promotion:
        result = self.dtype()
        self.expect("=")
        rule = _RULES[self.take()]
        self.expect("(")
        operands = self.until(")", self.operand) or self.fail("dtypes in the brackets before")
        return Promotion(result, rule, frozenset(operands))

    def operand(self) -> Element | Weak:
        return _WEAK[self.take()] if self.next in _WEAK else self.dtype()

    def size(self) -> Size:
        parts = [self.term()]
        while self.next in ("+", "-"):
            parts.append(self.term() if self.take() == "+" else -self.term())
        return sizes.total(parts)

    def term(self) -> Size:
        result = -self.factor() if self.accept("-") else self.factor()
        while self.next in ("*", "//", "%"):
            operator = self.take()
            start = self.position
            right = self.factor()
            if operator != "*" and right == 0:
                self.position = start
                self.fail("a divisor that is not 0")
            if len(sizes.terms(result)) * len(sizes.terms(right)) > _MAX_TERMS:
                self.fail(f"a product of at most {_MAX_TERMS} terms before this")
            if operator == "*":
                result = result * right
            else:
                result = result // right if operator == "//" else result % right
                self.limit_nesting(result)
        return result

    def limit_nesting(self, size: Size) -> Size:
        """`a//b//c` nests without a bracket, and the algebra recurses on nested sizes."""
        if any(atom.nesting >= _MAX_NESTING for atom in sizes.compounds(size)):
            self.fail(f"at most {_MAX_NESTING} nested divisions, minima and maxima before this")
        return size

    def factor(self) -> Size:
        if re.fullmatch("[0-9]{1,19}", self.next):
            return int(self.take())
        if self.accept("("):
            inner = self.until(")", self.size)
            return inner[0] if len(inner) == 1 else self.fail("one size in the brackets before")
        if re.fullmatch(r"\?\d+", self.next):
            return self.local(self.take())
        name = self.name("a size")
        if name in ("min", "max") and self.accept("("):
            operands = self.until(")", self.size) or self.fail(f"sizes in the {name} before")
            choose = sizes.minimum if name == "min" else sizes.maximum
            return functools.reduce(lambda a, b: self.limit_nesting(choose(a, b)), operands)
        if name == "_":
            return SizeVar().size
        if re.fullmatch(r"_\d+", name):
            return self.sizes.setdefault(name, SizeVar()).size
        if self.quantify:
            return self.sizes.setdefault(name, SizeVar(name)).size
        return Symbol(name).size
