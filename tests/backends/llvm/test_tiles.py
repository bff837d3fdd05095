"""Every tile, layout and interior gives NumPy's result, and stays inside its buffers."""

import random

import numpy as np
import pytest

import gorg
from gorg.backends.llvm.schedules import SCHEDULES
from gorg.backends.llvm.target import named
from tests.ir.programs import kinds, program_of
from tests.random_graphs.checking import cpus, settings
from tests.random_graphs.choices import chosen_at_random
from tests.random_graphs.guards import guarded

LENGTHS = (2, 3, 4, 5, 7, 8, 10, 12, 16, 17, 24, 33, 48, 64, 67, 130)
REAL = ("f32", "f64", "i64", "i32", "i16", "u8")
ANY = (*REAL, "c64", "c128", "f16")
FLOAT = ("f32", "f64")


def centred(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted * shifted.sum(-1, keepdims=True)


def stencil(x):
    padded = np.pad(x, 1)
    return padded[2:, 1:-1] + padded[1:-1, :-2] - x


# The axes of each argument, the dtypes, and the function. Small integers keep every sum exact.
PROGRAMS = {
    "transpose": ("ab", ANY, lambda x: x.T + 1),
    "symmetrise": ("aa", ANY, lambda x: x + x.T),
    "rotate axes": ("abc", ANY, lambda x: x.transpose(2, 0, 1) * 2),
    "reverse axes": ("abc cba", ANY, lambda x, y: x.T[::-1] - y),
    "mask and transpose": ("ab ba", REAL, lambda x, y: np.where((x > 1).T, y, 0)),
    "fields": ("ab", ANY, lambda x: x[:, 0] * x[::-1, -1]),
    "every third": ("ab", ANY, lambda x: x[:, ::3] + x[:, ::-3]),
    "interleave": ("ab", ANY, lambda x: np.stack([x, x + 1, x * x], -1)),
    "upsample": ("ab", ANY, lambda x: x.repeat(2, 1)),
    "flip pixels": ("abc", ANY, lambda x: x[:, ::-1] + 1),
    "scale records": ("abc c a", ANY, lambda x, y, z: x * y + z[:, None, None]),
    "roll": ("ab", ANY, lambda x: np.roll(x, 1, 1) - np.roll(x, (-2, -1), (0, 1))),
    "pad": ("ab", ANY, lambda x: np.pad(x, ((1, 2), (3, 1)), constant_values=2)),
    "pad by edges": ("abc", ANY, lambda x: np.pad(x, 1, "edge")),
    "stencil": ("ab", ANY, stencil),
    "join": ("ab", ANY, lambda x: np.concatenate([x[:, :1], x * 2, x[:, -1:]], 1)),
    "rows": ("abc", ("f64", "i64"), centred),
    "sum each axis": ("abc", ("f32", "i32", "c64"), lambda x: (x.sum(0), x.sum(1), x.sum(2))),
    "sum two axes": ("abc", ("f64", "u8"), lambda x: (x.sum((0, 1)), x.sum((0, 2)), x.sum((1, 2)))),
    "range": ("ab", REAL, lambda x: (x.max(0) - x.min(0), x.max(1) - x.min(1))),
    "any": ("abc", REAL, lambda x: ((x > 2).any(0), (x > 0).all(2))),
    "distances": ("ac bc", FLOAT, lambda x, y: ((x[:, None] - y) ** 2).sum(-1)),
    "min-plus": ("ab bc", REAL, lambda x, y: (x[:, :, None] + y).min(1)),
    "product": ("ab bc", ANY, lambda x, y: (x @ y, x @ y[:, 0], x[0] @ y)),
    "product by broadcast": ("ab bc", FLOAT, lambda x, y: (x[:, :, None] * y).sum(1) + 1),
    "batch of products": ("abc acb", (*FLOAT, "c64"), lambda x, y: x @ y),
    "forces": ("ab", FLOAT, lambda x: ((d := x[:, None] - x) * d.max(-1)[..., None]).sum(1)),
    "diagonals": ("abb", FLOAT, lambda x: np.diagonal(y := x * x + 1, 0, 1, 2) + y.sum(-1)),
    "running": ("abc", ("f32", "i64"), lambda x: (x.cumsum(0), x.cumsum(2))),
}


@pytest.mark.sample(seed=range(1))
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", PROGRAMS)
def test_any_choice_of_the_cost_model_is_right(monkeypatch, name, seed):
    check(monkeypatch, name, seed)


def check(monkeypatch, name, seed):
    shapes, dtypes, function = PROGRAMS[name]
    draw = random.Random(f"{name} {seed}")
    dtype = draw.choice(dtypes)
    for variable, value in settings(draw.randrange(6)).items():
        monkeypatch.setenv(variable, value)
    sizes = {x: draw.choice([x, *draw.choices(LENGTHS, k=2)]) for x in "abc"}
    types = (f"{dtype}[{', '.join(str(sizes[x]) for x in axes)}]" for axes in shapes.split())
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    with guarded(), chosen_at_random(draw.random()):
        executable = gorg.compile(inputs, function(*inputs))
    for _ in range(3):
        lengths = {x: draw.choice((1, *LENGTHS)) if x == k else k for x, k in sizes.items()}
        rng = np.random.default_rng(seed)
        arrays = [rng.integers(4, size=(2, *map(lengths.get, axes))) for axes in shapes.split()]
        arrays = [x + 1j * y if dtype[0] == "c" else x for x, y in arrays]
        arrays = [x.astype(node.dtype) for x, node in zip(arrays, inputs, strict=True)]
        np.testing.assert_equal(executable(*arrays), function(*arrays), f"{inputs} {lengths}")


def schedules(function, *types, cpu="haswell"):
    target = named(cpu)
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    program = program_of(inputs, [function(*inputs)], machine=target.machine)
    return program, [SCHEDULES[kernel.kind](kernel, target) for kernel in program.kernels]


def test_a_transpose_goes_by_squares():
    _, (schedule,) = schedules(lambda x: x.T, "f32[n, m]")
    assert (schedule.tile.rows, schedule.tile.lanes, len(schedule.tile.transposed)) == (8, 8, 1)


def test_short_rows_are_one_kernel_with_lanes_across_them():
    program, (schedule,) = schedules(gorg.nn.softmax, "f32[n, 10]")
    assert kinds(program) == ["map"]
    assert (str(schedule.tile.axis.extent), len(schedule.nest.stores)) == ("n", 10)


def test_a_product_runs_alike_in_two_spellings():
    types = "f32[300, 200]", "f32[200, 100]"
    broadcast, _ = schedules(lambda x, y: (x[:, :, None] * y).sum(1), *types)
    assert kinds(broadcast) == kinds(schedules(gorg.matmul, *types)[0]) == ["contraction"]


def test_tiny_products_have_lanes_along_the_batch():
    _, (schedule,) = schedules(gorg.matmul, *["f64[9000, 3, 3]"] * 2, cpu="znver4")
    assert schedule.tile.axis.extent == 9000


def test_a_depthwise_convolution_has_lanes_along_its_rows():
    def convolve(x, w):
        return gorg.nn.conv2d(x, w, groups=96)

    _, (schedule,) = schedules(convolve, "f32[8, 96, 50, 58]", "f32[96, 1, 3, 3]")
    assert (schedule.tile.axis.extent, schedule.tile.lanes) == (56, 8)


def test_equal_rows_have_equal_sums_in_a_tile_and_outside_it():
    row, vector = np.random.default_rng(0).standard_normal((2, 777))
    products = gorg.jit(lambda a, x: a @ x)(np.tile(row, (203, 1)), vector)
    assert len(set(products)) == 1


@pytest.mark.parametrize("shift", [0, 1, -3, -9])
def test_windows_are_checked_where_their_corners_are_out_of_bounds(shift):
    x, starts, taps = (gorg.input(name, f"f64[{name}]") for name in "nmk")
    places = gorg.arange(starts.shape[0])[:, None] + gorg.arange(taps.shape[0]) + shift
    windows = gorg.compile([x, starts, taps], x[places])
    given = np.arange(8.0), np.zeros(6), np.zeros(3)
    if shift in (1, -9):
        with pytest.raises(IndexError, match=f"index {8 if shift == 1 else -9} "):
            windows(*given)
    else:
        expected = given[0][np.arange(6)[:, None] + np.arange(3) + shift]
        np.testing.assert_array_equal(windows(*given), expected)


@pytest.mark.sample(cpu=cpus()[:1])
@pytest.mark.parametrize("cpu", cpus())
def test_half_of_a_symmetric_product_gives_each_element_once(monkeypatch, cpu):
    monkeypatch.setenv("GORG_CPU", cpu)
    x, total = gorg.input("x", "f32[k, n]"), gorg.input("total", "f32[n, n]")

    def add(i, sums):
        scaled = x * gorg.astype(i + 1, x.dtype)
        return sums + scaled.T @ scaled

    sums = gorg.fori_loop(0, 2, add, total)
    with guarded():
        executable = gorg.compile([x, total], sums)
    rng = np.random.default_rng(0)
    for terms, size in (0, 3), (5, 1), (3, 64), (1100, 131), (2, 1203):
        x, total = rng.integers(4, size=(terms, size)), rng.integers(99, size=(size, size))
        found = executable(x.astype(np.float32), total.astype(np.float32))
        np.testing.assert_array_equal(found, total + 5 * x.T @ x)
    _, (schedule,) = schedules(lambda x: x.T @ x, "f32[k, n]")
    assert schedule.is_mirrored


@pytest.mark.parametrize("side", [8, 12])
def test_records_are_not_written_out_where_a_row_picks_the_field(side):
    def f(x):
        roots = np.sqrt(x)
        return np.diagonal(roots, 0, -2, -1) + roots.sum(-1)

    x = np.random.default_rng(0).integers(9, size=(500, side, side)).astype(np.float32) ** 2
    np.testing.assert_array_equal(gorg.jit(f)(x), f(x))


def test_a_wide_epilogue_of_narrow_terms_stays_in_its_scratch_row():
    def f(x):
        high, low = np.sqrt(x.max(1) / 7.0), np.sqrt(x.min(1) / 7.0)
        return np.diff(high, axis=1) * np.diff(low, axis=1)

    x = np.random.default_rng(0).integers(256, size=(4096, 20, 130), dtype=np.uint8)
    np.testing.assert_array_equal(gorg.jit(f)(x), f(x))


@pytest.mark.sample(cpu=cpus()[:1])
@pytest.mark.parametrize("cpu", cpus())
def test_the_tiles_that_a_triangle_discards_are_left_out(monkeypatch, cpu):
    def triangles(x, y):
        return np.tril(x @ y.T, 3), np.triu((x + 1) @ y.T, -5), np.tril(y @ x.T, -70)

    monkeypatch.setenv("GORG_CPU", cpu)
    x, y = gorg.input("x", "f32[m, k]"), gorg.input("y", "f32[n, k]")
    with guarded():
        executable = gorg.compile([x, y], triangles(x, y))
    rng = np.random.default_rng(0)
    for rows, columns, terms in (1, 1, 1), (150, 203, 7), (210, 67, 1100):
        x, y = (rng.integers(4, size=(size, terms)).astype(np.float32) for size in (rows, columns))
        np.testing.assert_equal(executable(x, y), triangles(x, y))
