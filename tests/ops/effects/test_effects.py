"""`debug_print` prints once each time that the graph gets there, in order, on every backend."""

import numpy as np
import pytest

import gorg


@pytest.fixture
def printed(backend, capsys):
    """The lines that each of two calls prints."""

    def run(inputs, outputs, *arguments):
        function = gorg.compile(inputs, outputs, backend=backend)
        assert not capsys.readouterr().out
        texts = [(function(*arguments), capsys.readouterr().out)[1] for _ in range(2)]
        assert texts[0] == texts[1]
        return texts[0].splitlines()

    return run


@pytest.mark.opencl_sample
def test_in_a_scan_it_prints_on_every_turn_in_the_order_written(printed):
    def step(total, x):
        gorg.debug_print("x={}", x)
        gorg.debug_print("again")
        gorg.debug_print("again")
        gorg.debug_print("total={total}", total=total + x)
        gorg.debug_print("was {}", total)
        return total + x, None

    xs = gorg.input("xs", "i64[n]")
    total, _ = gorg.scan(step, 0, xs, reverse=True)
    assert printed([xs], total, [1, 2]) == [
        *["x=2", "again", "again", "total=2", "was 0"],
        *["x=1", "again", "again", "total=3", "was 2"],
    ]
    assert printed([xs], total, []) == []


def test_only_the_branch_that_is_taken_prints_even_if_it_gives_nothing(printed):
    def step(_, x):
        gorg.cond(x > 0, lambda: gorg.debug_print("up"), lambda: gorg.debug_print("down"))
        gorg.switch(x, [lambda: None, lambda: gorg.debug_print("one")])
        return None, x

    xs = gorg.input("xs", "i64[n]")
    assert printed([xs], gorg.scan(step, None, xs)[1], [1, 0, -1]) == ["up", "one", "down", "down"]


def test_a_while_loop_prints_from_its_condition_and_its_body(printed):
    def going(k):
        gorg.debug_print("test {}", k)
        return k < 2

    def body(k):
        gorg.debug_print("body {}", k)
        return k + 1

    k = gorg.input("k", "i64[]")
    result = gorg.while_loop(going, body, k)
    assert printed([k], result, 0) == ["test 0", "body 0", "test 1", "body 1", "test 2"]
    assert printed([k], result, 5) == ["test 5"]


def test_an_inner_loop_that_only_prints_is_kept(printed):
    def outer(k, _):
        gorg.scan(lambda j, _: (j + 1, gorg.debug_print("{} {}", k, j) and None), 0, length=2)
        return k + 1, None

    assert printed([], gorg.scan(outer, 0, length=2)[0]) == ["0 0", "0 1", "1 0", "1 1"]


def test_arrays_and_nests_are_formatted_as_python_would(printed):
    x = gorg.input("x", "f32[n]")
    y, _ = gorg.debug_print("{0} {0[1]} {p[mean]:.2f}", x, p={"mean": x.mean()})
    assert printed([x], y * 2, [1, 2]) == ["[1. 2.] 2.0 1.50"]


def _in_scan(f, x):
    return gorg.scan(lambda c, _: (f(c), None), x, length=2)[0]


def _in_while(f, x):
    return gorg.while_loop(lambda c: c < 10, f, x, max_steps=5)


def _in_cond(f, x):
    return gorg.cond(x > 0, lambda: f(f(x)), lambda: x)


@pytest.mark.parametrize("twice", [_in_scan, _in_while, _in_cond])
@pytest.mark.parametrize("uses_result", [False, True])
def test_gradients_print_nothing_again(printed, twice, uses_result):
    def square(x):
        shown = gorg.debug_print("{}", x)
        return x * (shown if uses_result else x)

    x = gorg.input("x", "f64[]")
    y = twice(square, x)
    first = gorg.gradients(y, x)
    assert printed([x], [y, first, gorg.gradients(first, x)], 2) == ["2.0", "4.0"]


def test_what_comes_before_a_bad_index_is_printed_and_nothing_after(backend, capsys):
    def step(total, k):
        gorg.debug_print("{}", x[k])
        return total + k, None

    x, indices = gorg.input("x", "i64[3]"), gorg.input("indices", "i64[n]")
    function = gorg.compile([x, indices], gorg.scan(step, 0, indices)[0], backend=backend)
    with pytest.raises(gorg.BoundsError, match="index 3"):
        function([10, 20, 30], [2, 0, 3, 1])
    assert capsys.readouterr().out == "30\n10\n"


def test_a_tape_prints_once(capsys):
    x = gorg.input("x", "f64[]")
    y = _in_scan(lambda c: c * gorg.debug_print("{}", c), x)
    tape = gorg.Tape({x: np.float64(2)})
    tape.backward(y)
    assert (tape.value(y), tape.grad(x)) == (16, 32)
    assert capsys.readouterr().out == "2.0\n4.0\n"


@pytest.mark.parametrize("bad", [complex(1, np.nan), complex(np.inf, 1)])
def test_either_part_of_a_complex_number_is_checked(bad, backend):
    found = "NaN" if np.isnan(bad) else "an infinity"
    huge = np.array([1e308 + 1.7e308j])  # Its magnitude is not finite.
    check = gorg.jit(gorg.check_numerics, backend=backend)
    watched = gorg.jit(lambda z: -z, backend=backend, watch=True)
    for f in check, watched:
        f(huge)
        with pytest.raises(gorg.NumericsError, match=found):
            f(np.array([bad]))


def test_complex_and_16_bit_values_are_printed(capsys, backend):
    def f(z, x):
        return gorg.debug_print("{:.1f} {:.2f} {}", z, x.astype(gorg.bfloat16), x[None])

    gorg.jit(f, backend=backend)(np.complex64(1 + 2j), np.float16(0.5))
    assert capsys.readouterr().out == "1.0+2.0j 0.50 [0.5]\n"
