"""Finding a function's source, and keeping its meaning through the rewriting."""

import doctest
import importlib.util
import linecache
import subprocess
import sys
import types

import numpy as np
import pytest

import gorg
from tests.frontend.python.support import agree, cases

X = np.array([0.3, -1.2, 2.5, 0.7, -0.4, 1.9])
SOURCE = "def f(x):\n    if x[0] > 0:\n        return x + 1\n    return x\n"


def module_of(path):
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_a_file_that_has_changed_is_not_believed(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(SOURCE)
    module = module_of(path)
    path.write_text(SOURCE.replace("+", "-"))
    with pytest.raises(gorg.TypeCheckError, match="f has no source"):
        gorg.jit(module.f)(X)


def test_a_file_that_is_loaded_again_is_read_again(tmp_path):
    path = tmp_path / "model.py"
    for source in (SOURCE, SOURCE.replace("+ 1", "* 100")):
        path.write_text(source)
        agree(module_of(path).f, (X,), (-X,))


def test_a_cell_of_a_notebook(monkeypatch):
    """It is in `linecache` alone, and each of its statements is compiled by itself."""
    lines = ["import numpy as np\n", "f = lambda x: np.sin(x) if x[0] > 0 else x\n"]
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, lines, "<cell 1>"))
    names = {}
    for number, line in enumerate(lines):
        exec(compile("\n" * number + line, "<cell 1>", "exec"), names)
    agree(names["f"], (X,), (-X,))


def test_the_prompt(monkeypatch):
    lines = ["x = 1", *SOURCE.splitlines(), "f(x)"]
    history = types.SimpleNamespace(
        get_current_history_length=lambda: len(lines),
        get_history_item=dict(enumerate(lines, 1)).get,
    )
    monkeypatch.setitem(sys.modules, "readline", history)
    names = {}
    exec(compile(SOURCE, "<stdin>", "single"), names)
    agree(names["f"], (X,), (-X,))


def test_a_command():
    program = f"import gorg, numpy\n{SOURCE}print(gorg.jit(f, backend='numpy')(numpy.ones(1)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[2.]\n"


def test_text_in_a_script_whose_last_option_is_that_of_a_command(monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["python", "script.py", "-c"])
    agree(eval("lambda x: x + 1"), (X,))


def test_a_doctest():
    text = ">>> def f(x):\n...     return x if x > 0 else -x\n>>> float(gorg.jit(f)(-2.0))\n2.0\n"
    test = doctest.DocTestParser().get_doctest(text, {"gorg": gorg}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: x if x[0] > 0 else -x, lambda x: (lambda y: y[1] > 0 and y[2] > 0)(x)]
    for f in functions:
        agree(f, (X,), (-X,))


class Base:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return self.gain * x

    def __add__(self, other):
        return Base(self.gain + other.gain)

    @staticmethod
    def clipped(x):
        return x if x > 0 else 0.0


class Derived(Base):
    def __call__(self, x):
        if x[0] > 0:
            return super().__call__(x) + self.clipped(x[1])
        return x

    def __getitem__(self, k):
        return max(self.gain, k)

    @classmethod
    def unit(cls):
        return cls(1.0)


def uses_classes(x):
    return Derived(x[2])(x), (Base(x[0]) + Derived.unit())(x), Derived(x[0])[x[1]]


def unpacks(x):
    a, (b, *rest), c = x[0], x[1:4], [x[4]]
    first = second = x * a
    first += 1
    del c[0]
    return second, b, rest, [*x[:2], *c], {**{"a": a}, "b": b}


def has_scopes(x):
    x0: float = x[0]
    late = [lambda: k for k in range(3)]  # noqa: B023
    squares = {k: v * v for k, v in zip("ab", x, strict=False)}

    def inner(y, scale=x0, *more, shift=1.0, **others):
        return y * scale + shift + sum(more) + others.get("z", 0.0)

    return late[0]() * inner(x, 2.0, 1.0, z=squares["b"]), inner(x)


def matches(x, mode=("scale", 2.0)):
    match mode:
        case ("scale", k) if k > 1:
            if x[0] > 0:
                return x * k
        case _:
            return x
    return -x


def imports(x):
    import functools
    from math import hypot

    return functools.reduce(hypot, x), sorted(x), list(map(abs, x)), round(x[0] * 10), x.tolist()


def looks_at_its_frame(x):
    y = x * 2  # noqa: F841
    return eval("y + 1")


@cases(uses_classes, unpacks, has_scopes, matches, imports, looks_at_its_frame)
def test_syntax_keeps_its_meaning(f):
    agree(f, (X,), (-X,))
