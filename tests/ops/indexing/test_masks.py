"""Indexing and assigning through masks that are computed, beside NumPy."""

import numpy as np
import pytest

import gorg
from gorg.graph.node import splat
from gorg.ops.indexing.masks import Nonzero
from tests.ops.checks import assert_same

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4, 5))
SHAPES = {"z": (), "a": (3,), "b": (4,), "c": (5,), "ab": (3, 4), "bc": (4, 5), "abc": (3, 4, 5)}
# fmt: off
KEYS = [
    "abc", "a", "ab", ":, b", "..., c", "..., bc", "1, bc", "ab, 2", "a, 1:, None", "a, :, -1",
    "0, :, c", "None, 0, :, c", "i, b", "i, ..., c", "a, i:", "::-1, b, ::2", "a, [[1], [0]]",
    "z", ":, z", "..., z", "z, 1", "1, :, z", "z, :, z", "True, a", ":, None, z, None",
]
# fmt: on
SAMPLE = ["abc", "0, :, c"]


def masks(share):
    return {name: np.asarray(RNG.random(shape) < share) for name, shape in SHAPES.items()}


def key_of(text, given):
    return eval(f"np.s_[{text}]", {"np": np}, given)


def trials():
    """Masks with some, no, every and one element true."""
    single = {name: np.arange(np.prod(s)).reshape(s) == 0 for name, s in SHAPES.items()}
    every = [masks(0.6), masks(0), masks(1), single]
    return [{name: np.asarray(x) for name, x in one.items()} | {"i": np.int64(1)} for one in every]


@pytest.mark.opencl_sample(text=SAMPLE)
@pytest.mark.parametrize("text", KEYS)
def test_reading_and_its_derivatives(text, backend):
    def read(x, given):
        return x[key_of(text, given)]

    def everything(x, given):
        slope = gorg.grad(lambda x: gorg.sum(read(x, given) ** 2))(x)
        return read(x, given), slope, gorg.jvp(lambda x: read(x, given) ** 2, [x], [x])[1]

    jitted = gorg.jit(everything, backend=backend)
    for given in trials():
        part = read(X, given)
        slope = np.zeros_like(X)
        np.add.at(slope, key_of(text, given), 2 * part)
        for found, wanted in zip(jitted(X, given), [part, slope, 2 * part**2], strict=True):
            assert_same(found, wanted, "order", backend)
    assert jitted.compile_count == 1


def assigned(x, key, values, adds):
    if isinstance(x, gorg.Node):
        return x.at[key].add(values) if adds else x.at[key].set(values)
    result = x.copy()
    result[key] = result[key] + values if adds else values
    return result


@pytest.mark.opencl_sample(text=SAMPLE)
@pytest.mark.parametrize("text", KEYS)
def test_assigning(text, backend):
    """A number, one value for each element, and every shape between that is without a count."""
    shapes = [X[key_of(text, given)].shape for given in trials()]
    common = [sizes[0] if len(set(sizes)) == 1 else 1 for sizes in zip(*shapes, strict=True)]
    rows = [RNG.normal(size=common[start:]) for start in range(len(common))]

    def changed(x, given):
        key = key_of(text, given)
        values = [7, x[key] * 3, *rows]
        return [assigned(x, key, v, adds) for v in values for adds in (False, True)]

    jitted = gorg.jit(changed, backend=backend)
    for given in trials():
        for found, wanted in zip(jitted(X, given), changed(X, given), strict=True):
            assert_same(found, wanted, "order", backend)


def test_gradients_of_assignments():
    def f(x, v):
        mask = x[:, 0] > 0
        y = x.at[mask].set(v).at[mask, 1].add(x[mask, 2] ** 2)
        return y.at[y > 0.5].set(gorg.sin(y[y > 0.5])) ** 2

    assert gorg.check_gradients(f, X[:, :, 0], X[0, :, 1]) is None


def test_one_mask_has_one_size():
    x, y = gorg.input("x", "f32[n]"), gorg.input("y", "f32[n, 2]")
    mask = x > 0
    assert x[mask].shape == y[mask].shape[:1] == gorg.nonzero(mask)[0].shape
    assert str(gorg.compile([x, y], x[mask] + y[mask, 0]).type) == "f32[n] -> f32[n, 2] -> f32[?1]"


def test_a_uniform_assignment_has_no_size_from_data():
    x = gorg.input("x", "f32[n, 3]")
    nodes = gorg.graph.walk.ancestors([x.at[x > 0].set(0), x.at[x[:, 0] > 0, 1:].add([1, 2])])
    assert not any(node.op._binds for node in nodes if node.op)


