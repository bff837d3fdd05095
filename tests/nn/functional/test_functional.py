"""What the table of op cases does not cover: labels that are ignored or wrong, and extremes."""

import numpy as np
import pytest

import gorg
from gorg.nn import cross_entropy
from tests.ops.checks import assert_same, run

LOGITS = np.log([[0.5, 0.25, 0.25], [0.125, 0.125, 0.75], [0.25, 0.25, 0.5]])


def loss_and_gradient(logits, labels, **options):
    loss = cross_entropy(logits, labels, **options)
    return loss, gorg.gradients(loss.sum(), logits)


@pytest.mark.parametrize(
    ("reduction", "expected", "weight"),
    [("none", [np.log(2), 0, np.log(4)], 1), ("sum", np.log(8), 1), ("mean", np.log(8) / 2, 0.5)],
)
def test_an_ignored_row_adds_nothing_whatever_its_logits(reduction, expected, weight, backend):
    logits = LOGITS.copy()
    logits[1] = np.nan, np.inf, 0
    loss, grad = run(
        lambda x, y: loss_and_gradient(x, y, reduction=reduction),
        logits,
        [0, -100, 1],
        backend=backend,
    )
    assert_same(loss, expected, "order")
    assert_same(grad / weight, [[-0.5, 0.25, 0.25], [0, 0, 0], [0.25, -0.75, 0.5]], "order")


def test_when_every_row_is_ignored_the_mean_is_nan_and_nothing_is_learned(backend):
    loss, grad = run(loss_and_gradient, LOGITS, [-100] * 3, backend=backend)
    assert np.isnan(loss)
    assert not grad.any()


def test_extreme_logits(backend):
    logits = np.float32([[1e30, -1e30, 0], [-np.inf, 5, -np.inf], [1000, 0, 0]])
    loss, grad = run(
        lambda x, y: loss_and_gradient(x, y, reduction="none"), logits, [0, 1, 2], backend=backend
    )
    assert loss.tolist() == [0, 0, 1000]
    assert grad.tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, -1]]


@pytest.mark.parametrize(
    "labels", [np.int64([0, 3, 1]), np.int8([0, 1, -1]), np.uint64([2**64 - 100, 0, 0])], ids=str
)
def test_a_bad_label_raises_from_the_loss_and_from_its_gradient(labels, backend):
    for part in range(2):
        with pytest.raises(gorg.BoundsError, match=r"cross_entropy.*label.*for 3 classes"):
            run(lambda x, y, k=part: loss_and_gradient(x, y)[k], LOGITS, labels, backend=backend)


def test_one_example_needs_no_batch_axis(backend):
    assert_same(run(cross_entropy, LOGITS[0], 1, backend=backend), np.log(4), "order")


def test_unannotated_labels_are_class_indices():
    logits, labels = gorg.input("logits", "f32[n, 10]"), gorg.input("labels")
    function = gorg.compile([logits, labels], cross_entropy(logits, labels), backend="numpy")
    assert str(function.type) == "f32[n, 10] -> i64[n] -> f32[]"


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("f32[n]", {}, "class indices must be integers"),
        ("i64[n, 10]", {}, "must have one axis fewer than the logits"),
        ("i64[m]", {}, "the labels do not match the rows"),
        ("bool[n]", {}, "must be integers"),
        ("i64[n]", {"reduction": "avg"}, "'mean', 'sum' or 'none', not 'avg'"),
        ("i64[n]", {"ignore_index": None}, "ignore_index is an int"),
        ("i64[n]", {"ignore_index": 2**63}, "ignore_index is an int"),
    ],
)
def test_an_error_names_its_cause(labels, options, message):
    with pytest.raises(gorg.GorgError, match=message):
        cross_entropy(gorg.input("x", "f32[n, 10]"), gorg.input("y", labels), **options)
