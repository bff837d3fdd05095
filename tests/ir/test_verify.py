"""The verifier rejects each kind of broken program. Every other test gives it sound ones."""

import attrs
import pytest

import gorg
from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Load, Reduced, Turn
from gorg.ir.kernels import Interface, Kernel, Nest, Reduction, Store
from gorg.ir.passes import unroll
from gorg.ir.printing import Listing
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.stages import Check, HostCall, Scalars, Scatter, Stage, Tensor
from gorg.ir.stages import own_load as at
from gorg.ir.verify import InvalidProgramError, Verifier
from gorg.types.dtypes import BOOL, F32, F64, I64
from gorg.types.sizes import Symbol
from tests.ir.programs import program_of

N = Symbol("n")
AXIS, FURTHER, TURN = Axis(0, N.size), Axis(1, N.size), Turn(0, 3)
X, OUT, VARIABLE, NEW, A, B, C = (Buffer(F64, (N.size,)) for _ in range(7))
NUMBER, FLAG, SHORT, STACK = Buffer(I64, ()), Buffer(BOOL, ()), Buffer(F64, (2,)), Buffer(F64, (3,))
ONE = expr.const(1, F64)
INTERFACE = Interface(
    symbols=(N,),
    inputs=tuple(Tensor(buffer, buffer.shape) for buffer in (X, NUMBER)),
    outputs=(Tensor(OUT, OUT.shape),),
    variables=(VARIABLE,),
    constants={},
    updates={VARIABLE: NEW},
)


def stage(buffer, body, *reduction, **more):
    return Stage(buffer, at(body) if isinstance(body, Buffer) else body, "", *reduction, **more)


def kernel(buffer, value, kind="map", target=None, **more):
    target = at(buffer) if target is None else target
    store = Store(target, at(value) if isinstance(value, Buffer) else value)
    return Kernel(kind, (Nest(stages.axes_of(buffer.shape), (store,)),), (), **more)


def reducing(value, kind="reduce"):
    nest = Nest((AXIS,), (Store(at(A), value),), (FURTHER,), (Reduction("sum", at(X)),))
    return Kernel(kind, (nest,), ())


def loop(*steps, carries=(), exports=None, turn=TURN, going=None, **more):
    return Loop(turn, going, tuple(carries), Block(steps, exports or {}), **more)


def load(buffer, *index, guard=None):
    return Load(buffer.dtype, buffer, index, guard)


def verify(steps, slots=None):
    Verifier(INTERFACE, Listing(INTERFACE)).verify("a_pass", steps, slots)


LAST_STAGES = [stage(OUT, X), stage(NEW, X)]
LAST_KERNELS = [kernel(OUT, X), kernel(VARIABLE, X)]
CARRY = Carry(A, B, C)
CHECK = Check(NUMBER, "", 0)

