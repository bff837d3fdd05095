"""A program and its inputs, both as source text, and how to make it smaller."""

import ast
import functools
import linecache
import re
import textwrap
import zlib

import attrs

PRELUDE = """\
import math
import numpy as np

class Box:
    pass

box, state, log, kept = Box(), {}, [], {}

def values(seed, shape, dtype="float64"):
    drawn = np.random.default_rng(seed).uniform(-2, 2, shape)
    by_kind = {"f": drawn, "i": 3 * drawn, "u": 60 * abs(drawn), "b": drawn > 0}
    return by_kind[dtype[0]].astype(dtype)

"""

OUTSIDE_ARRAYS = ["table", "box.buffer", "state['array']"]
OUTSIDE_NUMBERS = ["rate", "box.gain", "state['count']"]

# How the arguments x and y lie in memory. The first is the likeliest.
_LAYOUTS = [
    "base = x = values({0}, {n}); y = values({1}, {n})",
    "base = values({0}, 2 * {n}); x = base[::2]; y = values({1}, {n})[::-1]",
    "base = values({0}, ({n}, 2)); x, y = base.T",
    "base = values({0}, {n} + 1); x = base[1:]; y = base[:-1]",
    "base = x = values({0}, {n}); y = x[::-1]",
    "base = x = y = values({0}, {n})",
]

_BLOCKS = ("body", "orelse", "finalbody")

# What a script ends with, to show a transform. `checking.py` has the comparisons.
_TRANSFORMED = {
    "grad": """
def loss(*arguments):
    return sum(np.sum(np.sin(1.0 * result)) for result in f(*arguments))

x, y = x.copy(), 0.9 * y
floats = tuple(i for i, a in enumerate([{0}]) if np.result_type(a) == np.float64)
print(gorg.jit(gorg.grad(loss, floats), backend={1!r})({0}))
""",
    "vmap": """
lanes = [np.stack([a, a[::-1], np.roll(a, 1)]).copy() if np.ndim(a) else a for a in [{0}]]
axes = tuple(0 if np.ndim(a) else None for a in lanes)
print(gorg.jit(gorg.vmap(f, axes), backend={1!r})(*lanes))
""",
}


@functools.lru_cache(4096)
def compiled(text, mode="exec"):
    return compile(text, "<random program>", mode)


def draw_setups(rng, dtypes):
    """The code to run before each call. It sets all that a call reads, so calls are independent."""
    z_dtype = rng.choice(dtypes[1:])
    m_dtype, kept_dtype = (rng.choice([rng.choice(dtypes), "float64"]) for _ in range(2))
    sizes = list(zip(rng.sample(range(4, 8), 3), rng.sample(range(2, 6), 3), strict=True))
    if rng.random() < 0.5:
        sizes[1] = sizes[0]  # Then only a guard can tell the calls apart.
    setups, numbers = [], {}
    layout = _LAYOUTS[0]
    for call, (n, width) in enumerate(sizes):
        seeds = [rng.randrange(1000) for _ in range(7)]
        if rng.random() < 0.2:
            layout = rng.choice(_LAYOUTS)
        matrix = f"values({seeds[2]}, ({n}, {width}), {m_dtype!r})"
        is_in_place = call and sizes[call - 1] == (n, width) and rng.random() < 0.7
        # A call may rebind a captured name, so the array to edit is kept apart.
        capture = "{0} = kept[{1}]; {0}[...] = " if is_in_place else "{0} = kept[{1}] = "
        shapes = [f"{n}, {kept_dtype!r}", (width, width), n]
        drawn = {name: rng.randint(0, 5) for name in ("k", "state['count']")}
        drawn |= {name: round(rng.uniform(-2, 2), 3) for name in ("s", "rate", "box.gain")}
        drawn["flag"] = rng.random() < 0.5
        numbers |= {name: new for name, new in drawn.items() if not call or rng.random() < 0.5}
        lines = [
            layout.format(*seeds, n=n),
            f"m = np.asfortranarray({matrix})" if rng.random() < 0.15 else f"m = {matrix}",
            f"z = values({seeds[3]}, {n}, {z_dtype!r})",
            *(
                capture.format(name, place) + f"values({seeds[4 + place]}, {shapes[place]})"
                for place, name in enumerate(OUTSIDE_ARRAYS)
            ),
            *(f"{name} = {number}" for name, number in numbers.items()),
            "log.clear()",
        ]
        setups.append("\n".join(lines))
    return tuple(setups)


