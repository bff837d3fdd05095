"""Files that are damaged, foreign, newer, or changed by someone who made the checksum right."""

import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import gorg
from gorg import nn
from gorg.io import tensor_files
from tests.io.saved.mutations import places


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.safetensors"


def saved(path, function):
    x, k = gorg.input("x", "f64[n, 3]"), gorg.input("k", "i64[2, 3]")
    gorg.save(gorg.compile([x, k], function(x, k), backend="numpy"), path)
    arrays, contents = tensor_files.read(path)
    return arrays, contents["graph"]


def entry(graph, op):
    return next(part for part, key in places(graph) if key == "op" and part[key] == op)


def refused(path, message):
    with pytest.raises(gorg.FormatError, match=message):
        gorg.load(path)


def test_any_cut_or_flipped_bit_is_noticed(path):
    saved(path, lambda x, k: x * np.arange(3.0))
    whole, rng = path.read_bytes(), random.Random(0)
    for place in [0, 7, len(whole) - 1, *rng.sample(range(len(whole)), 150)]:
        flipped = bytes([whole[place] ^ 1 << rng.randrange(8)])
        for changed in (whole[:place], whole[:place] + flipped + whole[place + 1 :]):
            path.write_bytes(changed)
            refused(path, "f.safetensors")


def test_foreign_files(path):
    path.write_bytes(pickle.dumps({"w": np.ones(2)}))
    refused(path, "not a safetensors file")
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    refused(path, "holds weights and no graph")
    nn.save_checkpoint(path, nn.Linear(1, 1))
    refused(path, "holds weights and no graph")
    tensor_files.write(path, {}, [1])
    refused(path, "not a JSON object")
    tensor_files.write(path, {}, {"graph": 1})
    refused(path, "no version")


def test_newer_files(path):
    arrays, graph = saved(path, lambda x, k: x.T)
    tensor_files.write(path, arrays, {"graph": graph | {"version": 3}})
    refused(path, "version 3, and this release reads up to version 2; upgrade gorg")
    entry(graph, "Rearrange")["op"] = "Fourier"
    tensor_files.write(path, arrays, {"graph": graph})
    refused(path, "no op 'Fourier'; if a later one wrote it, upgrade")


def looped(x, k):
    return gorg.scan(lambda s, row: (s + row, s.sum()), x[0], x)


@pytest.mark.parametrize(
    ("function", "op", "change", "message"),
    [
        (lambda x, k: x[::2], "Slice", {"step": -1}, "step of Slice cannot be -1"),
        (lambda x, k: x[::2], "Slice", {"step": True}, "cannot be True"),
        (lambda x, k: x[::2], "Slice", {"axis": -(10**12)}, "axis of Slice"),
        (lambda x, k: x[::2], "Slice", {"stride": 1}, "no parameter 'stride'"),
        (lambda x, k: x.T, "Rearrange", {"order": [1, 1]}, "not a valid op"),
        (lambda x, k: x.T, "Rearrange", {"count": 10**12}, "not a valid op"),
        (lambda x, k: x.T, "Rearrange", {"order": [0, 1]}, "ill typed"),
        (lambda x, k: -x, "Elementwise", {"name": "system"}, "cannot be 'system'"),
        (lambda x, k: x.sum((0, 1)), "Reduce", {"axes": [-1, -2]}, "not a valid op"),
        (lambda x, k: gorg.concat([x, x]), "Concat", {"count": 10**12}, "not a valid op"),
        (lambda x, k: gorg.einsum("ij,kj", x, x), "Contract", {"left": [9, 8]}, "not a valid op"),
        (
            lambda x, k: gorg.debug_print("{}", x),
            "Print",
            {"template": "{0:{0._x}}"},
            "not a valid",
        ),
        (lambda x, k: gorg.debug_print("{}", x), "Print", {"template": "{7}"}, "cannot format"),
        (looped, "Scan", {"carried": 0}, "cannot load"),
        (looped, "Scan", {"count": 1}, "cannot load"),
    ],
)
def test_parameters_are_checked(path, function, op, change, message):
    arrays, graph = saved(path, function)
    entry(graph, op)["with"].update(change)
    tensor_files.write(path, arrays, {"graph": graph})
    refused(path, message)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (looped, "Scan"),
        (lambda x, k: gorg.while_loop(lambda s: s[0] < 9, lambda s: s + 1, x[0]), "While"),
        (lambda x, k: gorg.cond(k[0, 0] > 0, lambda: (x + 1, x.T), lambda: (x, x.T)), "Switch"),
    ],
)
def test_a_body_must_give_the_types_that_its_op_relies_on(path, function, op):
    arrays, graph = saved(path, function)
    *_, body = (part[key] for part, key in places(entry(graph, op)) if key == "body")
    body["outputs"][0] = body["outputs"][1]
    tensor_files.write(path, arrays, {"graph": graph})
    refused(path, "ill typed")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(2, bool), r"is bool\[2\], and should be bool\[3\]"),
        (np.uint8([0, 1, 200]).view(bool), "neither 0 nor 1"),
    ],
)
def test_constants_are_checked(path, array, message):
    arrays, graph = saved(path, lambda x, k: np.array([True, False, True]))
    tensor_files.write(path, dict.fromkeys(arrays, array), {"graph": graph})
    refused(path, message)


