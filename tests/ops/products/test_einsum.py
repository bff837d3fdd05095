"""`einsum` and `tensordot`: NumPy's rules, the order of products, and the kernels."""

import numpy as np
import pytest

import gorg
from gorg.graph.walk import ancestors
from gorg.ops.products.contraction import Contract
from tests.ir.programs import program_of
from tests.ops.checks import assert_same


def random_einsum(rng):
    """With repeated subscripts, sizes 0 and 1, stretching, ellipses, and an implicit result."""
    extents = dict(zip("abCde", rng.choice([0, 1, 2, 3, 4], 5, p=[0.04] + [0.24] * 4), strict=True))
    terms, arrays = [], []
    for _ in range(rng.integers(1, 5)):
        labels = list(rng.choice(list(extents), rng.integers(0, 4)))
        own = {label: 1 if rng.random() < 0.15 else size for label, size in extents.items()}
        shape = [own[label] for label in labels]
        if rng.random() < 0.3:
            labels.insert(place := rng.integers(len(labels) + 1), "...")
            shape[place:place] = [2, rng.choice([1, 3])][rng.integers(3) :]
        terms.append(labels)
        arrays.append(rng.integers(-3, 4, shape).astype(np.float64))
    used = sorted({label for term in terms for label in term})
    result = [label for label in rng.permutation(used) if label == "..." or rng.random() < 0.5]
    text = ",".join(map("".join, terms))
    return text + ("" if rng.random() < 0.3 else "->" + "".join(result)), arrays


@pytest.mark.parametrize(("backend", "count"), [("numpy", 300), ("llvm", 30)])
def test_random_subscripts_and_their_gradients_are_numpys(backend, count):
    rng = np.random.default_rng(count)
    for _ in range(count):
        text, arrays = random_einsum(rng)
        inputs = [gorg.input(f"x{k}", dtype=float, shape=x.shape) for k, x in enumerate(arrays)]
        y = gorg.einsum(text, *inputs)
        outputs = y, gorg.gradients(y, inputs, seed=y)
        result, grads = gorg.compile(inputs, outputs, backend=backend)(*arrays)
        assert_same(result, np.einsum(text, *arrays), signed_zeros=False, name=text)
        for k, grad in enumerate(grads):  # It is linear in each operand.
            step = rng.integers(-3, 4, grad.shape)
            change = np.einsum(text, *arrays[:k], step, *arrays[k + 1 :])
            assert np.sum(grad * step) == np.sum(change * result), text


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.einsum(x, [2, ..., 0], x, [5, ..., 0]),
        lambda xp, x: xp.einsum(x, [0, 1, 2], [2, 0]),
        lambda xp, x: xp.einsum(" i j k , -> k ", x, 2, optimize="greedy"),
        lambda xp, x: xp.einsum("ijk->kji", x > 3),
        lambda xp, x: xp.einsum("ijk,ijk", x > 3, x.astype(np.int8)),
        lambda xp, x: xp.tensordot(x, x, 0),
        lambda xp, x: xp.tensordot(x, x[0]),
        lambda xp, x: xp.tensordot(x, x, (0, -3)),
        lambda xp, x: xp.vecdot(x, x[:, :1], axis=0),
    ],
)
def test_other_forms_are_numpys(function):
    array = np.arange(24).reshape(2, 3, 4)
    assert_same(gorg.evaluate(function(gorg, gorg.constant(array))), function(np, array))


def test_ranks_are_inferred_and_a_leading_ellipsis_stays_open():
    scheme = gorg.infer(lambda a, b: gorg.einsum("...ij,...jk->...ik", a, b))
    assert scheme == gorg.infer(lambda a, b: a @ b)
    scheme = gorg.infer(lambda a, b: gorg.einsum("ii,ij->j", a, b))
    assert scheme == gorg.types.parse("forall a: Num. a[n, n] -> a[n, m] -> a[m]")


def products(subscripts, *shapes):
    inputs = [gorg.input(f"x{k}", f"f32[{shape}]") for k, shape in enumerate(shapes)]
    nodes = ancestors([gorg.einsum(subscripts, *inputs)])
    return [str(node.type)[4:-1] for node in nodes if isinstance(node.op, Contract)]


