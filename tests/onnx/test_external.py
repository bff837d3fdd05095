"""Which files of external data a model may name."""

import os

import numpy as np
import onnx
import pytest

import gorg
from tests.onnx.models import model

DATA = np.float32([1, 2]).tobytes()
SCALE = "(float[2] x) => (float[2] y) <float[2] w = {0, 0}> { y = Mul(x, w) }"


def point(tensor, location):
    tensor.raw_data = b""
    tensor.ClearField("float_data")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")


def write(path, location):
    proto = model(SCALE)
    point(proto.graph.initializer[0], location)
    path.write_bytes(proto.SerializeToString())


def weights(path):
    return gorg.onnx.load(path).state_dict()["w"].tolist()


@pytest.fixture
def cache(tmp_path):
    """Laid out as Hugging Face's is, with a file beside it that no model should reach."""
    for folder in "blobs/inner", "blobs-other", "snapshots/x/sub":
        (tmp_path / folder).mkdir(parents=True)
    for file in "blobs/b", "blobs/inner/c", "blobs-other/d", "snapshots/x/sub/plain", "private":
        (tmp_path / file).write_bytes(DATA)
    os.mkfifo(tmp_path / "blobs/pipe")
    links = {
        "snapshots/x/model.onnx": "../../blobs/a",
        "snapshots/x/data": "../../blobs/b",
        "snapshots/x/sub/data": "../../../blobs/inner/c",
        "snapshots/x/leaves": "../../private",
        "snapshots/x/prefix": "../../blobs-other/d",
        "snapshots/x/relayed": "../../blobs/relay",
        "snapshots/x/folder": "../../blobs-other",
        "snapshots/x/pipe": "../../blobs/pipe",
        "snapshots/x/dangling": "../../blobs/absent",
        "snapshots/x/loop": "../../blobs/loop",
        "blobs/relay": "../private",
        "blobs/loop": "loop",
        "blobs/sibling": "b",
        "latest": "snapshots/x",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    (tmp_path / "snapshots/x/hard").hardlink_to(tmp_path / "private")
    return tmp_path


@pytest.mark.parametrize(
    ("path", "location"),
    [
        ("snapshots/x/model.onnx", "data"),
        ("snapshots/x/model.onnx", "./sub/data"),
        ("snapshots/x/model.onnx", "sub/plain"),
        ("latest/model.onnx", "data"),
        ("blobs/a", "sibling"),
    ],
)
def test_a_link_into_the_models_real_folder_is_followed(cache, path, location, monkeypatch):
    write(cache / "blobs/a", location)
    assert weights(cache / path) == [1, 2]
    monkeypatch.chdir((cache / path).parent)
    assert weights(os.path.basename(path)) == [1, 2]


@pytest.mark.parametrize(
    ("location", "reason"),
    [
        ("../../private", "has '..'"),
        ("sub/../data", "has '..'"),
        ("{cache}/blobs/b", "is absolute"),
        ("leaves", "a link to .*private, outside .*blobs, which holds the model's file"),
        ("prefix", "a link to .*outside"),
        ("relayed", "a link to .*private, outside"),
        ("folder/d", "the folder 'folder' is a link"),
        ("hard", "a hard link"),
        ("pipe", "not a regular file"),
        ("sub", "not a regular file"),
        ("dangling", "No such file"),
        ("loop", "symbolic links"),
    ],
)
def test_any_other_is_refused_with_its_reason(cache, location, reason):
    write(cache / "blobs/a", location.format(cache=cache))
    with pytest.raises(gorg.FormatError, match=f"keeps 'w' in .*{reason}") as caught:
        gorg.onnx.load(cache / "snapshots/x/model.onnx")
    assert "damaged" not in str(caught.value)


def test_tensors_in_attributes_subgraphs_and_functions(cache):
    zeros = "float[2] {0, 0}"
    branch = "() => (float[2] u) <float[2] w = {0, 0}> { u = Identity(w) }"
    choice = f"If(yes) <then_branch = t {branch}, else_branch = e {branch}>"
    text = f"""(bool yes) => (float[2] y) {{
        a = Constant<value = {zeros}>()
        b = {choice}
        c = local.f(yes)
        y = Sum(a, b, c)
    }}
    <domain: "local", opset_import: ["": 17]>
    f <start: tensor = {zeros}> (yes) => (total) {{
        d = Constant<value: tensor = @start>()
        e = {choice}
        total = Add(d, e)
    }}"""
    proto, path = model(text), cache / "snapshots/x/model.onnx"
    nodes, function = proto.graph.node, proto.functions[0]
    tensors = [nodes[0].attribute[0].t, function.attribute_proto[0].t]
    tensors += [node.attribute[0].g.initializer[0] for node in (nodes[1], function.node[1])]
    for stray in [None, *tensors]:
        for tensor in tensors:
            point(tensor, "leaves" if tensor is stray else "data")
        path.write_bytes(proto.SerializeToString())
        if stray is None:
            assert gorg.evaluate(gorg.onnx.load(path)(np.True_)).tolist() == [4, 8]
        else:
            with pytest.raises(gorg.FormatError, match="outside"):
                gorg.onnx.load(path)


def test_a_folder_whose_name_is_not_utf_8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    write(folder / "model.onnx", "data")
    (folder / "data").write_bytes(DATA)
    assert weights(folder / "model.onnx") == [1, 2]
