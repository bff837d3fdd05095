"""The names of users' files, functions and values are only ever text, whatever is in them."""

import os
import pickle
import runpy
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import gorg
from gorg.support.text import printable

pytestmark = pytest.mark.opencl_sample

NAMES = {"not UTF-8": os.fsdecode(b"caf\xe9"), "syntax": "a\nb'\"*/{0}%s@:\\"}
SOURCE = """
import gorg

def f(x, k):
    return gorg.scan(lambda total, row: (total + gorg.log(row), None), x[k], x)[0] * w

f.__code__ = f.__code__.replace(co_name=name, co_qualname=name)
w = gorg.variable(2.0, name=name)
inputs = [gorg.input(name, "f64[n]"), gorg.input("k", "i64[]")]
outputs = {name: f(*inputs)}
"""
ARGUMENTS = np.ones(2), 0


@pytest.fixture(params=NAMES.values(), ids=NAMES)
def name(request):
    return request.param


@pytest.fixture
def folder(name, tmp_path, monkeypatch):
    path = tmp_path / name.replace("/", "")
    path.mkdir()
    monkeypatch.setenv("GORG_CACHE_DIR", str(path / "cache"))
    return path


@pytest.fixture
def graph(name, folder):
    path = folder / f"{folder.name}.py"
    path.write_text(SOURCE)
    module = runpy.run_path(str(path), {"name": name})
    return module["inputs"], module["outputs"]


def test_only_what_cannot_be_printed_is_escaped():
    assert printable("é 名\\'") == "é 名\\'"
    assert printable("é\udce9\n\x1b") == r"é\udce9\n\x1b"


def test_compiling_explaining_and_profiling(graph, name, folder, compiled_backend):
    f = gorg.compile(*graph, backend=compiled_backend)
    assert f(*ARGUMENTS) == {name: 2}
    for text in f.explain(), str(f.profile(*ARGUMENTS)):
        assert f"{printable(folder.name)}.py:5".encode() in text.encode()
    assert not any(name[:3] in kernel.source for kernel in f.kernels)


def test_errors_can_be_printed(graph, folder, backend):
    f = gorg.compile(*graph, backend=backend)
    with pytest.raises(gorg.BoundsError) as caught:
        f(np.ones(2), 5)
    assert str(caught.value).startswith(f"index at {printable(folder.name)}.py:5: index 5 ")
    with pytest.raises(gorg.TypeCheckError) as caught:
        f(np.ones((2, 2)), 0)
    assert b" must have 1 axis" in str(caught.value).encode()


def test_the_disk_cache(graph, name, folder):
    gorg.compile(*graph)(*ARGUMENTS)  # A process's first call compiles code of its own.
    entries = set((folder / "cache").iterdir())
    assert gorg.compile(*graph)(*ARGUMENTS) == {name: 2}
    assert entries and entries == set((folder / "cache").iterdir())


def test_files_and_pickles(graph, name, folder):
    f = gorg.compile(*graph)
    gorg.save(f, folder / folder.name)
    for copy in gorg.load(folder / folder.name), pickle.loads(pickle.dumps(f)):
        assert copy(**{name: np.ones(2), "k": 0}) == {name: 2}
        assert f"{printable(folder.name)}.py:5" in copy.explain()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_pictures(graph):
    f = gorg.compile(*graph)
    drawn = subprocess.run(["dot", "-Tsvg"], input=gorg.to_dot(f).encode(), capture_output=True)
    for document in drawn.stdout, gorg.to_graphml(f):
        assert ".py:5" in "".join(ElementTree.fromstring(document).itertext())


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_an_exported_header_is_still_c(graph, folder):
    gorg.export_c(gorg.compile(*graph), folder, "f")
    subprocess.run(["gcc", "-Wall", "-Werror", "-fsyntax-only", "-xc", folder / "f.h"], check=True)


def test_a_weight_whose_name_a_checkpoint_cannot_hold(tmp_path):
    class Model(gorg.nn.Module):
        def __init__(self):
            self.heads = {NAMES["not UTF-8"]: gorg.nn.Linear(1, 1)}

    with pytest.raises(gorg.GorgError, match=r"needs UTF-8 names, not 'heads.caf\\udce9"):
        Model().save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
