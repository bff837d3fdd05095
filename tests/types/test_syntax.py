import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gorg import TypeCheckError
from gorg.types import parse
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar, RowVar
from tests.types.strategies import as_text, expressions, seeded

SIZES = st.sampled_from(["n", "m", "k", "3", "_", "_1"]) | expressions(leaves=3).map(as_text)


def shapes(sizes=SIZES):
    rows = st.sampled_from([[], [], ["..s"], ["..t"]])
    return st.builds(lambda a, b: f"[{', '.join(a + b)}]", rows, st.lists(sizes, max_size=3))


def nests(parts):
    keys = st.sampled_from(["w", "bias", '"two words"', '"->"'])
    return st.lists(parts, max_size=2).map(lambda x: f"({', '.join(x)})") | st.dictionaries(
        keys, parts, max_size=2
    ).map(lambda fields: "{" + ", ".join(f"{k}: {v}" for k, v in fields.items()) + "}")


TENSORS = st.builds(str.__add__, st.sampled_from(["f32", "u8", "bool", "a", "b"]), shapes())
TYPES = st.recursive(TENSORS, nests, max_leaves=3)
CONDITIONS = st.builds(
    "{} {} {}".format, SIZES, st.sampled_from(["=", ">=", "<"]), SIZES
) | st.builds("{} = broadcast({}, {})".format, *[shapes(st.sampled_from(["n", "m", "1"]))] * 3)


def scheme_text(types, conditions):
    where = f" where {', '.join(conditions)}" if conditions else ""
    return f"forall a: Float. {' -> '.join(types)}{where}"


def parsed(text):
    """None for a text that has a size which is always negative."""
    try:
        return parse(text)
    except TypeCheckError as error:
        assert "not negative" in str(error)
        return None


@seeded(200)
@given(TYPES)
def test_types_survive_printing(text):
    if (type := parsed(text)) is not None:
        assert parse(str(type)) == type
        assert hash(parse(str(type))) == hash(type)


@seeded(200)
@given(st.lists(TYPES, min_size=2, max_size=3), st.lists(CONDITIONS, max_size=2))
def test_schemes_survive_printing_renaming_and_reordering(types, conditions):
    if (scheme := parsed(scheme_text(types, conditions))) is None:
        return
    assert parse(str(scheme)) == scheme
    text = f" {scheme_text(types, conditions[::-1])} "
    for old, new in [("(n)", "(z)"), (" n ", " z "), (" n,", " z,"), ("[n", "[z"), (" n]", " z]")]:
        text = text.replace(old, new).replace(old, new)
    assert parse(text.replace("..s", "..r").replace("a[", "c[").replace(" a:", " c:")) == scheme


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("a[n] -> a[m] -> a[n]", "a[n] -> a[m] -> a[m]"),
        ("a[n] -> a[n]", "a[n] -> b[n]"),
        ("forall a: Num. a[] -> a[]", "forall a: Float. a[] -> a[]"),
        ("a[n] -> a[n] where n >= 1", "a[n] -> a[n]"),
        ("a[n, m] -> a[n - m]", "a[n, m] -> a[m - n]"),
        ("f32[n]", "f32[m]"),
        ("f32[_]", "f32[v0]"),
        ("f32[_1, _1]", "f32[_, _]"),
        ("(f32[],)", "f32[]"),
    ],
)
def test_what_differs_is_not_equal(a, b):
    assert parse(a) != parse(b)


def test_rigid_variables_are_told_apart():
    shape = Shape((), RowVar("s", rigid=True))
    first, second = (TensorType(DTypeVar(name=name, rigid=True), shape) for name in "ab")
    assert first != second


@pytest.mark.parametrize(
    "text",
    [
        "f64[]",
        "f32[batch, 3*h + 1]",
        "i64[_]",
        "bool[..s]",
        "(f32[n], {count: i64[], mean: f32[]})",
        "a[m, k] -> a[k, n] -> a[m, n]",
        "forall a: Float. a[..s, n] -> (a[..s], i64[..s])",
        "forall a: Num. a[..s] -> a[..t] -> a[..u] where [..u] = broadcast([..s], [..t])",
        "a[n] -> a[n - 1] where n >= 1",
    ],
)
def test_the_documented_forms_print_as_written(text):
    assert str(parse(text)) == text


TOKENS = 'f32 a n 0 2 _ [ ] ( ) { } , : .. . -> - + * // % = >= min forall where broadcast " é ²'


@seeded(400)
@given(
    st.sampled_from(["", "f32[", "{", "forall ", "a[n] -> a[n] where "]),
    st.lists(st.sampled_from(TOKENS.split()), max_size=8).map(" ".join) | st.text(max_size=6),
)
def test_the_parser_raises_nothing_else(start, rest):
    with contextlib.suppress(TypeCheckError):
        repr(parse(start + rest))


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000,
        "f32[n" + "//m" * 5000 + "]",
        "f32[" + "*".join(f"(n{k} + 1)" for k in range(40)) + "]",
        "f32[" + "9" * 5000 + "]",
        "f32[" + "1, " * 65 + "]",
        "f32[n // 0]",
        "f32[n, ..s]",
        "{a: f32[], a: f32[]}",
        "forall a: Real. a[] -> a[]",
        None,
    ],
    ids=lambda text: str(text)[:20],
)
def test_refusals(text):
    with pytest.raises(TypeCheckError):
        parse(text)
