"""A file knows ops by names of its own, which outlast the names of classes and fields."""

import importlib
import pkgutil
import subprocess
import sys

import attrs
import numpy as np
import pytest

import gorg
from gorg.io import tensor_files
from gorg.ops import saved
from gorg.ops.base import Algorithm, BuiltIn
from gorg.ops.catalogue import OPS, RECORDS
from gorg.ops.control.base import Control
from gorg.ops.effects.hosting import OnHost
from gorg.ops.shapes.layout import Rearrange


def op_classes():
    """Those in `gorg.ops` that can be applied, and are not only the bases of others."""
    found = set()
    for module in pkgutil.walk_packages(gorg.ops.__path__, "gorg.ops."):
        for kind in vars(importlib.import_module(module.name)).values():
            if isinstance(kind, type) and kind.__module__ == module.name:
                found.add(kind)
    ops = {kind for kind in found if issubclass(kind, gorg.Op)}
    bases = {base for kind in ops for base in kind.__bases__}
    runnable = {kind for kind in ops if kind not in bases or {"do", "run"} & vars(kind).keys()}
    # The `do` of one is in terms of the `run` that it leaves to others. The rest hold a function.
    return runnable - {Control, OnHost, Algorithm}


def test_every_op_has_a_saved_name():
    classes = op_classes()
    assert classes == {kind for kind in OPS.by_class if isinstance(kind, type)}, "use @saved.op"
    assert all(issubclass(kind, BuiltIn) for kind in classes)


def test_the_catalogue_imports_every_op():
    op_classes()  # It imports every module.
    program = "from gorg.ops.catalogue import OPS, RECORDS; print(*OPS.by_name, *RECORDS.by_name)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert set(done.stdout.split()) == {*OPS.by_name, *RECORDS.by_name}, done.stderr


def test_only_what_is_never_looked_up_may_be_any_text():
    entries = OPS.by_name.values()
    free = {
        (x.name, name) for x in entries for name, check in x.checks.items() if check("anything")
    }
    assert free == {
        ("CheckNumerics", "place"),
        ("CheckNumerics", "note"),
        ("CustomVjp", "name"),
        ("Print", "template"),
        ("Require", "message"),
    }


@pytest.fixture
def unregister(monkeypatch):
    """Frees a name for the length of a test."""
    monkeypatch.setattr(OPS, "by_name", dict(OPS.by_name))
    monkeypatch.setattr(OPS, "by_class", dict(OPS.by_class))
    return lambda name: OPS.by_class.pop(OPS.by_name.pop(name).builder)


@attrs.frozen
class Permute(BuiltIn):
    """`Rearrange`, with its class and both fields renamed."""

    depth: int
    places: tuple

    def type(self):
        return Rearrange(self.depth, self.places).type()

    def do(self, x):
        return Rearrange(self.depth, self.places).do(x)


def save(op, path):
    x = gorg.input("x", "f64[n, 3]")
    gorg.save(gorg.compile([x], op(x), backend="numpy"), path)
    return tensor_files.read(path)[1]["graph"]["nodes"]


X = np.arange(6.0).reshape(2, 3)


def test_renaming_a_class_and_its_fields_changes_no_file(unregister, tmp_path):
    before = save(Rearrange(2, (1, 0)), tmp_path / "before")
    saved.op("Rearrange", **unregister("Rearrange").checks)(Permute)
    assert save(Permute(2, (1, 0)), tmp_path / "after") == before
    assert before[1]["op"] == "Rearrange" and before[1]["with"] == {"count": 2, "order": [1, 0]}
    loaded = gorg.load(tmp_path / "before", backend="numpy")
    assert loaded.outputs.op == Permute(2, (1, 0))
    np.testing.assert_array_equal(loaded(X), X.T)


def test_a_name_can_stand_for_a_function_that_builds_another_op(unregister, tmp_path):
    path = tmp_path / "old"
    save(Rearrange(2, (1, 0)), path)
    checks = unregister("Rearrange").checks
    saved.op("Permute", depth=checks["count"], places=checks["order"])(Permute)
    saved.op("Rearrange", **checks)(lambda count, order: Permute(count, order))
    loaded = gorg.load(path, backend="numpy")
    np.testing.assert_array_equal(loaded(X), X.T)
    gorg.save(loaded, tmp_path / "new")
    assert tensor_files.read(tmp_path / "new")[1]["graph"]["nodes"][1]["op"] == "Permute"

    arrays, contents = tensor_files.read(path)
    contents["graph"]["nodes"][1]["with"]["count"] = -1
    tensor_files.write(path, arrays, contents)
    with pytest.raises(gorg.FormatError, match="the count of Rearrange cannot be -1"):
        gorg.load(path)


def test_two_ops_cannot_have_one_name():
    with pytest.raises(TypeError, match="both saved as 'Rearrange'"):
        saved.op("Rearrange", count=saved.COUNT, order=saved.AXES)(Permute)
    assert OPS.by_name["Rearrange"].builder is Rearrange


@pytest.mark.parametrize(
    ("names", "message"),
    [(["depth"], "but has the parameters"), (["places", "depth"], "but in the order")],
)
def test_fields_that_are_left_out_or_out_of_order_are_noticed(names, message):
    entry = saved.Entry("Permute", dict.fromkeys(names, saved.COUNT), Permute)
    with pytest.raises(TypeError, match=message):
        entry.parameters(Permute(2, (1, 0)))


def test_a_record_and_an_op_cannot_stand_for_each_other(tmp_path):
    path = tmp_path / "f"
    save(Rearrange(2, (1, 0)), path)
    arrays, contents = tensor_files.read(path)
    entry = contents["graph"]["nodes"][1]
    for change, message in [
        ({"op": "Slide"}, "no op 'Slide'"),
        ({"op": "Rearrange", "with": {"count": {"record": ["Iota", {}]}}}, "is not a value"),
    ]:
        entry.update(change)
        tensor_files.write(path, arrays, contents)
        with pytest.raises(gorg.FormatError, match=message):
            gorg.load(path)
