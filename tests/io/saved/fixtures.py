"""The files that every release must open, and the list of names that they rely on.

After adding an op, run `python -m tests.io.saved.fixtures`. It adds the op to ops.txt, and
writes one more file that has it. It never changes a line or a file that is there, and nor may you.
"""

import collections
from pathlib import Path

import attrs
import numpy as np
import safetensors.numpy

import gorg
from gorg.io import tensor_files
from gorg.io.saved.writer import VERSION, Writer
from gorg.ir.maths.gamma import MAX_POLYGAMMA
from gorg.ops.catalogue import OPS, RECORDS
from gorg.ops.elementwise.table import call
from gorg.ops.saved import OneOf
from gorg.types.dtypes import BF16, C64, C128, F16, F64, NAMES
from tests.io.saved.mutations import places
from tests.ops.cases import CASES
from tests.ops.test_cases import SMALL, with_gradients

PINNED = Path(__file__).with_name("ops.txt")
FOLDER = Path(__file__).with_name("files")


def saved_files():
    return sorted(FOLDER.glob("*.graph.safetensors"))


def expected_of(path):
    """The arguments, by name, and each leaf of the results of two calls."""
    return path.with_name(path.name.replace(".graph.", ".expected."))


def _lines(name, parameters):
    """Those of ops.txt for an op or a record: its name, its parameters', and each choice made."""
    yield name
    for parameter, choices in parameters.items():
        yield f"{name}.{parameter}"
        yield from (f"{name}.{parameter} = {choice!r}" for choice in choices)


def names():
    """All that a file can name."""
    found = set()
    for entry in [*OPS.by_name.values(), *RECORDS.by_name.values()]:
        choices = {k: x.choices() if isinstance(x, OneOf) else () for k, x in entry.checks.items()}
        found.update(_lines(entry.name, choices))
    return found


def _names_in(document):
    found = set()
    for part, key in places(document):
        if key in ("op", "record"):
            name, given = (part["op"], part["with"]) if key == "op" else part["record"]
            found.update(_lines(name, {k: [x] for k, x in given.items()}))
    return found & names()


def _names_of(executable):
    return _names_in(Writer(executable._closed()).document)


def covered():
    """What the files name, and the parameters that they leave to their defaults."""
    written = _names_in([tensor_files.read(path)[1] for path in saved_files()])
    return written.union(*(_names_of(gorg.load(path, backend="numpy")) for path in saved_files()))


def _stateful(x):
    """What the table of cases has none of: variables, updates, draws and kinds of nest."""
    total, rng = gorg.variable(np.arange(3.0), "total"), gorg.random.Generator(7)
    pair = collections.namedtuple("Pair", "draw rest")(rng.normal(shape=2), [x[1:], None])
    rest = rng.integers(0, 9), [call(f"polygamma{k + 1}", x) for k in range(MAX_POLYGAMMA)]
    kept = [gorg.variable(np.array([1.5, -2]).astype(dtype)) for dtype in (F16, BF16)]
    kept += [gorg.variable(np.array([3 + 4j, 2j], dtype)) for dtype in (C64, C128)]
    rest += ([abs(w).astype(F64) for w in kept],)
    point = attrs.make_class("Point", ["scaled"])(total * x.sum() / x.shape[0])
    return {"pair": pair, (1, 2.5): point, None: rest}, {total: total + x[0]}


def _typed_cases():
    """Complex ones come last, for the ops that real operands do without."""
    yield from (
        (x, F64 if F64 in x.dtypes else min(x.dtypes - {C128}, key=NAMES.get)) for x in CASES
    )
    yield from ((x, C64) for x in CASES if C64 in x.dtypes)


def _storable(x):
    """safetensors has no c128."""
    return gorg.stack([x.real, x.imag]) if x.dtype == C128 else x


def write(missing):
    x = gorg.input("x", "f64[n]")
    (state, updates), outputs, feed = _stateful(x), {}, {x: np.linspace(1, 2, SMALL["n"])}
    missing = missing - _names_of(gorg.compile([x], state, backend="numpy"))
    for order in (0, 1, 2):
        for case, dtype in _typed_cases():
            inputs = [
                gorg.input(f"x{len(feed) + k}", x.type) for k, x in enumerate(case.inputs(dtype))
            ]
            nodes = gorg.tree.map(_storable, with_gradients(case, inputs, order))
            if found := _names_of(gorg.compile(inputs, nodes, backend="numpy")) & missing:
                missing, outputs[f"{case}, order {order}"] = missing - found, nodes
                feed |= zip(inputs, case.values(dtype, **SMALL), strict=True)
    assert not missing, f"no row of tests/ops/*/cases.py has {missing}"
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
