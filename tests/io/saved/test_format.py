"""The format is a promise: what was saved once must open in every later release."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import gorg
from gorg.graph.bodies import with_bodies
from gorg.graph.walk import applications
from gorg.types.dtypes import F64, NAMES
from tests.io.saved import fixtures
from tests.ops.cases import FAMILIES
from tests.ops.checks import assert_same
from tests.ops.test_cases import with_gradients

COMMAND = "python -m tests.io.saved.fixtures"


def test_no_saved_name_has_changed():
    gone = set(fixtures.PINNED.read_text().splitlines()) - fixtures.names()
    assert not gone, "files use these: keep them, or have the reader translate them"


def test_every_name_is_pinned_and_in_a_file():
    assert fixtures.names() <= set(fixtures.PINNED.read_text().splitlines()), f"run {COMMAND}"
    assert fixtures.names() <= fixtures.covered(), f"run {COMMAND}"


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize("path", fixtures.saved_files(), ids=lambda path: path.name)
def test_old_files_give_the_results_that_they_did(path, backend):
    loaded = gorg.load(path, backend=backend)
    expected = safetensors.numpy.load_file(fixtures.expected_of(path))
    arguments = {x.name: expected.pop(x.name) for x in loaded.inputs}
    first, (state, _) = loaded(**arguments), loaded(**arguments)
    results = gorg.tree.leaves([first, state])
    assert len(results) == len(expected)
    for number, result in enumerate(results):
        assert_same(result, expected[str(number)], "order", name=str(number))
    assert state["pair"].rest[1] is None and state[1, 2.5].scaled.shape == (3,)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_file_of_version_2_still_writes_to_its_argument(backend):
    """It holds `x[1:] += y; return x.sum()`."""
    loaded = gorg.load(fixtures.FOLDER / "v2-overwrites.safetensors", backend=backend)
    x = np.array([1.0, 2.0, 3.0])
    assert loaded(x, np.array([10.0, 20.0])) == 36
    assert x.tolist() == [1, 12, 23]


def ops_of(executable):
    every = applications(with_bodies(executable._frozen.nodes))
    return {type(application.op) for application in every}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_case_and_its_gradient_round_trips(family, tmp_path):
    inputs, outputs, values = [], {}, []
    for case in FAMILIES[family]:
        dtype = F64 if F64 in case.dtypes else min(case.dtypes, key=NAMES.get)
        inputs += (own := case.inputs(dtype))
        outputs[case.name] = with_gradients(case, own)
        values += case.values(dtype, n=6, m=4)
    original = gorg.compile(inputs, outputs, backend="numpy")
    gorg.save(original, tmp_path / "f")
    expected = original(*values)
    for copy in (gorg.load(tmp_path / "f", backend="numpy"), pickle.loads(pickle.dumps(original))):
        assert str(copy.type) == str(original.type)
        assert ops_of(original) <= ops_of(copy)
        np.testing.assert_equal(copy(*values), expected)
