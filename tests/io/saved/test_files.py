"""`save` and `load`, as they are meant to be used."""

import collections
import dataclasses
import pickle
import subprocess
import sys

import attrs
import numpy as np
import pytest
import safetensors.numpy

import gorg
from gorg import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.safetensors"


@pytest.fixture
def reloaded(path):
    def round_trip(executable, backend="numpy", **options):
        gorg.save(executable, path)
        return gorg.load(path, backend=backend, **options)

    return round_trip


def compiled(inputs, outputs, **options):
    return gorg.compile(inputs, outputs, backend="numpy", **options)


def test_a_training_step_goes_on_exactly_as_it_would_have(reloaded):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2))
    x, y = gorg.input("x", "f32[batch, 3]"), gorg.input("y", "i64[batch]")
    loss = nn.cross_entropy(model(x, train=True), y)
    step = gorg.compile([x, y], loss, updates=gorg.optim.SGD(0.1, 0.9).minimize(loss))
    rng = np.random.default_rng(0)
    batches = [(rng.random((n, 3), np.float32), rng.integers(0, 2, n)) for n in (4, 7, 3)]
    step(*batches[0])
    copy = reloaded(step, "llvm")
    expected = [step(*batch) for batch in batches]
    assert [copy(x=x, y=y) for x, y in batches] == expected
    assert copy.type == step.type and not set(copy.variables) & set(step.variables)
    described = [sorted((str(x.name), x.trainable) for x in f.variables) for f in (copy, step)]
    assert described[0] == described[1]


def test_another_process_opens_it_and_imports_nothing_that_it_names(path):
    x = gorg.input("x", "f64[n]")
    gorg.save(compiled([x], Result(gorg.scan(lambda s, x: (s + x, s), 0.0, x)[1], x.max())), path)
    program = "import gorg, sys; print(gorg.load(sys.argv[1])([1, 2, 3]), 'tests' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert done.stdout == "Result(sums=array([0., 1., 3.]), top=np.float64(3.0)) False\n", (
        done.stderr
    )


def test_variables_keep_their_names_so_a_model_can_load_them(path):
    model, other = nn.Sequential(nn.Linear(2, 3)), nn.Sequential(nn.Linear(2, 3))
    x = gorg.input("x", "f32[n, 2]")
    gorg.save(compiled([x], 2 * model(x)), path)
    assert {"0.weight", "0.bias"} < set(safetensors.numpy.load_file(path))
    other.load(path)
    np.testing.assert_equal(other.state_dict(), model.state_dict())
    with pytest.raises(gorg.FormatError, match="use gorg.load"):
        nn.load_checkpoint(path, other)


def test_awkward_names_stay_text_and_variables_stay_apart(reloaded):
    names = ["w", "w", None, "", "__metadata__", "gorg:constant.0", 'a"; }\n<b>é{0}', "\ud800"]
    variables = [gorg.variable(float(k), name) for k, name in enumerate(names)]
    x = gorg.input(names[-2], "f64[]")
    copy = reloaded(compiled([x], [x + w for w in variables]), "llvm")
    assert copy(**{names[-2]: 1.0}) == list(range(1, 9))
    assert [w.name for w in copy.variables] == names


