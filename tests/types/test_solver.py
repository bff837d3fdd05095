import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gorg.types import defaulting, dtypes, parse
from gorg.types.constraints import Broadcast, Obligations
from gorg.types.mismatch import Mismatch
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, NestType, Renaming, Shape, TensorType
from gorg.types.variables import DTypeVar, RowVar, SizeVar
from tests.types.strategies import seeded

SIZES = st.sampled_from(["_1", "_2", "_3", "_1", "_2", "2", "4", "n", "_1 + 1", "2*_2"])
TENSORS = st.builds(
    lambda dtype, row, sizes: f"{dtype}[{', '.join(row + sizes)}]",
    st.sampled_from(["a", "b", "a", "f32", "f32", "i64"]),
    st.sampled_from([[], ["..s"], ["..t"], ["..u"]]),
    st.lists(SIZES, max_size=3),
)


def unified(text, first, second):
    """Both types of the pair after unification, or None if that failed and changed nothing."""
    pair, owner = parse(text), Obligations()
    before = str(pair)
    try:
        with solving(owner) as solver:
            solver.unify(pair.parts[first], pair.parts[second])
    except Mismatch:
        assert str(pair) == before
        assert not owner.unsolved()
        return None
    if not owner.unsolved():
        left, right = pair.resolved().parts
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
    after = str(pair)
    with solving() as solver:
        solver.unify(*pair.parts)
    assert str(pair) == after
    return pair


@seeded(400)
@given(TENSORS, TENSORS)
def test_unification_is_symmetric_idempotent_and_atomic(a, b):
    assert unified(f"({a}, {b})", 0, 1) == unified(f"({a}, {b})", 1, 0)


@seeded(300)
@given(TENSORS, TENSORS, TENSORS)
def test_applying_a_scheme_is_instantiating_it_and_unifying(a, b, c):
    scheme = parse(f"forall b: Num. {a} -> {b} -> {a}".replace("n", "k"))

    def outcome(is_direct):
        given, instance = parse(f"({c}, {b})"), scheme.apply(Renaming(scheme.quantified))
        try:
            with solving() as solver:
                if is_direct:
                    return NestType((given, solver.apply(scheme, given.parts)))
                solver.unify(NestType(instance.parameters), given)
                return NestType((given, instance.result))
        except Mismatch:
            return None

    assert outcome(True) == outcome(False)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("(a[..s], a[..s, 2])", "occurs"),
        ("(a[_1], a[_1 + 1])", "size"),
        ("(a[2*_], a[3])", "size"),
        ("(a[_ + 3], a[2])", "size"),
        ("(a[n], a[32])", "size"),
        ("(a[n], a[m])", "size"),
        ("(a[n//2], a[n])", "size"),
        ("(a[2], a[..s, 2, 2])", "rank"),
        ("(f32[], f64[])", "dtype"),
        ("(f32[], (f32[],))", "nest"),
    ],
)
def test_mismatches(text, kind):
    with pytest.raises(Mismatch) as caught, solving() as solver:
        solver.unify(*parse(text).parts)
    assert caught.value.kind == kind


def test_a_mismatch_keeps_the_class_that_it_failed_with():
    variable = DTypeVar()
    with pytest.raises(Mismatch) as caught, solving() as solver:
        solver.unify_dtypes(variable, DTypeVar(dtypes.FLOAT))
        solver.unify_dtypes(variable, dtypes.I64)
    assert (variable.allowed, caught.value.left.allowed) == (dtypes.ANY, dtypes.FLOAT)


def test_a_failure_brings_back_the_constraints_that_it_solved():
    (a, b, c), owner = (Shape((), RowVar()) for _ in range(3)), Obligations()
    with solving(owner) as solver:
        solver.require(Broadcast(c, (a, b)))
    with solving(keep=False) as solver:
        solver.unify_shapes(a, Shape())
    assert len(owner.unsolved()) == 1
    with solving() as solver:
        solver.unify_shapes(a, Shape((2, 1)))
        solver.unify_shapes(b, Shape((3,)))
    assert RESOLVE.shape(c) == Shape((2, 3))