BROKEN_STAGES = {
    "tmp0 is read before it is written": [stage(B, A), stage(A, X)],
    "tmp0 is defined twice": [stage(A, X), stage(A, X)],
    "in0 is defined twice": [stage(X, ONE)],
    "var0 is defined twice": [stage(VARIABLE, X)],
    "tmp0 is read out of scope": [loop(stage(A, X)), stage(B, A)],
    "is read out of scope": [Branch(NUMBER, (Block((stage(A, X),)), Block((stage(B, A),))))],
    "the axis i1 < n is not in scope": [stage(A, load(X, FURTHER.size))],
    "the axis i0 < n is not in scope": [stage(SHORT, X)],
    "the turn t0 is used outside its loop": [stage(A, load(X, TURN.size))],
    "the size m is not one of the program's": [stage(A, load(X, Symbol("m").size))],
    "in0 has rank 1, and an index has 2": [stage(A, load(X, 0, 0))],
    "in0 holds float64, and not float32": [stage(A, Load(F32, X, (0,), None).cast(F64))],
    "tmp0 holds float64, and not int64": [stage(A, NUMBER)],
    "position 2 is outside tmp0": [stage(SHORT, ONE), stage(A, load(SHORT, 2))],
    "the guard on in0 is not a bool": [stage(A, load(X, 0, guard=ONE))],
    "an index is not an i64": [stage(A, load(X, Computed(ONE).size))],
    "add cannot take float64, int64": [stage(A, Apply(F64, "add", (ONE, at(NUMBER))))],
    "sqrt cannot take int64": [stage(A, expr.apply("sqrt", at(NUMBER)).cast(F64))],
    "select cannot take float64, float64, float64": [stage(A, Apply(F64, "select", (ONE,) * 3))],
    "lt cannot take float64, float64 and give float64": [stage(A, Apply(F64, "lt", (ONE, ONE)))],
    "bitcast cannot take float32": [stage(A, expr.const(1, F32).bitcast(F64))],
    "neg has 2 operands": [stage(A, Apply(F64, "neg", (ONE, ONE)))],
    "cube is not a primitive": [stage(A, Apply(F64, "cube", (ONE,)))],
    "r0 is used where there is no such reduction": [stage(A, Reduced(F64, 0))],
    "has an axis of size 1": [stage(Buffer(F64, (1,)), ONE)],
    "the reduced axes are not numbered on": [stage(A, X, "sum", (AXIS,))],
    "the reduction sum does not go with": [stage(A, X, "sum")],
    "a running reduction is not along": [stage(A, X, "sum", running=FURTHER)],
    "the target of a scatter is not in": [Scatter(A, ONE, "", (AXIS,), at(B), ONE)],
    "holds float64, and not bool": [Scalars((load(SHORT, 0),), (expr.TRUE,), "")],
    "the culprit in0 is not one int64": [Check(X, "", 0)],
    "in0 does not have the shape of its tensor": [HostCall(print, (Tensor(X, (2,)),), ())],
    "the selector in0 is not one int64": [Branch(X, (Block(()),))],
    "the loop of t0 is at depth 1": [loop(loop(turn=Turn(0, 2)))],
    "a loop has a stride": [loop(stride=2)],
    "neither a count nor a condition": [loop(turn=Turn(0, None))],
    "the condition in1 is not one bool": [loop(going=NUMBER)],
    "the condition tmp0 is not a carry": [stage(FLAG, expr.TRUE), loop(going=FLAG)],
    "the first value tmp0 is not written": [loop(stage(C, B), carries=[CARRY])],
    "the next value tmp0 is not written": [stage(A, X), stage(C, X), loop(carries=[CARRY])],
    "the first value tmp0 has another reader": [stage(A, X), loop(stage(C, A), carries=[CARRY])],
    "differ in dtype or shape": [stage(A, X), loop(carries=[Carry(A, B, SHORT)])],
    "two carries have one next value": [loop(carries=[CARRY, Carry(X, STACK, C)])],
    "the export tmp0 is not written": [loop(exports={A: Destination(B)})],
    "does not fit its destination": [loop(stage(A, X), exports={A: Destination(STACK, (0,))})],
    "in0 is read in a closed block": [Loop(TURN, None, (), Block((stage(A, X),), {}, ()))],
}

SAVE = kernel(A, VARIABLE)
CHANGE = kernel(VARIABLE, X, "scatter", overwrites=True)
UNDO = kernel(VARIABLE, A, "scatter", overwrites=True)

BROKEN_KERNELS = {
    "a stage is left among kernels": [stage(A, X)],
    "tmp0 is read before it is written": [kernel(A, X, "scatter")],
    "is read before it is written": [kernel(A, A)],
    "in0 is defined twice": [kernel(X, ONE)],
    "tmp0 is defined twice": [kernel(A, X), loop(kernel(A, ONE))],
    "tmp0 holds float64, and not int64": [kernel(A, NUMBER)],
    "the axis i1 < n is not in scope": [reducing(load(X, FURTHER.size))],
    "r1 is used where there is no such reduction": [reducing(Reduced(F64, 1))],
    "r0 does not have the dtype of its reduction": [reducing(Reduced(F32, 0).cast(F64))],
    "not those of a map kernel": [reducing(ONE, "map")],
    "not those of a contraction kernel": [reducing(ONE, "contraction")],
    "not those of a row kernel": [kernel(A, X, "row")],
    "a kernel stores nothing": [Kernel("map", (Nest((), ()),), ())],
    "two axes have one number": [Kernel("map", (Nest((AXIS, AXIS), (Store(at(A), ONE),)),), ())],
    "several points store to one element of tmp0": [kernel(A, X, target=load(A, 0))],
    "var0 is read at one element and stored at another": [kernel(VARIABLE, load(VARIABLE, 0))],
    "a scatter reads var0, which it changes": [kernel(VARIABLE, VARIABLE, "scatter")],
    "it can fail after var0 has changed": [kernel(VARIABLE, X), CHECK],
    "can fail after var0 has changed": [CHANGE, SAVE, UNDO, CHECK],
}

