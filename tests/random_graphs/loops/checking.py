"""Comparing a backend with "numpy", and both with plain Python, on a random loop nest."""

import os
import tempfile
import warnings
from functools import partial
from unittest import mock

import numpy as np

import gorg
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import freeze
from gorg.graph.walk import flatten_nodes
from tests.random_graphs.checking import settings
from tests.random_graphs.guards import guarded
from tests.random_graphs.loops import transforms
from tests.random_graphs.loops.cases import TooLong
from tests.random_graphs.loops.statements import STATE
from tests.random_graphs.loops.transforms import IllConditioned, over_lanes

_MAX_INTERPRETED_TURNS = 200
_TOLERANCE = 1e-9
_CURVATURE_TOLERANCE = 1e-6
# Those whose results need `tally`, and so every index that may be out of bounds.
_STRICT = ("function", "variables", "grad", "jvp", "vjp")


def transformed(case, xp, program, direction):
    """A function of the state."""
    if xp is gorg and "checkpoint" in case.extras:
        program = gorg.checkpoint(program)
    program = over_lanes(xp, program, case.inner_lanes)
    apply = partial(transforms.traced if xp is gorg else transforms.expected, case.transform)
    return over_lanes(
        xp, lambda **state: apply(program, case.sources, state, direction), case.outer_lanes
    )


class Compiled:
    def __init__(self, case):
        self.case = case
        state, direction = (
            {x: gorg.input(d + x, case.type_of(x)) for x in STATE} for d in ("", "d")
        )
        self.variables = {}
        if case.transform == "variables":
            values = case.values(case.sizes[0])
            self.variables = {x: gorg.variable(values[x]) for x in case.sources}
        self.inputs = [*state.values(), *direction.values()]
        self.outputs = transformed(case, gorg, case.in_gorg(), direction)(**state | self.variables)
        self.changed = [name for name in self.variables if name in self.outputs]
        self.updates = {self.variables[name]: self.outputs.pop(name) for name in self.changed}
        is_in_place = case.transform in ("function", "variables") and case.seed % 3
        self.written = [name for name in state if name in self.outputs and is_in_place]
        self.overwrites = {state[name]: self.outputs.pop(name) for name in self.written}

    def on(self, backend):
        nodes, structure = flatten_nodes(self.outputs)
        frozen = freeze(self.inputs, nodes, self.updates, overwrites=self.overwrites)
        executable = Executable(frozen, structure, backend, None)
        if "saved" not in self.case.extras:
            return executable
        with tempfile.TemporaryDirectory() as folder:
            gorg.save(executable, f"{folder}/loops.safetensors")
            return gorg.load(f"{folder}/loops.safetensors", backend=backend)

    def run(self, executable, state, direction):
        """The results and the new values of the variables, or else the error."""
        for name, variable in self.variables.items():
            variable.value = state[name]
        try:
            results = executable(*state.values(), *direction.values())
        except (gorg.GorgError, ZeroDivisionError) as error:
            for name, variable in self.variables.items():
                np.testing.assert_array_equal(variable.value, state[name], f"{name} after an error")
            return error
        results |= {name: state[name] for name in self.written}
        return results | {name: self.variables[name].value for name in self.changed}


def _assert_close(found, expected, where):
    for name, wanted in expected.items():
        share = _CURVATURE_TOLERANCE if name == "curvature" else _TOLERANCE
        limit = share * (1 + np.abs(wanted).max(initial=0))
        message = f"{where}: {name}"
        np.testing.assert_allclose(found[name], wanted, 0, limit, False, message, strict=True)


def _oracle(case, sizes):
    """What a call must give, or the error of Python's, and how many turns it took."""
    program = case.in_numpy()
    try:
        function = transformed(case, np, program, case.values(sizes, 1))
        return function(**case.values(sizes)), program.turns
    except (IndexError, ZeroDivisionError, TooLong, IllConditioned) as error:
        return error, program.turns


def check(case, backend):
    """Assert that every call does what Python does. It gives how many were compared."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", gorg.BroadcastWarning)
        oracles = {sizes: _oracle(case, sizes) for sizes in case.sizes}
        try:
            compiled = Compiled(case)
        except (gorg.GorgError, ZeroDivisionError):
            # An index that is bad for sizes in the types may be refused while it is traced.
            if all(isinstance(x, IndexError | ZeroDivisionError) for x, _ in oracles.values()):
                return 0
            raise
        is_cached = case.seed % 5 < 2
        with mock.patch.dict(os.environ, settings(case.seed)), guarded(share_slots=is_cached):
            if is_cached and backend == "llvm":
                compiled.on(backend)  # So that the one that runs comes from the disk.
            executables = {name: compiled.on(name) for name in ("numpy", backend)}
        return sum(_compare(compiled, executables, sizes, *oracles[sizes]) for sizes in oracles)


def _compare(compiled, executables, sizes, expected, turns):
    if isinstance(expected, TooLong | IllConditioned):
        return False
    case, interpreted = compiled.case, {}
    for name, executable in executables.items():
        if name == "numpy" and turns > _MAX_INTERPRETED_TURNS:
            continue
        where = f"{name} at {sizes}"
        found = compiled.run(executable, case.values(sizes), case.values(sizes, 1))
        if isinstance(found, gorg.TypeCheckError) and case.is_too_short(sizes):
            return False
        if not isinstance(expected, Exception):
            if isinstance(found, Exception):
                raise AssertionError(f"{where} raised {found!r}") from found
            _assert_close(found, expected, where)
            _assert_close(found, interpreted, f"{where}, against numpy")
            interpreted = found
        elif min(sizes) and case.transform in _STRICT:
            assert isinstance(found, gorg.BoundsError), f"{where} did not raise {expected!r}"
    return True
