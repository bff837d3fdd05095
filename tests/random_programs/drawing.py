"""From a seed to a program.

The writer has no type rules. It runs each piece on the inputs of every call, and so NumPy says what
its dtype and shapes are. A name keeps one type on all paths, except `total`, which starts as 0.
"""

import ast
import contextlib
import itertools
import random
import re
import textwrap

import numpy as np

from tests.random_programs import grammar
from tests.random_programs.programs import (
    OUTSIDE_ARRAYS,
    OUTSIDE_NUMBERS,
    Program,
    compiled,
    draw_setups,
)

_ARGUMENTS = ["x", "y", "z", "m", "k", "s", "flag"]
_DTYPES = ["float64", "int64", "int32", "uint8", "bool", "float32"]
_MISFITS = (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError)


class Writer:
    def __init__(self, rng, setups, dtypes, writes_outside):
        self.rng = rng
        self.dtypes = dtypes
        # The names' values in each call. Only their types matter.
        self.worlds = [Program("", setups).prepared(call + 1) for call in range(len(setups))]
        for world in self.worlds:
            world.update(items=[], total=0)
        outside = rng.sample(OUTSIDE_ARRAYS, rng.randint(0, 2))
        outside += rng.sample(OUTSIDE_NUMBERS, rng.randint(0, 2))
        self.lists = ["items", "log"] if writes_outside else ["items"]
        self.fixed = set()  # Names that are never assigned.
        if not writes_outside:
            outside = [name + ".copy()" * (name in OUTSIDE_ARRAYS) for name in outside]
            self.fixed.update(outside)
        self.outside = outside
        self.names = list(outside)
        self.lengths = {}  # What each loop's counter stays below, in each call.
        self.numbers = itertools.count()
        self.pending = []  # The names that the statement in hand defines.
        self.depth = 0
        self.budget = rng.randint(4, 13)
        self.helpers = []
        self.calls = []
        self.result = None

    # Types

    def values(self, text):
        return [eval(compiled(text, "eval"), world) for world in self.worlds]

    def value(self, text):
        return eval(compiled(text, "eval"), self.worlds[0])

    def shapes(self, text):
        return [np.shape(value) for value in self.values(text)]

    def type(self, text):
        value = self.value(text)
        return type(value), np.result_type(value), self.shapes(text)

    def kind(self, text):
        return np.result_type(self.value(text)).kind

    def is_array(self, text):
        return isinstance(self.value(text), np.ndarray)

    def is_usable(self, text):
        arrays = [np.asarray(value) for value in self.values(text)]
        return all(a.size and a.ndim <= 2 and a.dtype in self.dtypes for a in arrays)

    # Forms

    def filled(self, form, subject=None):
        def fill(match):
            nonlocal subject
            name = match[1]
            if name in ("new", "counter"):
                self.pending.append(f"{'i' if name == 'counter' else 'v'}{next(self.numbers)}")
                return self.pending[-1]
            method = getattr(self, name)
            text = method(subject) if method.__code__.co_argcount > 1 else method()
            subject = subject or text
            return text

        return re.sub(r"\{(\w+)\}", fill, form)

    def first(self, draw, fits, attempts=12):
        for _ in range(attempts):
            with contextlib.suppress(*_MISFITS):
                text = draw()
                if fits(text):
                    return text
        raise LookupError("nothing fits")

    def expression(self, forms):
        self.depth += 1
        try:
            return self.first(lambda: f"({self.filled(self.rng.choice(forms))})", self.is_usable)
        finally:
            self.depth -= 1

    def is_leaf(self):
        return self.rng.random() < 0.5 + 0.25 * self.depth

    def name(self, fits):
        """Later names are likelier, so that what is defined gets used."""
        names = [name for name in self.names if fits(name)]
        return self.rng.choices(names, [1.4**place for place in range(len(names))])[0]

    # Arrays

    def viewed(self, base, forms):
        return self.first(
            lambda: base + self.filled(self.rng.choice(forms), base),
            lambda text: len(text) < 60 and self.is_array(text) and self.is_usable(text),
        )

    def array(self):
        text = self.name(self.is_array)
        while self.rng.random() < 0.3:
            text = self.viewed(text, grammar.VIEWS)
        return text

    def part(self):
        return self.viewed(self.array(), grammar.SUBSCRIPTS)

    def vector(self):
        return self.first(self.array, lambda text: self.value(text).ndim == 1)

    def matrix(self):
        return self.first(self.array, lambda text: self.value(text).ndim == 2)

    def array_name(self):
        return self.name(lambda name: self.is_array(name) and name not in self.fixed)

    def computed(self):
        return self.expression(grammar.ARRAYS)

    def made(self):
        return self.expression(grammar.MADE)

    def same(self, subject):
        return subject

    def peer(self, subject):
        """A view of the same shape, which often overlaps the subject."""
        shapes = self.shapes(subject)
        base = max((name for name in self.names if subject.startswith(name)), key=len, default="")
        path = subject.removeprefix(base)
        shifted = re.sub(r"1:(?=])|(?<=\W):-1", lambda m: ":-1" if m[0] == "1:" else "1:", path)

        def draw():
            other = self.name(self.is_array)
            return self.rng.choice([other, other + path, other + shifted, base + shifted])

        with contextlib.suppress(LookupError):
            return self.first(draw, lambda t: t != subject and self.shapes(t) == shapes, attempts=4)
        return f"{subject}[::-1]"

    def twin(self, subject):
        return self.first(lambda: self.peer(subject), lambda t: self.type(t) == self.type(subject))

    def like(self, subject):
        """What broadcasts to the subject."""
        forms = ["{scalar}", "{peer}", "{peer}", "{same}[0]"]
        if not self.is_leaf():
            forms = ["({peer} * {scalar})", "({peer} + {peer})", "np.sin({peer} * 1.0)"]
        return self.filled(self.rng.choice(forms), subject)

    def fresh(self, subject):
        text = f"({subject} + {self.like(subject)})"
        return self.first(lambda: text, lambda text: self.type(text) == self.type(subject), 1)

    def mask(self, subject):
        return f"({self.peer(subject)} {self.rng.choice('<>')} 0.3137)"

    def index(self, subject, axis=0):
        lengths = [shape[axis] for shape in self.shapes(subject)]
        counters = [name for name in self.names if name in self.lengths]
        inside = [name for name in counters if np.less_equal(self.lengths[name], lengths).all()]
        if inside and self.rng.random() < 0.8:
            return self.rng.choice(inside) + self.rng.choice(["", "", " - 1"])
        if self.is_leaf():
            return str(self.rng.randrange(-min(lengths), min(lengths)))
        return f"{self.name(self.is_integer)} % {subject}.shape[{axis}]"

    def column(self, subject):
        return self.index(subject, 1)

    def indices(self, subject):
        """They may repeat."""
        forms = ["[0, -1, 0]", "np.arange(0, len({same}), 2)", "[{index}, {index}]"]
        forms += ["(abs({vector} * 3.0) + 0.0137).astype(np.int64) % len({same})"]
        return self.filled(self.rng.choice(forms), subject)

    # Scalars

    def is_integer(self, text):
        return not self.is_array(text) and self.kind(text) in "iu"

    def literal(self):
        return self.rng.choice(["0", "1", "2", "3", "0.5", "1.25", "(-0.75)", "0.1", "True"])

    def scalar(self):
        if not self.is_leaf():
            return self.expression(grammar.SCALARS)
        chance = self.rng.random()
        if chance < 0.4:
            return self.expression(grammar.ELEMENTS)
        return self.literal() if chance < 0.55 else self.name(lambda n: not self.is_array(n))

    def real(self):
        return self.first(self.scalar, lambda t: self.kind(t) == "f" and re.search("[a-z]", t))

    def double(self):
        text = self.real()
        return text if np.result_type(self.value(text)) == np.float64 else f"float({text})"

    def integer(self):
        return self.first(self.scalar, self.is_integer)

    def variable(self):
        return self.name(lambda name: not self.is_array(name) and name not in self.fixed)

    def comparison(self):
        return self.expression(grammar.COMPARISONS)

    def condition(self):
        if "flag" in self.names and self.rng.random() < 0.15:
            return "flag"
        return self.expression(grammar.CONDITIONS)

    def castable(self, text, subject):
        """A float that is out of range has no defined value as an integer."""
        if self.kind(text) != "f":
            return text
        forms = {"f": "{}", "i": "({} + 0.0137)", "b": "({} > 0.3137)"}
        forms["u"] = "(abs({}) % 99.7 + 0.0137)"
        return forms[self.kind(subject)].format(text)

    def item(self, subject):
        return self.castable(self.scalar(), subject)

    def operand(self, subject):
        """An element's update would truncate a float, and might do so at a tie."""
        return self.scalar() if self.kind(subject) == "f" else self.integer()

    def stored(self, subject):
        return self.castable(self.like(subject), subject)

    def peer_stored(self, subject):
        return self.castable(self.peer(subject), subject)

    def typed(self, subject):
        """A scalar of exactly the subject's type."""
        text = self.item(subject)
        wanted = type(self.value(subject))
        if type(self.value(text)) is not wanted:
            text = f"{'np.' * issubclass(wanted, np.generic)}{wanted.__name__}({text})"
        return f"({text} % 11)" if wanted is int and ("*" in text or subject in text) else text

    def dtype(self):
        return "np." + self.rng.choice(self.dtypes)

    def float_dtype(self):
        return "np.float32" if "float32" in self.dtypes else "np.float64"

    # Statements

    def update(self, subject):
        others = {"f": ["-=", "*="], "b": ["^=", "|=", "&="]}
        return self.rng.choice(["+=", *others.get(self.kind(subject), ["+=", "-=", "*=", "^="])])

    def out(self):
        return self.filled(self.rng.choice(grammar.OUTS), self.array())

    def add_at(self):
        return self.filled("np.add.at({array}, {indices}, {typed_element})")

    def typed_element(self, subject):
        return self.typed(f"{subject}.flat[0]")

    def append(self):
        return f"{self.rng.choice(self.lists)}.append(np.float64({self.scalar()}))"

    def swap(self):
        one = self.name(lambda name: name not in self.fixed)
        wanted = self.type(one)
        other = self.name(lambda n: n != one and n not in self.fixed and self.type(n) == wanted)
        return f"{one}, {other} = {other}, {one}"

    def simple(self, forms, ending=""):
        """One of `forms` that runs, with the names that it defines added to the scope."""

        def draw():
            self.pending = []
            return self.filled(self.rng.choice(forms))

        def runs(text):
            # `True + True` is an int, which would change the type of a name.
            target = re.split(" [-+]= ", text)[0]
            if target in self.names and self.kind(target) == "b":
                return False
            for world in self.worlds:
                world.update(dict.fromkeys(self.pending, 0))
                exec(compiled(text + ending), world)
            return True

        text = self.first(draw, runs, attempts=100)
        self.names += self.pending
        return text

    def block(self, level, in_loop, ending):
        """Indented statements, whose names end with them."""
        names = list(self.names)
        count = self.rng.randint(1, 3)
        lines = [self.statement(level + 1, in_loop, ending) for _ in range(count)]
        self.names = names
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, level, in_loop, ending):
        """`ending` gives the text of a `return` from the function in hand."""
        self.budget -= 1
        weights = {"write": 10, "assignment": 4, "definition": 3, "exit": 0.3 + 2 * in_loop}
        if self.budget > 0 and level < 3:
            weights |= {"if": 3, "for": 3, "while": 1, "try": 0.4, "call": 1.5, "raise": 0.3}
        choice = self.rng.choices(list(weights), list(weights.values()))[0]
        while True:
            with contextlib.suppress(LookupError):
                return self.statement_of(choice, level, in_loop, ending)
            choice = "assignment"

    def statement_of(self, choice, level, in_loop, ending):
        def block(in_loop=in_loop):
            return self.block(level, in_loop, ending)

        def otherwise(chance):
            return f"\nelse:\n{block()}" if self.rng.random() < chance else ""

        match choice:
            case "write" if self.lengths.keys() & self.names and self.rng.random() < 0.6:
                return self.simple(grammar.INDEXED_WRITES)
            case "write" | "assignment" | "definition":
                return self.simple(getattr(grammar, choice.upper() + "S"))
            case "raise":
                return self.filled(self.rng.choice(grammar.RAISES))
            case "exit":
                jumps = in_loop and self.rng.random() < 0.8
                jump = self.rng.choice(["break", "continue"]) if jumps else ending()
                return f"if {self.condition()}:\n    {jump}"
            case "if":
                text = f"if {self.condition()}:\n{block()}"
                if self.rng.random() < 0.25:
                    text += f"\nelif {self.condition()}:\n{block()}"
                return text + otherwise(0.5)
            case "for":
                names = list(self.names)
                try:
                    text = f"{self.loop_header()}:\n{block(True)}"
                finally:
                    self.names = names
                return text + otherwise(0.15)
            case "while":
                turns = f"turns{next(self.numbers)}"
                test = f"{turns} < {self.rng.randint(2, 5)} and {self.condition()}"
                start = f"while {test}:\n"
                if self.rng.random() < 0.25:
                    start = f"while True:\n    if not ({test}):\n        break\n"
                return f"{turns} = 0\n{start}    {turns} += 1\n{block(True)}{otherwise(0.15)}"
            case "try":
                risk = textwrap.indent(self.filled(self.rng.choice(grammar.RAISES)), "    ")
                caught = "RuntimeError, AssertionError, IndexError, ZeroDivisionError, ValueError"
                text = f"try:\n{block()}\n{risk}\nexcept ({caught}):\n{block()}"
                if self.rng.random() < 0.2:
                    text += f"\nfinally:\n    {self.simple(grammar.WRITES)}"
                return text
            case "call":
                return self.call(level)

    def loop_header(self):
        header = self.simple(grammar.LOOPS, ": break")
        counter = self.pending[0]
        if counter.startswith("i"):
            self.fixed.add(counter)
            turns = header.partition(" in ")[2]
            if turns.startswith("enumerate"):
                turns = f"range(len{turns.removeprefix('enumerate')})"
            if "%" not in turns:
                self.lengths[counter] = self.values(f"max({turns}, default=0) + 1")
        return header

    # Functions

    def function(self, name, parameters, level, ending, count):
        """`self.names` holds what it can see. What it assigns of that is declared."""
        outer = [name for name in self.names if name.isidentifier()]
        self.names += parameters
        lines = ["total = 0"]
        while count(len(lines) - 1):
            lines.append(self.statement(level, False, ending))
        body = "\n".join([*lines, ending()])
        nodes = [node for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)]
        stored = {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
        for found in sorted(stored.intersection(outer)):
            body = f"{'global' if found in self.outside else 'nonlocal'} {found}\n{body}"
        return f"def {name}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"

    def call(self, level):
        """Of an earlier helper, or of a new one, which at the top level may be a closure."""
        if self.calls and self.rng.random() < 0.5:
            name, array_type, scalar = self.rng.choice(self.calls)
            array = self.first(self.array, lambda text: self.type(text) == array_type)
            return f"total += {name}({array}, {self.typed(scalar)})"
        number = next(self.numbers)
        name, parameters = f"helper{number}", [f"a{number}", f"b{number}"]
        arguments = [self.array(), self.scalar()]
        for world in self.worlds:
            exec(f"{', '.join(parameters)} = {', '.join(arguments)}", world)
        is_closure = level == 0 and self.rng.random() < 0.5
        names, lists, calls = self.names, self.lists, self.calls
        self.names = list(names if is_closure else self.outside)
        if not is_closure:
            self.lists, self.calls = lists[1:], []
        count = self.rng.randint(1, 3)
        text = self.function(name, parameters, 1, lambda: "return total * 1.0", count.__gt__)
        self.names, self.lists = names, lists
        self.calls = [*calls, (name, self.type(parameters[0]), parameters[1])]
        call = f"total += {name}({', '.join(arguments)})"
        if is_closure:
            return f"{text}\n{call}"
        self.helpers.append(text)
        return call

    def main(self):
        def ending():
            """The first `return` settles the results, from names that every later one can see."""
            if self.result is None:
                names = [name for name in scope if name not in self.outside]
                self.result = ", ".join(["return total * 1.0, sum(items) * 1.0", *names])
            return self.result

        def has_room(done):
            scope[:] = self.names
            return self.budget > 0

        scope = []
        text = self.function("f", self.rng.sample(_ARGUMENTS, len(_ARGUMENTS)), 0, ending, has_room)
        text = text.replace("\n    total = 0", "\n    items = []\n    total = 0", 1)
        if "items.append" not in text:
            text = text.replace("\n    items = []", "").replace(", sum(items) * 1.0", "")
        for name in _ARGUMENTS[1:]:
            if not re.search(rf"^ (?! *return ).*\b{name}\b", text, re.MULTILINE):
                text = re.sub(rf"\b{name}, |, {name}\b", "", text)
        return ast.unparse(ast.parse("\n".join([*self.helpers, text])))


def drawn(seed):
    """Three seeds in ten are also differentiated, and one in ten is mapped."""
    rng = random.Random(seed)
    transform = {0: "grad", 3: "grad", 6: "grad", 9: "vmap"}.get(seed % 10)
    has_singles = transform != "grad" and rng.random() < 0.5  # Differences need doubles.
    dtypes = _DTYPES if has_singles else _DTYPES[:-1]
    setups = draw_setups(rng, dtypes)
    with np.errstate(all="ignore"):
        source = Writer(rng, setups, dtypes, transform != "vmap").main()
    return Program(source, setups, transform)
