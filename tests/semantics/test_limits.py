"""Each limit in docs/backends.md: what is within it works, and what is past it is refused."""

import functools

import numpy as np
import pytest

import gorg
from gorg.graph import specialize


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


def test_terms_in_a_type_string():
    def product(count):
        return f"f32[{'*'.join(f'(n{k} + 1)' for k in range(count))}]"

    assert str(gorg.types.parse(product(2))) == "f32[n0*n1 + n0 + n1 + 1]"
    with pytest.raises(gorg.GorgError, match="at most 4096 terms"):
        gorg.types.parse(product(13))


def test_nodes_in_a_graph_and_its_bodies(monkeypatch):
    def turns(x, count):
        return functools.reduce(lambda y, _: -y, range(count), x)

    monkeypatch.setattr(specialize, "_MAX_NODES", 100)
    x = gorg.input("x", "f32[]")
    assert gorg.compile([x], turns(x, 99))(1) == -1
    for result in (turns(x, 100), gorg.cond(x > 0, lambda: turns(x, 100), lambda: x)):
        with pytest.raises(gorg.GorgError, match=r"at most 100 nodes.* gorg\.scan"):
            gorg.compile([x], result)


@pytest.mark.parametrize("load", [gorg.load, lambda path: gorg.nn.Linear(2, 2).load(path)])
def test_a_file_that_claims_a_longer_header(load, tmp_path):
    (path := tmp_path / "model").write_bytes((100_000_001).to_bytes(8, "little") + b"{}")
    with pytest.raises(gorg.FormatError, match="header too large"):
        load(path)


def test_a_header_that_is_too_long_leaves_the_old_file(tmp_path):
    model, path = gorg.nn.Linear(2, 2), tmp_path / "model"
    gorg.nn.save_checkpoint(path, model, note="short")
    with pytest.raises(OSError, match="header too large"):
        gorg.nn.save_checkpoint(path, model, note="x" * 100_000_000)
    assert gorg.nn.load_checkpoint(path, model) == {"note": "short"}
