"""The rewriting pass: where it runs, and what its copies of nodes must not disturb."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import exp, log, tree
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import freeze
from gorg.compiler.simplify import simplify
from gorg.graph.reverse import between
from gorg.graph.walk import ancestors, applications_of
from gorg.io.drawing import picture_of

TINY = 1e-20


def test_building_a_node_rewrites_nothing():
    x = gorg.input("x", "f64[]")
    u = 1 + x
    y = log(u)
    assert str(y.op) == "log" and y.inputs[0] is u
    assert gorg.compile([x], y, backend="numpy").outputs is y


def test_only_what_follows_from_a_rewrite_is_copied():
    x = gorg.input("x", "f64[]")
    plain, y = gorg.sin(x) * 2, log(1 + x)
    z = plain + y
    assert not simplify([plain], applications_of([plain]))
    assert simplify([z], applications_of([z])).keys() == {y, z}


def test_it_looks_inside_bodies_but_not_behind_what_they_captured():
    def f(x):
        u = 1 + x

        def step(carry, _):
            return gorg.cond(x > 0, lambda: log(1 + carry), lambda: carry), log(u)

        return gorg.scan(step, x, length=2)

    x = gorg.input("x", "f64[]")
    last, captured = gorg.evaluate(f(x), {x: TINY})
    assert last == TINY and not captured.any()


def test_a_captured_rewrite_is_no_correction_of_one_in_the_body():
    x = gorg.input("x", "f64[]")
    outer = log(1 + x)
    ratio = gorg.cond(x > 0, lambda: log(1 + x) / outer, lambda: x)
    assert gorg.evaluate(ratio, {x: TINY}) == 1


def test_it_rewrites_the_expansion_of_a_users_op():
    class Growth(gorg.Op):
        def type(self):
            return gorg.types.parse("f64[] -> f64[]")

        def expand(self, x):
            return exp(x) - 1

    assert gorg.jit(lambda x: Growth()(x))(TINY) == TINY


def test_a_saved_graph_is_not_rewritten_again():
    x = gorg.input("x", "f64[]")
    frozen = freeze([x], [log(1 + x)], {}, is_simplified=True)
    assert pickle.loads(pickle.dumps(Executable(frozen, tree.LEAF, "numpy", None)))(TINY) == 0


def test_a_tape_gives_the_same_values_whatever_it_has_computed():
    x = gorg.input("x", "f64[]")
    u = 1 + x
    logit = 1 - 1 / (1 + exp(-800 - x))
    nodes = [u, log(u), u - 1, logit, log(logit)]
    nodes.append(nodes[1] / nodes[2])
    tape = gorg.Tape({x: 3e-16})
    found = [tape.value(node) for node in nodes]
    assert_array_equal(found, [gorg.evaluate(node, {x: 3e-16}) for node in nodes])
    assert_allclose([found[1], *found[4:]], [3e-16, -800, 1])


def test_a_gradient_sees_a_formula_that_began_before_its_sources():
    x = gorg.input("x", "f64[]")
    part, difference = log(1 + x), (1 + x) - 1
    w = gorg.input("w", "f64[]")
    slope = gorg.gradients(w * part / difference, w)
    assert_allclose(gorg.evaluate(slope, {x: 3e-16, w: 2.0}), 1)


@pytest.mark.parametrize(("formula", "most"), [(lambda x: log(1 + x), 300), (gorg.sin, 3)])
def test_a_gradient_looks_at_a_bounded_part_of_what_came_before(formula, most):
    x = gorg.input("x", "f64[]")
    wide = gorg.stack([formula(x * k) for k in range(400)]).sum()
    part, difference = log(1 + x), (1 + x) - 1
    w = gorg.input("w", "f64[]")
    assert len(between([w], [w * wide])) <= most
    slope = gorg.gradients(0 * w * wide + w * part / difference, w)
    assert_allclose(gorg.evaluate(slope, {x: 3e-16, w: 2.0}), 1)


def test_an_effect_after_a_rewrite_happens_once(capsys):
    def f(x):
        y = log(1 + x)
        gorg.debug_print("{}", y)
        return y * y

    gorg.value_and_grad(f)(0.0)
    gorg.vjp(f, 0.0)[1](1.0)
    assert len(capsys.readouterr().out.splitlines()) == 2


def test_an_effect_inside_a_self_correcting_formula_happens_once(capsys):
    x = gorg.input("x", "f64[]")
    gorg.evaluate(gorg.debug_print("{}", log(1 + x)) / ((1 + x) - 1), {x: 0.5})
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_effects_keep_their_order_in_a_saved_graph(capsys):
    def f(x):
        gorg.debug_print("first {}", log(exp(x).sum()))
        gorg.debug_print("second")
        return x

    compiled = gorg.jit(f, backend="numpy").executable(np.ones(2))
    pickle.loads(pickle.dumps(compiled))(np.ones(2))
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["first", "second"]


def test_an_update_can_be_a_rewritten_value():
    total = gorg.variable(0.0)
    gorg.jit(lambda x: gorg.with_updates(x, {total: total + log(1 + x)}), backend="numpy")(TINY)
    assert total.value == TINY


def test_watching_names_the_users_line_and_not_what_is_skipped():
    x = gorg.input("x", "f64[n]")
    y, line = log(exp(x).sum()) + log(1 - x).sum(), sys._getframe().f_lineno
    watched = gorg.compile([x], y, backend="numpy", watch=True)
    assert np.isfinite(watched([-1000.0]))
    with pytest.raises(gorg.NumericsError, match=f"log at test_simplify.py:{line} gave NaN"):
        watched([2.0])

    tape = gorg.Tape({x: [1000.0, -np.inf]}, watch=True)
    tape.backward(log(exp(x).sum()))
    assert_array_equal(tape.grad(x), [1, 0])


def test_a_picture_has_one_box_for_a_replacement():
    x = gorg.input("x", "f64[n]")
    boxes = picture_of(gorg.compile([x], 2 * log(gorg.sigmoid(x)), backend="numpy")).whole.boxes
    assert [box.title for box in boxes if box.kind == "op"] == ["log", "multiply(2, _)"]


def test_a_long_chain_needs_no_recursion_and_has_a_gradient_of_linear_size():
    def size(count):
        x = y = gorg.input("x", "f64[]")
        for _ in range(count):
            y = gorg.sin(log(1 + y)) * (1 + y)
        slope = gorg.gradients(y, x)
        assert_allclose(gorg.evaluate([y, slope], {x: TINY}), [TINY, 1])
        return len(ancestors([slope]))

    assert size(260) <= 4.1 * size(65)  # The first is over 1,000 ops deep.