def test_symbolic_sizes(backend):
    def f(x):
        return x[x > 0], x[x.sum(1) > 0], x[:, x.sum(0) > 0], *np.nonzero(x < 0)

    x = gorg.input("x", "f64[n, m]")
    compiled = gorg.compile([x], f(x), backend=backend)
    for shape in [(0, 0), (0, 3), (3, 0), (1, 1), (5, 7), (300, 401)]:
        given = RNG.integers(-3, 4, shape).astype(float)
        for found, wanted in zip(compiled(given), f(given), strict=True):
            assert_same(found, wanted)


def test_in_loops_branches_and_lanes(backend):
    def above(row, level):
        return np.sum(row[row > level] ** 2)

    def f(x):
        mask = x[0] > 0
        chosen = gorg.cond(mask[0], lambda: x[1][mask], lambda: x[2][~mask])
        total = gorg.fori_loop(0, 3, lambda i, t: t + above(x[i, : i + 2], -0.5), 0.0)
        shared = gorg.vmap(lambda row: row[mask])(x)
        return chosen, total, shared, gorg.vmap(above, (0, None))(x, 0.1), x[2][mask]

    def slope(x):
        return gorg.grad(lambda x: sum(map(gorg.sum, f(x))))(x)

    jitted = gorg.jit(lambda x: (f(x), slope(x)), backend=backend)
    for x in (X[:, 0], -X[:, 0], -abs(X[:, 0])):
        mask = x[0] > 0
        total = sum(above(x[i, : i + 2], -0.5) for i in range(3))
        chosen = x[1][mask] if mask[0] else x[2][~mask]
        wanted = chosen, total, x[:, mask], [above(row, 0.1) for row in x], x[2][mask]
        gradient = 2 * x * (x > 0.1) + 2 * np.tril(x, 1) * (x > -0.5) + mask
        gradient[1 if mask[0] else 2] += mask == mask[0]
        gradient[2] += mask
        found, found_gradient = jitted(x)
        for ours, theirs in zip([*found, found_gradient], [*wanted, gradient], strict=True):
            assert_same(ours, theirs, "order", backend)


def test_a_size_from_outside_a_loop_is_the_same_on_every_turn(backend):
    def f(x, k):
        mask = x[0] > 0
        return gorg.scan(lambda c, row: (c, (row[mask], gorg.full(k, row[0]))), 0, x)[1]

    def slope(x, k):
        return gorg.grad(lambda x: sum(map(gorg.sum, f(x, k))))(x)

    x = X[0]
    (kept, firsts), gradient = gorg.jit(lambda *a: (f(*a), slope(*a)), backend=backend)(x, 2)
    assert_same(kept, x[:, x[0] > 0])
    assert_same(firsts, x[:, [0, 0]])
    assert_same(gradient, np.zeros_like(x) + (x[0] > 0) + [2, 0, 0, 0, 0])


@pytest.mark.parametrize(
    "use",
    [
        lambda x, mask: x[mask],
        lambda x, mask: x[None, mask],
        lambda x, mask: x.at[mask].set(0),
        lambda x, mask: x[[True, False]].sum() + mask.sum(),
    ],
)
def test_a_mask_must_fit_even_where_only_a_call_can_tell(use, backend):
    jitted = gorg.jit(lambda x, k: use(x[:k], x[:2] > 0), backend=backend)
    assert np.isfinite(jitted(np.ones(4), 2)).all()
    for k in (1, 3):
        with pytest.raises(gorg.TypeCheckError):
            jitted(np.ones(4), k)


def test_a_mask_of_the_wrong_shape_is_an_index_error():
    x = gorg.input("x", "f32[3, 4]")
    for key in (x[0] > 0, x.T > 0, x[None] > 0, (..., x[None] > 0), (0, x > 0)):
        with pytest.raises(IndexError):
            x[key]
        with pytest.raises(IndexError):
            x.at[key].set(0)


def test_positions_are_in_range_whatever_the_count(backend):
    mask, room = gorg.input("mask", "bool[n]"), gorg.input("room", "f32[k]")
    positions = gorg.compile([mask, room], Nonzero()(mask, splat(room.type.shape)), backend=backend)
    for count in range(6):
        found = positions(np.array([0, 1, 0, 1, 1], bool), np.zeros(count, np.float32))
        assert found.tolist() == [1, 3, 4, 0, 0][:count]
