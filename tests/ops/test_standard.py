"""The `gorg` namespace as the array API standard, 2024.12, and its questions about dtypes."""

import itertools

import numpy as np
import pytest

import gorg
from gorg.ops.elementwise import functions
from gorg.types.dtypes import ANY

STANDARD = """
__array_api_version__ __array_namespace_info__ abs acos acosh add all any arange argmax argmin
argsort asarray asin asinh astype atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays broadcast_to can_cast ceil clip
complex128 complex64 concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff
divide e empty empty_like equal exp expand_dims expm1 eye fft finfo flip float32 float64 floor
floor_divide from_dlpack full full_like greater greater_equal hypot iinfo imag inf int16 int32 int64
int8 isdtype isfinite isinf isnan less less_equal linalg linspace log log10 log1p log2 logaddexp
logical_and logical_not logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min
minimum moveaxis multiply nan negative newaxis nextafter nonzero not_equal ones ones_like
permute_dims pi positive pow prod real reciprocal remainder repeat reshape result_type roll round
searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
take_along_axis tan tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8 unique_all
unique_counts unique_inverse unique_values unstack var vecdot where zeros zeros_like
"""


def test_the_namespace_has_every_name():
    assert all(hasattr(np, name) for name in STANDARD.split())
    assert all(hasattr(gorg, name) for name in STANDARD.split())
    assert {x for x in STANDARD.split() if x[0] != "_"} <= set(gorg.__all__)
    with pytest.raises(AttributeError, match="no attribute 'sine'"):
        gorg.sine  # noqa: B018


def test_inspection_is_numpys():
    ours, theirs = gorg.__array_namespace_info__(), np.__array_namespace_info__()
    for kind in None, "bool", "integral", ("unsigned integer", "real floating"):
        assert ours.dtypes(kind=kind) == theirs.dtypes(kind=kind)
    assert ours.default_dtypes() == theirs.default_dtypes()
    assert ours.capabilities().keys() == theirs.capabilities().keys()
    assert ours.devices() == [ours.default_device()]


@pytest.mark.parametrize(
    "call",
    [
        "arange(3", "asarray(x", "astype(x, int", "empty(3", "empty_like(x", "eye(3",
        "from_dlpack(x", "full(3, 1", "full_like(x, 1", "linspace(0, 1, 3", "ones(3", "ones_like(x",
        "zeros(3", "zeros_like(x",
    ],
)  # fmt: skip
def test_a_device_is_chosen_only_on_compiling(call):
    names = {"gorg": gorg, "x": gorg.input("x", "f32[3]")}
    assert eval(f"gorg.{call}, device=x.device)", names).shape[0] == 3
    with pytest.raises(gorg.TypeCheckError, match=r"give device='gpu' to gorg\.compile"):
        eval(f"gorg.{call}, device='gpu')", names)


@pytest.mark.parametrize("convert", [gorg.asarray, gorg.from_dlpack])
def test_an_array_is_copied_and_a_node_never_needs_to_be(convert):
    array, x = np.zeros(3), gorg.input("x", "f32[n]")
    node = convert(array, copy=True)
    array[0] = 1
    assert gorg.evaluate(node).tolist() == [0, 0, 0]
    assert convert(x, copy=False) is x
    with pytest.raises(ValueError, match="copy=False cannot be met"):
        convert(array, copy=False)


def test_result_type_and_can_cast_are_what_ops_and_calls_do():
    for a, b in itertools.product(ANY, ANY):
        x, y = gorg.input("x", dtype=a, shape=()), gorg.input("y", dtype=b, shape=())
        assert gorg.result_type(x, b) is gorg.stack([x, y]).dtype == np.result_type(a, b)
        if gorg.can_cast(a, b):
            assert gorg.evaluate(y, {y: np.ones((), a)}) == 1
        else:
            with pytest.raises(gorg.TypeCheckError, match="astype"):
                gorg.evaluate(y, {y: np.ones((), a)})
    for dtype, number in itertools.product(ANY, [True, 2, 2.5, 1j]):
        joined = gorg.evaluate(gorg.where(True, gorg.ones((), dtype), number))
        assert gorg.result_type(dtype, number) == joined.dtype == np.result_type(dtype, number)


QUESTIONS = """
gorg.finfo(x)
gorg.isdtype(x.dtype, gorg.float32)
x.dtype == np.float32
np.dtype("f") != x.dtype
x.dtype == "float32"
x.dtype == y.dtype
x.dtype in (np.float32, np.float64)
x.dtype in {gorg.float32}
x.dtype.kind == "f"
np.issubdtype(y.dtype, np.floating)
np.iscomplexobj(y)
"""


def test_a_dtype_that_is_not_known_is_never_guessed():
    x = gorg.erf(gorg.input("x"))
    assert gorg.isdtype(x.dtype, "real floating")
    assert not gorg.isdtype(x.dtype, ("integral", gorg.bool))
    assert gorg.can_cast(x, gorg.float64)
    assert gorg.result_type(x, 2, gorg.int8) is x.dtype
    assert (x.dtype == np.int32, x.dtype != "bool", x.dtype == x.dtype) == (False, True, True)
    names = {"np": np, "gorg": gorg, "x": x, "y": gorg.input("y")}
    for question in QUESTIONS.strip().splitlines():
        with pytest.raises(gorg.TypeCheckError, match="not known yet"):
            eval(question, names)


def test_every_elementwise_function_is_public():
    made = (functions.unary, functions.binary)
    defined = {
        name
        for name, value in vars(functions).items()
        if getattr(value, "__module__", None) == functions.__name__ and value not in made
    }
    assert {name for name in defined if not name.startswith("_")} - set(gorg.__all__) == set()
    assert "sin" in defined
