"""Indexing, against NumPy, for sizes that are known and sizes that are not."""

import itertools

import numpy as np
import pytest
from numpy import s_

import gorg
from tests.ops.checks import assert_same

BOUNDS = [None, -5, -2, -1, 0, 1, 2, 5]
SLICES = [slice(*parts) for parts in itertools.product(BOUNDS, BOUNDS, [None, 2, 3, -1, -2])]
ROWS = np.array([[1, -1], [0, 0]], np.int16)
MASK = np.arange(60).reshape(3, 4, 5) % 7 < 3
KEYS = [
    s_[()],
    s_[...],
    s_[1],
    s_[np.int8(-1)],
    s_[1, 2, 3],
    s_[:, 1],
    s_[..., -2],
    s_[None],
    s_[..., None],
    s_[1:, None, ..., ::-2, None],
    s_[::-1, 2:0:-1, 1:4:2],
    s_[:, 2:1],
    s_[[2, 0, 0]],
    s_[[]],
    s_[np.array(1)],
    s_[:, ROWS],
    s_[..., ROWS],
    s_[1, ROWS],
    s_[:, 1, ROWS],
    s_[:, ROWS, 1],
    s_[1, :, ROWS],
    s_[ROWS, 1:, 1],
    s_[:, 1, None, ROWS],
    s_[:, 1, ..., ROWS],
    s_[None, ROWS, ::-1],
    s_[range(2)],
    s_[ROWS, ROWS],
    s_[ROWS, :, [0, 4]],
    s_[1:, [0, 3], ROWS],
    s_[[2, 2], None, [1, 1], ::2],
]


@pytest.mark.parametrize("size", [0, 1, 4])
def test_every_slice_of_a_known_size_clamps(size):
    array = np.arange(size)
    x = gorg.constant(array)
    for key, result in zip(SLICES, gorg.evaluate([x[key] for key in SLICES]), strict=True):
        assert_same(result, array[key], name=str(key))


def test_every_slice_of_a_symbolic_size_is_numpys_or_is_refused():
    x = gorg.input("x", "i64[n]")
    for key in SLICES:
        function = gorg.compile([x], x[key], backend="numpy")
        for size in range(13):
            array = np.arange(size)
            try:
                result = function(array)
            except gorg.TypeCheckError:
                start, stop, step = key.indices(size)
                bounds = [bound for bound in (key.start, key.stop) if bound is not None]
                is_clamped = any(not -size <= bound < size for bound in bounds)
                assert is_clamped or (stop - start) * step < 0, (key, size)
            else:
                assert_same(result, array[key], name=f"{key} of {size}")


@pytest.mark.parametrize("type", ["f32[3, 4, 5]", "f32[i, j, k]"])
def test_keys_and_their_gradients(type, backend):
    array = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    x = gorg.input("x", type)
    outputs = [(x[key], gorg.gradients(x[key], x, seed=x[key])) for key in KEYS]
    for key, (result, grad) in zip(
        KEYS, gorg.compile([x], outputs, backend=backend)(array), strict=True
    ):
        assert_same(result, array[key], name=str(key))
        scattered = np.zeros_like(array)
        np.add.at(scattered, key, array[key])
        assert_same(grad, scattered, name=str(key))


@pytest.mark.sample(backend=["llvm"], type=["f32[i, j, k]"])
@pytest.mark.sample(backend=["numpy"], type=["f32[3, 4, 5]"])
@pytest.mark.parametrize("type", ["f32[3, 4, 5]", "f32[i, j, k]"])
def test_at_takes_every_key(type, backend):
    array = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    x = gorg.input("x", type)
    outputs = [(x.at[key].set(-x[key]), x.at[key].add(0.5)) for key in KEYS]
    results = gorg.compile([x], outputs, backend=backend)(array)
    for key, (was_set, was_added) in zip(KEYS, results, strict=True):
        negated, added = array.copy(), array.copy()
        negated[key] = -array[key]
        np.add.at(added, key, 0.5)
        assert_same(was_set, negated, name=str(key))
        assert_same(was_added, added, name=str(key))


def test_a_node_as_an_index(backend):
    def picks(x, i, j):
        return x[i], x[:, j], x[i, j], x[i, :, j], x[..., i, None, j], x[ROWS, j]

    array = np.arange(60).reshape(3, 4, 5)
    inputs = [gorg.input("x", "i64[a, b, c]"), gorg.input("i", "i8[]"), gorg.input("j", "u64[]")]
    function = gorg.compile(inputs, picks(*inputs), backend=backend)
    for i, j in (0, 0), (-3, 3), (2, 1):
        for result, expected in zip(function(array, i, j), picks(array, i, j), strict=True):
            assert_same(result, expected, name=f"i = {i}, j = {j}")
    with pytest.raises(gorg.BoundsError, match="index 4 is out of bounds for an axis of size 4"):
        function(array, 0, 4)


MASKED = [
    s_[MASK],
    s_[MASK[..., 0]],
    s_[[False] * 3],
    s_[..., MASK[0]],
    s_[None, 1:, MASK[0, :, 0], -1],
    s_[[True, False, True], :, [0, 4]],
    s_[..., MASK[0, :, 0], None, :],
]


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_constant_mask_reads_and_writes(backend):
    array, x = np.arange(60.0).reshape(3, 4, 5), gorg.input("x", "f64[3, 4, 5]")
    outputs = [
        (x[key], x.at[key].set(-x[key]), x.at[key].add(1), gorg.gradients(x[key].sum(), x))
        for key in MASKED
    ]
    results = gorg.compile([x], outputs, backend=backend)(array)
    for key, found in zip(MASKED, results, strict=True):
        picked = np.zeros_like(array)
        picked[key] = 1
        expected = array[key], np.where(picked, -array, array), array + picked, picked
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, name=str(key))