IN_PLACE = Carry(A, A, A)
BROKEN_SLOTS = {
    "tmp0 is in 0 slots": ([kernel(A, X)], []),
    "tmp0 is in 2 slots": ([kernel(A, X)], [[A], [A]]),
    "in0 is in 1 slots": ([], [[X]]),
    "tmp0 and tmp1 share a slot while both live": ([kernel(A, X), kernel(B, A)], [[A, B]]),
    "share a slot while both live": (
        [kernel(A, X), loop(kernel(B, A), kernel(C, B))],
        [[A, C], [B]],
    ),
    "while both live": (
        [kernel(A, X), loop(kernel(A, A), kernel(B, X), carries=[IN_PLACE])],
        [[A, B]],
    ),
}


@pytest.mark.parametrize("problem", BROKEN_STAGES)
def test_broken_stages(problem):
    with pytest.raises(InvalidProgramError, match=f"^after a_pass: .*{problem}.*, in\n"):
        verify([*BROKEN_STAGES[problem], *LAST_STAGES])


@pytest.mark.parametrize("problem", BROKEN_KERNELS)
def test_broken_kernels(problem):
    with pytest.raises(InvalidProgramError, match=f"^after a_pass: .*{problem}.*, in\n"):
        verify([*BROKEN_KERNELS[problem], *LAST_KERNELS])


@pytest.mark.parametrize("problem", BROKEN_SLOTS)
def test_broken_slots(problem):
    launches, slots = BROKEN_SLOTS[problem]
    with pytest.raises(InvalidProgramError, match=f"^after a_pass: .*{problem}, in\n"):
        verify([*launches, *LAST_KERNELS], slots)


@pytest.mark.parametrize(("kept", "problem"), [(0, "new value tmp0"), (1, "output out0")])
def test_a_result_that_nothing_writes(kept, problem):
    with pytest.raises(InvalidProgramError, match=f"the {problem} is not written") as caught:
        verify([LAST_STAGES[kept]])
    assert caught.value.step is None


def test_a_failure_is_allowed_only_after_the_rollback():
    verify([SAVE, CHANGE, UNDO, CHECK, *LAST_KERNELS], [[A]])
    with pytest.raises(InvalidProgramError, match="it can fail after var0 has changed"):
        verify([SAVE, CHANGE, CHECK, UNDO, *LAST_KERNELS], [[A]])


def test_a_step_that_was_sound_is_checked_again_where_it_moves():
    verifier, inner = Verifier(INTERFACE, Listing(INTERFACE)), stage(A, load(X, TURN.size))
    verifier.verify("first", [loop(inner), *LAST_STAGES])
    with pytest.raises(InvalidProgramError, match="after hoisting: the turn t0") as caught:
        verifier.verify("hoisting", [inner, *LAST_STAGES])
    assert caught.value.step is inner


def test_every_compile_in_the_tests_is_verified_and_no_other(monkeypatch):
    def doubling(steps, scope):
        return [*steps, attrs.evolve(steps[-1])]

    monkeypatch.setattr(unroll, "unroll", doubling)
    x = gorg.input("x", "f64[n]")
    with pytest.raises(InvalidProgramError) as caught:
        program_of([x], [-x])
    assert caught.value.after == "doubling"
    assert str(caught.value).startswith(
        "after doubling: out0 is defined twice, in\nfor i0 < n: out0[i0] = neg(in0[i0])  # f64: neg"
    )
    monkeypatch.delenv("GORG_VERIFY_IR")
    assert len(program_of([x], [-x]).kernels) == 1
