"""The checker passes plain Python, and finds faults that are planted in it."""

import copy
import inspect
import re
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

import gorg
from tests.random_programs.checking import check
from tests.random_programs.drawing import drawn
from tests.random_programs.programs import Program, shrunk

SEEDS = range(60)


def _vmap(f, axes):
    def mapped(*given):
        pairs = list(zip(given, axes, strict=True))
        results = [f(*(a if axis is None else a[i] for a, axis in pairs)) for i in range(3)]
        return tuple(map(np.stack, zip(*results, strict=True)))

    return mapped


def _library(jit=lambda f: f, **others):
    return SimpleNamespace(jit=lambda f, backend: jit(f), **{"vmap": _vmap, **others})


def _rewriting(pattern, replacement):
    """A `jit` that misreads some syntax."""

    def jit(f):
        names = {}
        exec(re.sub(pattern, replacement, inspect.getsource(f)), f.__globals__, names)
        return names["f"]

    return jit


def _stale(f):
    """It sees the captured numbers of its first call."""
    first = {}

    def call(*given):
        f.__globals__["rate"] = first.setdefault("rate", f.__globals__["rate"])
        return f(*given)

    return call


def _ignoring_overlap(f):
    def call(*given):
        copies = [copy.copy(argument) for argument in given]
        result = f(*copies)
        for argument, changed in zip(given, copies, strict=True):
            if isinstance(argument, np.ndarray):
                argument[...] = changed
        return result

    return call


def _refusing(f):
    def call(*given):
        raise gorg.GorgError("not on line 12")

    return call


FAULTS = {
    "arguments are copied": lambda f: lambda *given: f(*copy.deepcopy(given)),
    "overlap is ignored": _ignoring_overlap,
    "numbers are not weak": lambda f: lambda *given: f(*(np.asarray(a)[()] for a in given)),
    "a global is stale": _stale,
    "an update rebinds": _rewriting(r"(?m)^( +)(\w+) ([-+*])= (.*)", r"\1\2 = \2 \3 (\4)"),
    "a transpose copies": _rewriting(r"\.T\b", ".T.copy()"),
    "continue does nothing": _rewriting("continue", "pass"),
    "raise does nothing": _rewriting("raise ", ""),
    "a refusal is late": lambda f: lambda *given: (f(*given), _refusing(f)()),
}


def _untransformed(seed):
    return attrs.evolve(drawn(seed), transform=None)


def test_a_seed_fixes_its_program():
    assert drawn(5) == drawn(5) != drawn(15)


def test_programs_have_the_main_features():
    """A form that can never be filled would otherwise go unnoticed, as others take its place."""
    text = "\n".join(drawn(seed).source for seed in SEEDS)
    wanted = r"\[i\d+\] out= add\.at while break continue elif try: nonlocal global zip append"
    assert [pattern for pattern in wanted.split() if not re.search(pattern, text)] == []


def test_plain_python_agrees_with_itself():
    kinds = [check(_untransformed(seed), None, _library()).kind for seed in SEEDS]
    assert set(kinds) <= {"agreed", "skipped"}
    assert kinds.count("skipped") <= 3


def test_a_refusal_is_counted_apart():
    outcome = check(drawn(1), None, _library(_refusing))
    assert (outcome.kind, outcome.reason) == ("refused", "not on line N")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found(fault):
    library = _library(FAULTS[fault])
    assert any(check(_untransformed(seed), None, library).kind == "wrong" for seed in range(300))


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap"])
def test_a_fault_in_a_transform_is_found(transform):
    source = "def f(x):\n    return (x * x, 2.0)"
    program = Program(source, drawn(0).setups, "vmap" if transform == "vmap" else "grad")

    def slopes(x):
        return 2 * x * np.cos(x * x)

    right = {
        "grad": lambda loss, places: lambda x: (slopes(x),),
        "jvp": lambda loss, primals, tangents: (None, slopes(*primals) @ tangents[0]),
        "vmap": _vmap,
    }
    wrong = {
        "grad": lambda loss, places: lambda x: (slopes(x) * 1.001,),
        "jvp": lambda loss, primals, tangents: (None, 0.0),
        "vmap": lambda f, axes: lambda x: _vmap(f, axes)(x[::-1]),
    }
    assert check(program, None, _library(**right)).kind == "agreed"
    outcome = check(program, None, _library(**right | {transform: wrong[transform]}))
    assert (outcome.kind, outcome.reason) == ("wrong", f"{transform}: values of result")


def test_shrinking_leaves_a_short_script_that_runs(capsys):
    library = _library(FAULTS["arguments are copied"])

    def fails(program):
        return check(program, None, library).kind == "wrong"

    small = shrunk(next(filter(fails, map(_untransformed, SEEDS))), fails)
    assert fails(small)
    assert len(small.source.splitlines()) <= 8
    exec(small.script("numpy").replace("gorg.jit(f, backend='numpy')", "f"), {})
    lines = capsys.readouterr().out.splitlines()
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :] != []
