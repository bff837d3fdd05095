"""Which kernels get threads: those that the cost model finds long enough, at the call's sizes."""

import pytest

import gorg
from gorg.backends.llvm import target
from gorg.backends.llvm.assembly import PARALLEL_WORK, Assembly
from gorg.types import sizes
from tests.ir.programs import program_of

CPU = target.current()


def gets_threads(function, types, **lengths):
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    program = program_of(inputs, [function(*inputs)], machine=CPU.machine)
    assembly = Assembly(program, CPU)
    values = {sizes.Symbol(name): value for name, value in lengths.items()}
    durations = (assembly.duration_of(kernel) for kernel in program.kernels)
    return max(sizes.evaluate(x, values) for x in durations) >= PARALLEL_WORK


def softmax(x):
    weights = gorg.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


# With a length at which it is brief for any width of vector, and one at which it is long.
KINDS = {
    "bytes": (lambda x, y: x + y, ["u8[{n}]"] * 2, 20_000, 1_000_000),
    "fill": (lambda x: gorg.zeros_like(x), ["f32[{n}]"], 10_000, 100_000),
    "doubles": (lambda x, y: x + y, ["f64[{n}]"] * 2, 4000, 60_000),
    "powers": (lambda x, y: x**y, ["f64[{n}]"] * 2, 300, 6000),
    "gather": (lambda x, i: x[i], ["f32[256]", "u8[{n}]"], 2000, 20_000),
    "row sums": (lambda x: x.sum(1), ["f32[{n}, 64]"], 100, 2000),
    "softmax": (softmax, ["f32[{n}, 128]"], 8, 120),
    "running sums": (lambda x: x.cumsum(1), ["f32[{n}, 128]"], 16, 80),
    "product": (lambda x, y: x @ y, ["f32[{n}, 64]", "f32[64, 64]"], 6, 300),
}


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_each_kind_gets_threads_when_it_is_long(name, is_symbolic):
    function, types, brief, long = KINDS[name]
    for n in (brief, long):
        given = [text.format(n="n" if is_symbolic else n) for text in types]
        assert gets_threads(function, given, n=n) == (n == long)


def test_a_size_far_below_the_typical_one_hides_no_work():
    assert gets_threads(lambda x, y: x @ y, ["f32[n, 1024]", "f32[1024, 256]"], n=1)
    assert gets_threads(lambda x: gorg.sin(x.sum(0)), ["f64[k, 16000]"], k=1)
    assert gets_threads(lambda x, y: x + y, ["f32[n, m]", "f32[m]"], n=10_000, m=2)