@st.composite
def broadcast_graphs(draw):
    """Concrete shapes, broadcasts of them and of each other, and an order in which to learn all."""
    shapes = draw(
        st.lists(st.lists(st.sampled_from([1, 1, 2, 2, 0]), max_size=3), min_size=2, max_size=4)
    )
    joins = [
        draw(st.lists(st.integers(0, len(shapes) + k - 1), min_size=2, max_size=3))
        for k in range(draw(st.integers(1, 4)))
    ]
    events = [("join", k, 0) for k in range(len(joins))]
    for k, shape in enumerate(shapes):
        events += [("rank", k, 0), *(("size", k, axis) for axis in range(1, len(shape) + 1))]
    return shapes, joins, draw(st.permutations(events))


def learn(shapes, joins, events):
    unknown, owner = [Shape((), RowVar()) for _ in shapes + joins], Obligations()
    for event, k, axis in events:
        with solving(owner) as solver:
            if event == "join":
                operands = tuple(unknown[position] for position in joins[k])
                solver.require(Broadcast(unknown[len(shapes) + k], operands))
            elif event == "rank":
                solver.unify_shapes(unknown[k], Shape(tuple(SizeVar().size for _ in shapes[k])))
            else:
                later = [SizeVar().size for _ in range(axis - 1)]
                solver.unify_shapes(unknown[k], Shape((shapes[k][-axis], *later), RowVar()))
    return unknown, owner


def by_numpy(shapes, joins):
    found = [tuple(shape) for shape in shapes]
    try:
        for join in joins:
            found.append(np.broadcast_shapes(*(found[position] for position in join)))
    except ValueError:
        return None
    return found


@seeded(400)
@given(broadcast_graphs())
def test_broadcasting_is_numpys_in_whatever_order_things_become_known(graph):
    if (expected := by_numpy(*graph[:2])) is None:
        with pytest.raises(Mismatch):
            learn(*graph)
    else:
        unknown, owner = learn(*graph)
        assert [RESOLVE.shape(shape) for shape in unknown] == [Shape(x) for x in expected]
        assert not owner.unsolved()


@seeded(400)
@given(broadcast_graphs(), st.integers(0, 12))
def test_defaulting_finds_shapes_that_broadcast_whenever_there_are_some(graph, known):
    shapes, joins, events = graph
    if by_numpy(shapes, joins) is None:
        return
    events = [event for k, event in enumerate(events) if k < known or event[0] == "join"]
    unknown, owner = learn(shapes, joins, events)
    defaulting.default_shapes([TensorType(dtypes.F32, shape) for shape in unknown], [owner])
    resolved = [RESOLVE.shape(shape) for shape in unknown]
    assert all(shape.row is None for shape in resolved)
    free = {}
    found = [
        tuple(x if isinstance(x, int) else free.setdefault(x, 5 + len(free)) for x in shape.sizes)
        for shape in resolved
    ]
    assert by_numpy(found[: len(shapes)], joins) == found


def test_a_variable_that_is_renamed_keeps_all_its_constraints():
    older, hub = Shape((), RowVar()), Shape((), RowVar())
    others, results = ([Shape((), RowVar()) for _ in range(40)] for _ in range(2))
    with solving() as solver:
        for other, result in zip([older, *others[1:]], results, strict=True):
            solver.require(Broadcast(result, (hub, other)))
    with solving() as solver:
        solver.unify_shapes(hub, older)
    assert RESOLVE.shape(results[0]) == older
    assert len(defaulting.relevant([results[-1].row], [])) == 39
    with solving() as solver:
        solver.unify_shapes(older, Shape())
    assert [RESOLVE.shape(result) for result in results[1:]] == others[1:]
