"""16-bit floats and complex numbers in saved graphs, pickles, pictures, C, and from PyTorch."""

import pickle

import attrs
import numpy as np
import pytest

import gorg
from gorg.io import tensor_files
from gorg.types.dtypes import BF16, BY_NAME, C64, COMPLEX, F16, NAMES
from tests.io.test_export import STRICT, run, symbols

each_dtype = pytest.mark.parametrize("name", ["f16", "bf16", "c64", "c128"])

# It is both C and C++. Two headers share the types.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
#include "other.h"

int main(void) {
    ELEMENT x[37], y[37];
    size_t bytes;
    if (fread(x, sizeof x, 1, stdin) != 1 || model_workspace_size(37, &bytes)) return 1;
    if (model_run(37, x, y, aligned_alloc(GORG_WORKSPACE_ALIGNMENT, bytes), bytes)) return 2;
    fwrite(y, sizeof y, 1, stdout);
}
"""


def drawn(name, *shape):
    """Quarters, so that short sums and products are exact in any order."""
    real, imag = np.random.default_rng(len(shape)).integers(-8, 9, (2, *shape)) / 4
    return np.asarray(real + 1j * imag if BY_NAME[name] in COMPLEX else real).astype(BY_NAME[name])


def model(name, **options):
    """It has a variable, a table, a scalar, a literal and a loop."""
    weights = gorg.variable(drawn(name, 20, 20), name="weights")
    x = gorg.input("x", f"{name}[n]")
    hidden = x[:, None] * drawn(name, 20) + drawn(name)[()]
    literal = 0.5j if BY_NAME[name] in COMPLEX else 0.5
    sums = gorg.scan(lambda total, y: (total + y * literal,) * 2, gorg.zeros((), x.dtype), x)[1]
    return gorg.compile([x], (hidden @ weights).sum(1) + sums, **options)


def assert_same(found, expected):
    assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


@each_dtype
def test_a_saved_graph_and_a_pickle_give_the_same_bits(name, tmp_path):
    original = model(name)
    gorg.save(original, tmp_path / "model")
    x = drawn(name, 37)
    for copy in gorg.load(tmp_path / "model"), pickle.loads(pickle.dumps(original)):
        assert copy.type == original.type
        assert_same(copy(x), original(x))


@each_dtype
def test_a_variable_of_another_dtype_is_damage(name, tmp_path):
    path = tmp_path / "model"
    gorg.save(model(name, backend="numpy"), path)
    arrays, contents = tensor_files.read(path)
    twin = {"f16": BF16, "bf16": F16, "c64": np.float64, "c128": C64}[name]
    tensor_files.write(path, arrays | {"weights": np.zeros((20, 20), twin)}, contents)
    with pytest.raises(gorg.FormatError, match=f"should be {name}"):
        gorg.load(path)


@each_dtype
def test_a_changed_bit_is_damage(name, tmp_path):
    path = tmp_path / "model"
    gorg.save(model(name, backend="numpy"), path)
    content = bytearray(path.read_bytes())
    content[content.index(drawn(name, 20, 20).tobytes()) + 9] ^= 1
    path.write_bytes(content)
    with pytest.raises(gorg.FormatError, match="damaged"):
        gorg.load(path)


@attrs.frozen
class Times(gorg.Op):
    factor: object

    def type(self):
        return gorg.types.parse("c128[n] -> c128[n]")

    def do(self, x):
        return x * complex(self.factor)


@pytest.mark.parametrize("factor", [complex(-0.0, 0.1), C64.type(2j), F16.type(3), BF16.type(3)])
def test_parameters_of_a_user_op_are_saved(factor, tmp_path):
    x = gorg.input("x", "c128[n]")
    gorg.save(gorg.compile([x], Times(factor)(x), backend="numpy"), tmp_path / "model")
    assert gorg.load(tmp_path / "model", ops=[Times], backend="numpy")([1]) == complex(factor)


@pytest.mark.parametrize(
    ("name", "number", "shown"), [("bf16", BF16.type(1.5), "1.5"), ("c64", 1 + 2j, "1+2j")]
)
def test_a_picture_shows_the_number(name, number, shown):
    text = gorg.to_dot(gorg.input("x", f"{name}[n]") * number)
    assert f"multiply(_, {shown})" in text
    assert f"{name}[n]" in text


@pytest.mark.sample(compiler=["gcc"])
@pytest.mark.parametrize("compiler", ["gcc", "g++"])
@each_dtype
def test_c_gets_pythons_bits(name, compiler, tmp_path):
    original = model(name)
    for exported in "model", "other":
        gorg.export_c(original, tmp_path, exported)
    (tmp_path / "main.c").write_text(DRIVER.replace("ELEMENT", f"gorg_{name}"))
    run(tmp_path, compiler, *STRICT, "main.c", "model.o", "-lm", "-o", "main")
    x = drawn(name, 37)
    assert run(tmp_path, "./main", given=x.tobytes()) == original(x).tobytes()


@pytest.mark.sample(cpu=["x86-64"])
@pytest.mark.parametrize("cpu", ["x86-64", "sandybridge", "haswell", "cortex-a53", "apple-m1"])
def test_16_bit_floats_need_no_library(cpu, tmp_path):
    inputs = [gorg.input(f"x{k}", f"{NAMES[x]}[n, n]") for k, x in enumerate([F16, BF16])]
    results = [(x @ x.T, x.sum() * 3, (x.astype(float) / 3).astype(x.dtype)) for x in inputs]
    gorg.export_c(gorg.compile(inputs, results, backend="numpy"), tmp_path, "f", cpu=cpu)
    assert symbols(tmp_path / "f.o", "--undefined-only") <= {"_GLOBAL_OFFSET_TABLE_"}


def test_a_nest_of_any_dtypes_is_ravelled_and_comes_back():
    for names in ["bf16"], ["bf16", "f16", "i32"], ["bf16", "c64", "f64"]:
        nest = [drawn(name, 3) for name in names]
        vector, unravel = gorg.tree.ravel(nest)
        for found, expected in zip(unravel(vector), nest, strict=True):
            assert_same(found, expected)


@pytest.mark.peer
@each_dtype
def test_tensors_of_pytorch_are_arguments(name, torch):
    array = drawn(name, 3, 5)
    wide = array if array.dtype in COMPLEX else array.astype(np.float32)
    tensor = torch.from_numpy(wide).to(getattr(torch, array.dtype.name))
    double = gorg.jit(lambda x: x + x)
    views = [lambda x: x, lambda x: x.T[::2], lambda x: x[1, 2], lambda x: x.conj()]
    views += [lambda x: x.conj().imag] if array.dtype in COMPLEX else []
    for view in views:
        assert_same(double(view(tensor)), view(array) + view(array))
    with pytest.raises(gorg.TypeCheckError, match="gives no array"):
        double(tensor.requires_grad_())


def test_a_result_of_over_64_bits_is_saved(tmp_path):
    gorg.save(gorg.jit(lambda x: (x, -(10**30))).executable(np.ones(2)), tmp_path / "f")
    assert gorg.load(tmp_path / "f")(np.ones(2))[1] == -(10**30)
