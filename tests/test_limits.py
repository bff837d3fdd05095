"""Each limit of docs/limits.md: what is within it works, and what is past it is refused."""

import functools

import numpy as np
import pytest

import gorg


def nested(leaf, depth):
    return functools.reduce(lambda inner, _: {"in": inner}, range(depth), leaf)


def test_rank():
    x = gorg.input("x", shape=[1] * 63 + [2])
    assert gorg.compile([x], x + 1)(np.zeros([1] * 63 + [2])).ravel().tolist() == [1, 1]
    with pytest.raises(gorg.TypeCheckError, match="at most 64 axes"):
        x[None]


def test_depth_of_a_nest():
    double = gorg.jit(lambda nest: gorg.tree.map(lambda x: 2 * x, nest))
    assert double(nested(np.float32(1), 40)) == nested(2, 40)
    assert gorg.tree.leaves(nested(1, 50)) == [1]
    with pytest.raises(gorg.TypeCheckError, match="dict is nested over 50 deep"):
        gorg.tree.leaves(nested(1, 51))


def test_a_nest_that_contains_itself():
    parameters = {"w": np.ones(2)}
    parameters["parent"] = parameters
    with pytest.raises(gorg.TypeCheckError, match=r"contains itself +test_limits\.py"):
        gorg.jit(lambda p: p["w"])(parameters)


def test_brackets_in_a_type_string():
    assert str(gorg.types.parse(f"f32[{'(' * 40}n{')' * 40}]")) == "f32[n]"
    with pytest.raises(gorg.GorgError, match="at most 50 levels"):
        gorg.types.parse(f"f32[{'(' * 10_000}n{')' * 10_000}]")


def test_a_header_that_is_too_long_leaves_the_old_file(tmp_path):
    model, path = gorg.nn.Linear(2, 2), tmp_path / "model"
    gorg.nn.save_checkpoint(path, model, note="short")
    with pytest.raises(OSError, match="header too large"):
        gorg.nn.save_checkpoint(path, model, note="x" * 100_000_000)
    assert gorg.nn.load_checkpoint(path, model) == {"note": "short"}