def test_a_mask_may_be_a_constant_node_and_leaves_other_sizes_symbolic():
    x = gorg.input("x", "f32[n, 3]")
    assert str(x[:, gorg.constant([True, False, True])].type) == "f32[n, 2]"
    with pytest.raises(gorg.TypeCheckError, match=r"the mask has size 2 where f32\[n, 3\] has n"):
        x[[True, False]]
    x[0] = 1
    assert str(x.type) == "f32[n, 3]"


def test_sizes_as_indices(backend):
    def picks(x, y):
        n, k = x.shape[0], y.shape[0]
        return x[: n // 2], x[n // 2 :], x[:k], x[k:], x[-k:], x[:-k], x[k], x[-k], x[k::-1]

    x, y = gorg.input("x", "i64[n]"), gorg.input("y", "i64[k]")
    function = gorg.compile([x, y], picks(x, y), backend=backend)
    for n, k in [(1, 0), (7, 0), (7, 1), (7, 6), (40, 17)]:
        arrays = np.arange(n), np.arange(k)
        for result, expected in zip(function(*arrays), picks(*arrays), strict=True):
            assert_same(result, expected, name=f"n = {n}, k = {k}")


def test_a_symbolic_slice_has_its_full_size_and_is_checked_on_entry(backend):
    x = gorg.input("x", "f32[n]")
    assert x[:3].shape == (3,)
    with pytest.raises(gorg.TypeCheckError, match="needs n >= 3, but n is 2"):
        gorg.compile([x], x[:3], backend=backend)([1, 2])


@pytest.mark.parametrize(
    "key", [lambda k: np.s_[: k - 3 : 2], lambda k: np.s_[k - 3 :: -1], lambda k: np.s_[k : k - 3]]
)
def test_a_bound_of_unknown_sign_is_not_taken_on_trust(key, backend):
    x, y = gorg.input("x", "i64[n]"), gorg.input("y", "i64[k]")
    function = gorg.compile([x, y], x[key(y.shape[0])], backend=backend)
    assert_same(function(np.arange(7), np.arange(6)), np.arange(7)[key(6)], name="k = 6")
    with pytest.raises(gorg.TypeCheckError, match="needs k >= 3"):
        function(np.arange(7), np.arange(2))


def test_a_gradient_alone_checks_a_bound_of_unknown_sign():
    x, y = gorg.input("x", "f64[n]"), gorg.input("y", "i64[k]")
    slope = gorg.gradients(x[: y.shape[0] - 3 : 2].sum(), x)
    with pytest.raises(gorg.TypeCheckError, match="needs k >= 3"):
        gorg.compile([x, y], slope)(np.ones(7), np.arange(2))


def test_a_step_may_be_of_any_size(backend):
    x = gorg.input("x", "f32[3]")
    grad = gorg.gradients(x[1 :: 10**30].sum(), x)
    assert gorg.compile([x], grad, backend=backend)([1, 2, 3]).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [("i8", -4), ("i8", 3), ("u8", 255), ("i64", -(2**63)), ("i64", 2**40), ("u64", 2**64 - 1)],
)
def test_a_bad_index_raises_in_both_directions(dtype, bad, backend):
    x, indices = gorg.input("x", "f32[3]"), gorg.input("indices", f"{dtype}[k]")
    for output in x[indices], gorg.gradients(x[indices].sum(), x):
        function = gorg.compile([x, indices], output, backend=backend)
        for position in (0, 20, 36):
            with pytest.raises(gorg.BoundsError, match="out of bounds for an axis of size 3"):
                function([1, 2, 3], [0] * position + [bad] + [2] * (36 - position))


def test_an_empty_axis_takes_no_index(backend):
    x, indices = gorg.input("x", "f32[n, 2]"), gorg.input("indices", "i64[k]")
    function = gorg.compile([x, indices], x[indices], backend=backend)
    assert function(np.zeros((0, 2), np.float32), []).shape == (0, 2)
    with pytest.raises(gorg.BoundsError, match="index 0"):
        function(np.zeros((0, 2), np.float32), [0])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (s_[3], gorg.BoundsError, "index 3 is out of bounds for an axis of size 3"),
        (s_[0, -5], gorg.BoundsError, "index -5"),
        (s_[0, 0, 0], IndexError, "too many indices"),
        (s_[..., 0, ...], gorg.TypeCheckError, "only one `...`"),
        (s_[::0], ValueError, "other than 0"),
        (s_[1.0], gorg.TypeCheckError, "indices are integers"),
        (s_[0.5:], gorg.TypeCheckError, "is one integer"),
        (s_["n":], gorg.TypeCheckError, "is one integer"),
        (s_[gorg.input("mask", "bool[4]")], IndexError, "the mask has size 4 where .* has 3"),
        (s_[:, [True, False]], IndexError, "the mask has size 2 where .* has 4"),
        (s_[[0, 1], [0, 1, 2]], gorg.TypeCheckError, "do not broadcast"),
    ],
)
def test_a_bad_key_is_refused(key, error, message):
    with pytest.raises(error, match=message):
        gorg.input("x", "f32[3, 4]")[key]
