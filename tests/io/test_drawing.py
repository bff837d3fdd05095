import json
import shutil
import subprocess
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest

import gorg
from gorg.io import drawing

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def dot(missing):
    if not shutil.which("dot"):
        missing("Graphviz is not installed")

    def run(outputs, form):
        text = gorg.to_dot(outputs).encode()
        done = subprocess.run(["dot", f"-T{form}"], input=text, capture_output=True, check=True)
        assert not done.stderr
        return done.stdout

    return run


def texts(svg):
    return [part.text for part in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def read(outputs):
    """The graph, and its edges by the labels of their ends."""
    graph = networkx.parse_graphml(gorg.to_graphml(outputs))
    label = dict(graph.nodes(data="label"))
    return graph, sorted((label[a], label[b], x or "") for a, b, x in graph.edges(data="role"))


def classifier():
    x, labels = gorg.input("x", "f32[n, 2, 3]"), gorg.input("labels", "i64[n]")
    w = gorg.variable(np.zeros((6, 4), "f"))
    return [x, labels], gorg.nn.cross_entropy(x.reshape(x.shape[0], 6) @ w / 2, labels)


def recurrence():
    xs, w = gorg.input("xs", "f32[t, 3]"), gorg.variable(np.ones(3, "f"))

    def step(h, x):
        return gorg.cond(gorg.any(x), lambda: gorg.tanh(h), lambda: h * w), None

    return gorg.scan(step, gorg.ones(3, dtype="f"), xs)[0]


def test_each_call_is_one_typed_box_and_splats_are_left_out():
    graph, edges = read({"loss": classifier()[1]})
    assert edges == [
        ("cross_entropy", "output['loss']", ""),
        ("divide(_, 2)", "cross_entropy", ""),
        ("labels", "cross_entropy", ""),
        ("matmul", "divide(_, 2)", ""),
        ("reshape", "matmul", ""),
        ("w", "matmul", ""),
        ("x", "reshape", ""),
    ]
    (product,) = (data for _, data in graph.nodes(data=True) if data["label"] == "matmul")
    assert (product["kind"], product["type"]) == ("op", "f32[n, 4]")
    assert product["line"].startswith("test_drawing.py:")


def test_an_executable_shows_its_gradients_and_updates():
    inputs, loss = classifier()
    step = gorg.compile(inputs, loss, updates=gorg.optim.SGD().minimize(loss), backend="numpy")
    edges = read(step)[1]
    assert {("gradient of matmul", "minimize", ""), ("minimize", "w", "update")} <= set(edges)


def test_bodies_are_nested_clusters(dot):
    graph, edges = read(recurrence())
    assert edges == [
        ("1", "carry", ""),
        ("any", "cond", "which"),
        ("carry", "multiply", ""),
        ("carry", "tanh", ""),
        ("cond", "carry", "next"),
        ("cond", "scan: last", ""),
        ("element", "any", ""),
        ("multiply", "cond", ""),
        ("scan: last", "output", ""),
        ("tanh", "cond", ""),
        ("w", "multiply", ""),
        ("xs", "element", ""),
    ]
    parsed = json.loads(dot(recurrence(), "json0"))
    loop, *arms = (part for part in parsed["objects"] if part["name"].startswith("cluster"))
    assert loop["subgraphs"] == [arm["_gvid"] for arm in arms]
    assert [len(part["nodes"]) for part in (loop, *arms)] == [6, 1, 1]
    assert (len(parsed["objects"]), len(parsed["edges"])) == (len(graph), len(edges))


@pytest.mark.parametrize("name", ['a"; }\n<b>é', "\\N &amp; \\", "]]><!-- \x00"])
def test_names_stay_text(name, dot):
    y = -gorg.input(name, "f32[n]")
    name = name.replace("\x00", "\\x00")
    assert (name, "negative", "") in read(y)[1]
    assert name.replace("\n", "\\n") in texts(dot(y, "svg"))


def test_a_notebook_gets_a_picture_or_else_text(dot, monkeypatch):
    inputs, loss = classifier()
    for shown in loss, gorg.compile(inputs, loss, backend="numpy"):
        assert "cross_entropy" in texts(shown._repr_mimebundle_(include=None)["image/svg+xml"])
    with monkeypatch.context() as patch:
        patch.setattr(drawing, "_MAX_SECONDS", 1e-6)
        assert loss._repr_mimebundle_() == {"text/plain": "<cross_entropy: f32[]>"}
    monkeypatch.setenv("PATH", "")
    assert loss._repr_mimebundle_() == {"text/plain": "<cross_entropy: f32[]>"}


def test_a_long_chain_is_written_and_not_laid_out():
    y = gorg.input("x", "f32[]")
    for _ in range(3000):
        y = gorg.tanh(y)
    assert gorg.to_dot(y).count(" -> ") == gorg.to_graphml(y).count("<edge ") == 3001
    assert list(bundle := y._repr_mimebundle_()) == ["text/plain"]
    assert "too large to draw" in bundle["text/plain"]


def test_the_parameters_and_buffers_of_a_layer_are_drawn_as_variables():
    y = gorg.nn.BatchNorm1d(3)(gorg.input("x", "f32[n, 3]"))
    assert "running_mean" in gorg.to_dot(y)
    assert gorg.to_graphml(y).count('<data key="kind">variable<') == 4


def test_the_generator_of_layers_has_a_name_and_a_line_of_the_users():
    text = gorg.to_dot(gorg.nn.dropout(gorg.input("x", "f32[n]")))
    assert "random_key" in text
    assert "importlib" not in text
