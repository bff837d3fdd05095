"""The files that every release must open, and the list of names that they rely on.

After adding an op, run `python -m tests.compiler.saved.fixtures`. It adds the op to ops.txt, and
writes one more file that has it. It never changes a line or a file that is there, and nor may you.
"""

import collections
from pathlib import Path

import attrs
import numpy as np
import safetensors.numpy

import gorg
from gorg.compiler.saved import catalogue
from gorg.compiler.saved.writer import VERSION
from gorg.graph.walk import ancestors, applications, with_bodies
from gorg.ops.elementwise import call
from gorg.types.dtypes import F64, NAMES
from tests.ops.cases import CASES
from tests.ops.test_cases import SMALL, with_gradients

PINNED = Path(__file__).with_name("ops.txt")
FOLDER = Path(__file__).with_name("files")


def saved_files():
    return sorted(FOLDER.glob("*.graph.safetensors"))


def expected_of(path):
    """The arguments, by name, and each leaf of the results of two calls."""
    return path.with_name(path.name.replace(".graph.", ".expected."))


def signature(kind):
    return {kind.__name__, *(f"{kind.__name__}.{x.alias}: {x.type}" for x in attrs.fields(kind))}


def names():
    """All that a file can name."""
    kinds = [*catalogue.built_in().values(), *catalogue.RECORDS.values()]
    choices = catalogue.CHOICES.items()
    return {f"{a}.{b} = {x!r}" for (a, b), xs in choices for x in xs}.union(*map(signature, kinds))


def names_in(nodes):
    found = set()
    for op in (application.op for application in applications(with_bodies(nodes))):
        found.update(*(signature(type(x)) for x in (op, *getattr(op, "slides", ()))))
        found |= {f"{type(op).__name__}.{k} = {x!r}" for k, x in catalogue.parameters(op).items()}
    return found & names()


def covered():
    loaded = (gorg.load(path, backend="numpy") for path in saved_files())
    return {name for executable in loaded for name in names_in(executable._frozen.nodes)}


def _stateful(x):
    """What the table of cases has none of: variables, updates, draws and kinds of nest."""
    total, rng = gorg.variable(np.arange(3.0), "total"), gorg.random.Generator(7)
    pair = collections.namedtuple("Pair", "draw rest")(rng.normal(shape=2), [x[1:], None])
    rest = rng.integers(0, 9), [call(name, x) for name in catalogue._POLYGAMMAS]
    point = attrs.make_class("Point", ["scaled"])(total * x.sum() / x.shape[0])
    return {"pair": pair, (1, 2.5): point, None: rest}, {total: total + x[0]}


def write(missing):
    x = gorg.input("x", "f64[n]")
    (state, updates), outputs, feed = _stateful(x), {}, {x: np.linspace(1, 2, SMALL["n"])}
    missing = missing - names_in(ancestors(gorg.tree.leaves(state)))
    for order in (0, 1, 2):
        for case in CASES:
            dtype = F64 if F64 in case.dtypes else min(case.dtypes, key=NAMES.get)
            inputs = [
                gorg.input(f"x{len(feed) + k}", x.type) for k, x in enumerate(case.inputs(dtype))
            ]
            nodes = with_gradients(case, inputs, order)
            if found := names_in(ancestors(nodes)) & missing:
                missing, outputs[f"{case}, order {order}"] = missing - found, nodes
                feed |= zip(inputs, case.values(dtype, **SMALL), strict=True)
    assert not missing, f"no row of tests/ops/cases.py has {missing}"
    executable = gorg.compile(list(feed), (state, outputs), updates=updates, backend="numpy")
    path = FOLDER / f"v{VERSION}-{len(saved_files()) + 1}.graph.safetensors"
    gorg.save(executable, path)
    results = gorg.tree.leaves([executable(*feed.values()), executable(*feed.values())[0]])
    arrays = {x.name: value for x, value in feed.items()} | dict(enumerate(results))
    arrays = {str(name): np.array(value, order="C") for name, value in arrays.items()}
    safetensors.numpy.save_file(arrays, expected_of(path))


if __name__ == "__main__":
    pinned = set(PINNED.read_text().splitlines())
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned | names())))
    if missing := names() - covered():
        write(missing)