def test_operands_are_paired_in_the_cheapest_order():
    assert products("ij,jk,k", "m, n", "n, p", "p") == ["n", "m"]
    assert products("i,ij,jk", "m", "m, n", "n, p") == ["n", "p"]
    assert products("bi,ir,ro", "batch, 512", "512, 8", "8, 512") == ["batch, 8", "batch, 512"]
    assert products("bi,ir,ro", "batch, 8", "8, 64", "64, 8") == ["8, 8", "batch, 8"]
    letters = "abcdefghijklmnopqrstuvwxyz"
    links = [letters[k : k + 2] for k in np.random.default_rng(0).permutation(25)]
    assert products(",".join([*links, "z"]), *["n, n"] * 25, "n") == ["n"] * 25


@pytest.mark.parametrize(
    "subscripts", ["ij,kj->ki", "ji,jk->ik", "bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "abc,cbd->da"]
)
def test_a_pair_and_each_of_its_gradients_is_one_contraction_kernel(subscripts):
    terms = subscripts.partition("->")[0].split(",")
    inputs = [gorg.input(term, f"f32[{', '.join(term)}]") for term in terms]
    y = gorg.einsum(subscripts, *inputs)
    seed = gorg.input("seed", y.type)
    program = program_of([*inputs, seed], [y, *gorg.gradients(y, inputs, seed=seed)])
    assert [kernel.kind for kernel in program.kernels] == ["contraction"] * 3
    assert not program.slots


@pytest.mark.parametrize("times", [gorg.matmul, lambda x, y: gorg.einsum("ij,jk", x, y)])
def test_the_gradient_of_a_transposed_weight_is_computed_in_the_weights_layout(times):
    x, w = gorg.input("x", "f32[m, k]"), gorg.input("w", "f32[n, k]")
    seed = gorg.input("seed", "f32[m, n]")
    nodes = ancestors([gorg.gradients(times(x, w.T), w, seed=seed)])
    assert [str(node.type) for node in nodes if isinstance(node.op, Contract)] == ["f32[n, k]"]


def test_vmap_adds_no_loop():
    x, w = gorg.input("x", "f32[lanes, m, k]"), gorg.input("w", "f32[n, k]")
    y = gorg.vmap(lambda x: gorg.einsum("mk,nk->nm", x, w))(x)
    program = program_of([x, w], [gorg.gradients(y, w, seed=y)])
    assert [kernel.kind for kernel in program.launches] == ["contraction"] * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: gorg.einsum("ij,jk", x, x), "einsum: subscript 'j' has size 3, but n"),
        (lambda x: gorg.einsum("ii", x[:1]), "subscript 'i' has size 3, but 1"),
        (lambda x: gorg.einsum("ijk", x), "an axis for each of 3 subscripts"),
        (lambda x: gorg.einsum("...ijk", x), "an axis for each of 3 subscripts"),
        (lambda x: gorg.einsum("ij,jk", x), "for 2 operands, and 1 are given"),
        (lambda x: gorg.einsum("ij->k", x), "'k' is in no operand"),
        (lambda x: gorg.einsum("ij->ii", x), "'i' is repeated"),
        (lambda x: gorg.einsum("i.j", x), "a letter or '...', not '.'"),
        (lambda x: gorg.einsum("...i...", x), "only one '...'"),
        (lambda x: gorg.einsum("...i->i", x), "the result needs a '...'"),
        (lambda x: gorg.einsum(x, x), "give the subscripts first"),
        (lambda x: gorg.tensordot(x, x, 3), "cannot be contracted over 3 axes"),
        (lambda x: gorg.tensordot(x, x, 1), "tensordot: .*sizes differ"),
        (lambda x: gorg.tensordot(x, x, ([0, 1], [0])), "differ in length"),
        (lambda x: gorg.vecdot(x, x[:, :1]), "vecdot: .*sizes differ"),
    ],
)
def test_an_error_names_its_cause(function, message):
    with pytest.raises(gorg.GorgError, match=message):
        function(gorg.input("x", "f32[n, 3]"))


@pytest.mark.parametrize("dtypes", ["?,?", "u1,i1", "f4,f8", "f4,i8", "f2,u1", "c8,f8", "c8,c8"])
def test_operands_are_promoted_and_only_vecdot_conjugates(dtypes):
    z = np.array([1 + 2j, 3j, 2])
    x, y = ((z if code[0] == "c" else z.real).astype(code) for code in dtypes.split(","))
    for name, arguments in [
        ("einsum", ("i,i", x, y)),
        ("matmul", (x, y)),
        ("tensordot", (x, y, 1)),
        ("vecdot", (x, y)),
    ]:
        found = gorg.evaluate(getattr(gorg, name)(*arguments))
        np.testing.assert_array_equal(found, getattr(np, name)(*arguments), strict=True)