def test_conditions_are_derived_again_and_not_taken_from_the_file(path):
    arrays, graph = saved(path, lambda x, k: x[:100])
    tensor_files.write(path, arrays, {"graph": graph | {"conditions": []}})
    with pytest.raises(gorg.TypeCheckError, match="needs n >= 100"):
        gorg.load(path)(np.ones((2, 3)), np.ones((2, 3), int))


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize(
    ("function", "op", "operand"),
    [
        (lambda x, k: x[k, k], "ByIndices", 1),
        (lambda x, k: gorg.gradients(x[k, k].sum(), x), "ByIndicesDiff", 1),
        (lambda x, k: x.at[k, k].set(7), "Put", 2),
        (lambda x, k: gorg.top_k(x[:2], 3)[0], "Pick", 1),
        (lambda x, k: gorg.gradients((gorg.sort(x[:2]) ** 2).sum(), x), "Unpick", 1),
        (lambda x, k: gorg.linalg.solve(x[:2, :2] + np.eye(2), x[:2]), "Solve", 2),
    ],
)
def test_positions_that_skip_their_check_stay_in_bounds(path, function, op, operand, backend):
    def wild_first(x, k):
        wild = k[:, :1] + 0 if op == "Solve" else k + 0
        return function(x, gorg.zeros_like(k)), wild

    arrays, graph = saved(path, wild_first)
    entry(graph, op)["of"][operand] = graph["outputs"][1]
    tensor_files.write(path, arrays, {"graph": graph})
    loaded, x = gorg.load(path, backend=backend), np.arange(9.0).reshape(3, 3)
    last = 1 if op == "Solve" else 2
    for wild, tame in [(2**40, last), (-(2**40), 0)]:
        found, expected = (loaded(x, np.full((2, 3), k))[0] for k in (wild, tame))
        np.testing.assert_array_equal(found, expected)


def test_origins_stay_text_and_open_no_file(path, backend):
    x, k = gorg.input("x", "f32[n]"), gorg.input("k", "i64[]")
    y = gorg.scan(lambda s, row: (gorg.sqrt(s + row), None), x[k], x[:2])[0]
    gorg.save(gorg.compile([x, k], y, backend="numpy", watch=True), path)
    arrays, contents = tensor_files.read(path)
    text = 'a"; {0.b} }\n%s\\é'
    (private := path.with_name(text)).write_text("secret[:2]\n" * 9)
    for origin in contents["graph"]["origins"]:
        origin[1:3] = f"*/{text}", f"*/{text}"
    contents["graph"]["places"] = [[str(private), 1] for _ in contents["graph"]["places"]]
    tensor_files.write(path, arrays, contents)
    loaded = gorg.load(path, backend=backend)
    assert loaded([2, 7], 0) == 3
    for arguments in ([[1], 0], [[1, 2], 5], [[-1, -2], 0]):
        with pytest.raises(gorg.GorgError) as caught:
            loaded(*arguments)
        shown = text.replace("\n", "\\n")  # A file's name is kept to one line.
        assert f"{shown}:1" in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.sweep
def test_random_changes_never_crash_or_hang(tmp_path):
    command = [sys.executable, "-m", "tests.io.saved.mutations", tmp_path, "llvm", "0", "200"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    last = done.stdout.rstrip().rpartition("\n")[2]
    assert done.returncode == 0, f"seed {last}: {done.stderr}"
    refusals, _, runs = map(int, last.split())
    assert refusals > 100 and runs > 10