@attrs.frozen
class Program:
    source: str
    """It defines `f`, whose arguments are the globals of the same names."""
    setups: tuple[str, ...]
    transform: str | None = None

    @property
    def parameters(self):
        return re.findall(r"\w+", re.search(r"def f\((.*)\)", self.source)[1])

    def prepared(self, calls):
        """New globals, after that many setups. The source of their functions can be found."""
        world = {"__name__": "random_program"}
        exec(compiled(PRELUDE), world)
        exec(_registered(self.source + "\n"), world)
        for setup in self.setups[:calls]:
            exec(compiled(setup), world)
        return world

    def script(self, backend):
        """It prints what each call does, first in Python and then compiled."""
        outside = [*OUTSIDE_ARRAYS, *OUTSIDE_NUMBERS, "log"]
        needed = [*self.parameters, *(name for name in outside if name in self.source)]
        starts = ("base", "log.", *(f"{name} =" for name in needed))
        arguments = ", ".join(self.parameters)
        setups = [
            "\n".join(line for line in setup.split("\n") if line.startswith(starts))
            for setup in self.setups
        ]
        calls = [f"{setup}\nprint(call({arguments}), {', '.join(needed)})" for setup in setups]
        body = textwrap.indent("\n".join(calls), "    ")
        text = f"import gorg\n{PRELUDE}{self.source}\n\n"
        text += f"for call in (f, gorg.jit(f, backend={backend!r})):\n{body}\n"
        if self.transform:
            text += "\n".join(
                ["", *setups, _TRANSFORMED[self.transform].format(arguments, backend)]
            )
        return text


@functools.lru_cache(4)
def _registered(source):
    """Its code, whose lines `inspect` and tracebacks can find."""
    text = f"import math\nimport numpy as np\n{source}"
    name = f"<random program {zlib.crc32(text.encode())}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return compile(text, name, "exec")


def _is_needed(statement, function):
    """Without these a loop would not end, or the paths would return different things."""
    is_count = isinstance(statement, ast.AugAssign | ast.If)
    is_count = is_count and "turns" in ast.unparse(statement).partition("\n")[0]
    return is_count or (isinstance(function, ast.FunctionDef) and isinstance(statement, ast.Return))


def _edits(tree):
    """Change `tree` in one way at each turn, and then change it back."""
    for node in list(ast.walk(tree)):
        for field in _BLOCKS:
            block = getattr(node, field, None)
            for place, statement in enumerate(block if isinstance(block, list) else []):
                if _is_needed(statement, node):
                    continue
                inner = [getattr(statement, name, []) for name in _BLOCKS]
                is_branch = isinstance(statement, ast.If | ast.For | ast.Try)
                for new in [[], *filter(None, inner if is_branch else [])]:
                    rest = block[:place] + new + block[place + 1 :]
                    if field == "body" and not rest and isinstance(statement, ast.Pass):
                        continue
                    setattr(node, field, rest or [ast.Pass()] * (field == "body"))
                    yield
                setattr(node, field, block)


def _simpler(program):
    if program.transform:
        yield attrs.evolve(program, transform=None)
    for place in range(len(program.setups)):
        yield attrs.evolve(program, setups=program.setups[:place] + program.setups[place + 1 :])
    tree = ast.parse(program.source)
    for _ in _edits(tree):
        yield attrs.evolve(program, source=ast.unparse(tree))
    # A name leaves all the returns together, and then the parameters if nothing else has it.
    for name in re.findall(r", (\w+)\b(?!\()", program.source.rpartition("return")[2]):
        source = re.sub(rf"(return \(.*), {name}\b", r"\1", program.source)
        yield attrs.evolve(program, source=source)
    for name in program.parameters:
        if len(program.parameters) > 1 and len(re.findall(rf"\b{name}\b", program.source)) == 1:
            yield attrs.evolve(
                program, source=re.sub(rf"\b{name}, |, {name}\b", "", program.source)
            )


def shrunk(program, still_fails):
    """Go on from the same place after each success, until a whole round has none."""
    start = 0
    while True:
        candidates = list(_simpler(program))
        for place in [*range(start, len(candidates)), *range(min(start, len(candidates)))]:
            if _is_valid(candidates[place]) and still_fails(candidates[place]):
                program, start = candidates[place], place
                break
        else:
            return program


def _is_valid(program):
    try:
        world = program.prepared(len(program.setups))
    except (SyntaxError, KeyError, ValueError):
        return False
    return "f" in world and bool(program.setups)
