import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gorg.ir.expr import Axis
from gorg.types import sizes
from gorg.types.syntax import parse_size
from gorg.types.variables import SizeVar
from tests.types.strategies import NAMES, SYMBOLS, as_int, as_size, expressions, seeded

POINTS = [
    dict(zip(NAMES, point, strict=True))
    for point in [*itertools.product((0, 1, 5), (0, 1, 2), (0, 3)), (2, 7, 1), (23, 4, 11)]
]


def check_against_ints(tree, size, points, atoms):
    found = [as_int(tree, point) for point in points]
    values = [{atoms[name]: value for name, value in point.items()} for point in points]
    assert [sizes.evaluate(size, value) for value in values] == found
    for shift in (0, 1, -1, 3):
        assert not sizes.is_nonnegative(size + shift) or min(found) + shift >= 0
        assert not sizes.is_nonnegative(shift - size) or max(found) <= shift
        assert not sizes.is_nonzero(size - shift) or shift not in found
        assert not sizes.is_zero(size - shift) or set(found) == {shift}


@seeded(400)
@given(expressions())
def test_canonical_forms_and_proofs_agree_with_integers(tree):
    check_against_ints(tree, as_size(tree), POINTS, SYMBOLS)


@seeded(250)
@given(expressions(("i", "j", "i", "j", "n")), st.sampled_from([3, 4, "m", ("//", "n", 2)]))
def test_proofs_about_loop_variables_hold_throughout_their_loops(tree, extent):
    atoms = {**SYMBOLS, "i": Axis(0, as_size("n")), "j": Axis(1, as_size(extent))}
    points = [
        {**point, "i": i, "j": j}
        for point in ({"n": n, "m": m, "k": n % 2} for n, m in [(1, 1), (2, 3), (5, 2)])
        for i in range(point["n"])
        for j in range(as_int(extent, point))
    ]
    check_against_ints(tree, as_size(tree, atoms), points, atoms)


@seeded(150)
@given(expressions(), expressions(leaves=3))
def test_substitution_commutes_with_evaluation(tree, other):
    value = ("max", other, 0)
    size = sizes.substitute(as_size(tree), {SYMBOLS["n"]: as_size(value)}.get)
    for point in POINTS:
        expected = as_int(tree, {**point, "n": as_int(value, point)})
        assert sizes.evaluate(size, {SYMBOLS[name]: point[name] for name in NAMES}) == expected


@seeded(100)
@given(*[expressions(leaves=3).map(as_size)] * 3)
def test_ring_laws_hold_by_structure(a, b, c):
    assert (a + b) * c == c * b + a * c
    assert (a * b) * c == a * (b * c)
    assert a - a == 0


@seeded(300)
@given(expressions())
def test_text_reads_back_and_does_not_depend_on_the_order_of_atoms(tree):
    size = as_size(tree)
    assert parse_size(sizes.show(size)) == size
    assert sizes.show(as_size(tree, {name: SizeVar(name) for name in NAMES})) == sizes.show(size)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("(n - 1)//2", "(n - 1)//2"),
        ("(n + 1)//2 - 1", "(n - 1)//2"),
        ("(n - 3)//2 + 1", "(n - 1)//2"),
        ("-(-n//2)", "(n + 1)//2"),
        ("-(-n//3)", "(n + 2)//3"),
        ("(n - 4)//2", "n//2 - 2"),
        ("((n + 1)//2 + 1)//2", "(n + 3)//4"),
        ("(2*n + 1)//4", "n//2"),
        ("(n*m + m)//m", "n + 1"),
        ("3*(n//3) + n % 3", "n"),
        ("min(n, n + m)", "n"),
    ],
)
def test_equal_sizes_read_the_same(written, shown):
    assert sizes.show(parse_size(written)) == shown


@pytest.mark.parametrize("text", ["n - n//2", "n % 3", "2 - n % 3", "max(n, m) - min(n, k)"])
def test_everyday_bounds_are_proved(text):
    assert sizes.is_nonnegative(parse_size(text))


def test_the_even_and_the_odd_positions_make_the_whole():
    assert sizes.is_zero(parse_size("n//2 + (n + 1)//2 - n"))
