import numpy as np
import pytest

import gorg
from gorg.ir.tiling import tiles
from gorg.ir.tiling.costs import Machine
from tests.ir.programs import program_of

AVX2 = Machine(vector_bytes=32, registers=16)
AVX512 = Machine(vector_bytes=64, registers=32)


def chained(x):
    return np.log(2 + np.exp(np.tanh(x)))


@pytest.mark.parametrize(
    ("function", "length", "machine", "lanes"),
    [
        (chained, 100_000, AVX512, 32),
        (chained, 100_000, AVX2, 8),
        (chained, 16, AVX512, 8),
        (np.exp, 100_000, AVX512, 8),
        (lambda x: x * x + 1, 100_000, AVX512, 8),
    ],
)
def test_only_a_long_chain_on_many_elements_takes_several_vectors(function, length, machine, lanes):
    x = gorg.input("x", f"f64[{length}]")
    (kernel,) = program_of([x], [function(x)], machine=machine).kernels
    assert tiles.best(kernel.nests[0], machine).lanes == lanes


def test_an_element_has_the_same_bits_in_a_wide_vector_and_in_the_tail():
    x = gorg.input("x", "f64[n]")
    f = gorg.compile([x], chained(x))
    values = np.linspace(-3, 3, 1061)
    whole = f(values)
    np.testing.assert_allclose(whole, chained(values), rtol=1e-15)
    for length in (0, 1, 7, 9, 31, 33, 63):
        np.testing.assert_array_equal(f(values[:length]), whole[:length])