def test_constants_keep_their_bits_and_a_fill_takes_no_room(path, reloaded):
    x, odd = gorg.input("x", "f32[n]"), np.float32([0.0, -0.0, np.nan, 1e-45])
    outputs = [1 / (x * 0.0), 1 / (x * -0.0), odd, np.uint64([2**64 - 1]), np.zeros((0, 2), bool)]
    original = compiled([x], [*outputs, gorg.ones((1000, 1000)).sum(), np.eye(3, 2).T, x.shape[0]])
    for found, wanted in zip(reloaded(original)([1]), original([1]), strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (
            wanted.dtype,
            wanted.shape,
            wanted.tobytes(),
        )
    assert path.stat().st_size < 10_000


Result = collections.namedtuple("Result", "sums top")


@dataclasses.dataclass
class Moments:
    mean: object
    rest: object


def test_nests_come_back_as_plain_containers_and_stand_ins(reloaded):
    x = gorg.input("x", "f64[]")
    nest = collections.OrderedDict({"a": Result(x, [None, ()]), (1, None): Moments(x, {2.5: x})})
    copy = reloaded(reloaded(compiled([x], nest)))
    for found in (
        copy(3.0),
        pickle.loads(pickle.dumps(copy))(3.0),
        pickle.loads(pickle.dumps(copy(3.0))),
    ):
        assert type(found) is dict and list(found) == ["a", (1, None)]
        assert found["a"] == Result(3, [None, ()]) and found["a"].sums == 3
        assert not isinstance(moments := found[1, None], Moments)
        assert type(moments).__name__ == "Moments"
        assert dataclasses.asdict(moments) == {"mean": 3, "rest": {2.5: 3}}


def test_errors_name_the_lines_that_built_the_graph(backend, reloaded):
    x, k = gorg.input("x", "f32[n]"), gorg.input("k", "i64[]")
    root = gorg.sqrt(x[:2] + x[k])
    original = gorg.compile([x, k], gorg.gradients(root.sum(), x), watch=True, backend=backend)
    copy = reloaded(original, backend)
    for arguments in ([[1], 0], [[1, 2], 5], [[-1, -2], 0], [[0, 0], 0]):
        messages = []
        for function in (original, copy):
            with pytest.raises(gorg.GorgError, match=r"at test_files.py:\d+") as caught:
                function(*arguments)
            messages.append((caught.type, str(caught.value)))
        assert messages[0] == messages[1]


def test_effects_happen_in_order_and_once(reloaded, capsys):
    def f(x):
        gorg.debug_print("start {0.shape}", x)
        step = lambda s, x: (gorg.debug_print("{s:.1f}", s=s * x), None)  # noqa: E731
        total = gorg.scan(step, 1.0, x)[0]
        gorg.debug_print("end")
        gorg.debug_print("end")
        return total

    x = np.array([2.0, 3.0])
    original = gorg.jit(gorg.value_and_grad(f), backend="numpy").executable(x)
    np.testing.assert_equal(reloaded(original, "llvm")(x), (6, [3, 2]))
    assert capsys.readouterr().out == "start (2,)\n2.0\n6.0\nend\nend\n"


def test_sizes_that_were_inferred_keep_their_conditions(reloaded):
    x, y = gorg.input("x", shape=[None, None]), gorg.input("y", shape=[None])
    original = compiled([x, y], [x.reshape(2, 3), gorg.scan(lambda s, y: (s + y, s), 0.0, y)[1]])
    copy = reloaded(original)
    assert str(copy.type) == str(original.type) and "= 6" in str(copy.type)
    assert copy(np.ones((6, 1)), [1, 2])[0].shape == (2, 3)
    with pytest.raises(gorg.TypeCheckError, match=r"reshape at test_files.py:\d+ needs m\*n = 6"):
        copy(np.ones((2, 2)), [1])


def test_what_jit_assumed_of_sizes_is_still_required(reloaded):
    f = gorg.jit(lambda x: x[:3] * x.shape[0], backend="numpy")
    f(np.ones(4))
    original = f.executable(np.ones(5))
    copy = reloaded(original)
    assert copy.type == original.type and copy(np.ones(9)).tolist() == [9, 9, 9]
    with pytest.raises(gorg.TypeCheckError, match=">= 3"):
        copy(np.ones(2))


def test_what_was_loaded_can_be_differentiated(reloaded):
    x = gorg.input("x", "f64[]")
    copy = reloaded(compiled([x], gorg.cond(x > 0, lambda: x * x, lambda: 3 * x)))
    slope = compiled(copy.inputs, gorg.gradients(copy.outputs, copy.inputs[0]))
    assert (slope(5.0), slope(-5.0)) == (10, 3)


def test_positions_that_were_checked_cost_nothing_more(reloaded, path):
    x, k = gorg.input("x", "f32[n, 8]"), gorg.input("k", "i64[]")
    moved = gorg.dynamic_update_slice(x, gorg.dynamic_slice(x, [k, 1], [2, 4]), [0, k])
    original = gorg.compile([x, k], [moved, gorg.top_k(x, 2).values])
    assert reloaded(original, "llvm").explain() == original.explain()
    once = reloaded(compiled([x, k], x.at[k].set(1)))
    assert len(reloaded(once)._frozen.nodes) == len(once._frozen.nodes)


class Unary(gorg.Op):
    def type(self):
        return gorg.types.parse("a[..s] -> a[..s]")


@attrs.frozen
class Affine(Unary):
    scale: float
    _shift: np.ndarray

    def do(self, x):
        return x * self.scale + self._shift


@dataclasses.dataclass(frozen=True)
class Apply(Unary):
    function: object
    name: str = ""

    def do(self, x):
        return self.function(x)


class Power(Unary):
    def __init__(self, less_one):
        self.power = less_one + 1

    def do(self, x):
        return x**self.power


def test_custom_ops_come_from_the_caller(path):
    x, sine, cosine = gorg.input("x", "f64[n]"), Apply(np.sin, "sin"), Apply(np.cos, "cos")
    looped = gorg.scan(lambda s, x: (s, Power(1)(x)), 0, x)[1]
    outputs = [Affine(2.0, np.ones(1))(x), Affine(-0.0, np.zeros(1))(x), sine(x), cosine(x), looped]
    gorg.save(original := compiled([x], outputs), path)
    copy = gorg.load(path, ops=[Affine, cosine, sine, Power(2), Power(1)])
    np.testing.assert_equal(copy([1, 2]), original([1, 2]))
    for ops, message in [
        ([Apply], r"f.safetensors: it uses ops that are not built in; pass ops=\[Affine, Power\]"),
        ([Affine, sine, cosine, Power], r"Power\(power=2\), which nothing in ops is or makes"),
        ([Affine, Apply, sine, Power(1)], r"Apply\(function=..., name='cos'\), which nothing"),
        ([Affine, sine, cosine, Apply(np.tan, "sin"), Power(1)], "several in ops could be"),
        (Affine, "ops is a list"),
        ([np.sin], "is neither"),
    ]:
        with pytest.raises(gorg.TypeCheckError, match=message):
            gorg.load(path, ops=ops)


def test_a_custom_op_whose_type_has_changed_is_refused(path):
    x = gorg.input("x", "f64[n]")
    gorg.save(compiled([x], Power(1)(x)), path)
    changed = type("Power", (Power,), {"type": lambda _: gorg.types.parse("a[n] -> a[]")})
    with pytest.raises(gorg.FormatError, match=r"Power at test_files.py:\d+ is ill typed"):
        gorg.load(path, ops=[changed(1)])


def test_what_could_not_be_loaded_is_not_saved(path):
    x = gorg.input("x", "f64[]")
    like_all_reduce = type("Sum", (Power,), {"__module__": "gorg.distributed"})
    path.write_text("before")
    for given, message in [
        (gorg.jit(abs), r"not a Jitted; use its .executable\(\*args\)"),
        (compiled([x], {frozenset(): x}), "the key frozenset.. cannot be saved"),
        (compiled([x], Apply(np.sin)(Apply(np.cos)(x))), "differ only in parameters that cannot"),
        (compiled([x], Power(1)(type("Power", (Power,), {})(1)(x))), "two classes of op"),
        (compiled([x], gorg.debug_print("{0.__class__}", x)), "it would not load"),
        (compiled([x], like_all_reduce(1)(x)), "Sum depends on more than its operands"),
    ]:
        with pytest.raises(gorg.GorgError, match=message):
            gorg.save(given, path)
    assert path.read_text() == "before" and list(path.parent.iterdir()) == [path]


def test_mistakes_that_are_not_the_files_are_not_blamed_on_it(path):
    with pytest.raises(FileNotFoundError):
        gorg.load(path)
    gorg.save(compiled([], 1.0), path)
    with pytest.raises(ValueError, match="the backend is"):
        gorg.load(path, backend="cuda")
