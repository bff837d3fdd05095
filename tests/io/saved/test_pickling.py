"""Pickling and copying, and running in other processes."""

import copy
import functools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gorg
from gorg import nn, optim
from gorg.optim import schedules
from tests.io.saved.test_files import Apply, Moments, Result


def pickled(value):
    return pickle.loads(pickle.dumps(value))


either_way = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


@either_way
def test_a_copy_of_an_executable_has_its_backend_and_variables_of_its_own(copied, backend):
    x, total = gorg.input("x", "f32[n]"), gorg.variable(np.float32(1), "total")
    add = gorg.compile([x], total, updates={total: total + x.sum()}, backend=backend)
    add([1, 2])
    (other, same), its_total = copied(((add, add), total))
    assert other is same and other.variables == (its_total,) and its_total.name == "total"
    assert (other([5]), other([1, 1]), its_total.value, total.value) == (4, 9, 11, 4)
    assert type(other._runner) is type(add._runner)


@either_way
def test_custom_ops_and_classes_of_nest_are_kept_as_they_are(copied):
    x = gorg.input("x", "f64[n]")
    sines = gorg.scan(lambda s, x: (s, Apply(np.sin)(x)), 0, x)[1]
    other = copied(gorg.compile([x], Result(sines, Moments(Apply(np.cos)(x), None)), watch=True))
    found = other([0.0])
    assert type(found) is Result and found.top == Moments([1], None) and found.sums == [0]
    with pytest.raises(gorg.NumericsError, match="'x' holds NaN"):
        other([np.nan])


@pytest.mark.sweep
def test_a_chain_of_10000_ops_needs_no_recursion(tmp_path):
    y = x = gorg.input("x", "i64[]")
    for _ in range(10_000):
        y = y + x
    gorg.save(pickled(gorg.compile([x], y, backend="numpy")), tmp_path / "chain")
    assert gorg.load(tmp_path / "chain", backend="numpy")(2) == 20_002


def cube(x, power=3):
    return gorg.sum(x**power)


@gorg.jit(backend="numpy")
@gorg.grad
def slope(x):
    return cube(x)


@gorg.vmap
def rows(x):
    return cube(x)


@either_way
def test_a_decorated_function_is_found_by_name(copied):
    assert copied(slope) is slope and copied(rows) is rows


@either_way
@pytest.mark.parametrize(
    "function",
    [
        gorg.jit(cube, signature="f64[n] -> f64[]", static_argnames="power"),
        gorg.jit(gorg.grad(cube), backend="numpy"),
        gorg.jit(gorg.vmap(gorg.value_and_grad(cube), in_axes=0), backend="numpy"),
        gorg.jit(functools.partial(gorg.hessian(cube), power=4), backend="numpy"),
        gorg.jacobian(slope),
    ],
    ids=["signature", "grad", "vmap", "partial", "not jitted"],
)
def test_jitted_and_transformed_functions(copied, function):
    x = np.array([1.0, 2.0])
    expected = function(x)
    for other in (copied(function), copied(copied(function))):
        np.testing.assert_equal(other(x), expected)
        assert type(other) is type(function) and repr(other) == repr(function)


class Model(nn.Module):
    def __init__(self):
        self.layer, self.rng = nn.Linear(2, 2), gorg.random.Generator(3)
        self.tied, self.scale = self.layer.weight, gorg.constant(np.float32([1, 2]))
        self.count = gorg.variable(np.int32(0), trainable=False)
        rate = schedules.MultiStepLR(schedules.LinearLR(0.1), iter([2]))
        self.optimizer = optim.Adam(rate)
        self.step = gorg.jit(self._step, signature="f32[n, 2] -> f32[]", backend="numpy")

    def forward(self, x):
        return self.layer(x) @ self.tied * self.scale + self.rng.normal(shape=2)

    def _step(self, x):
        loss = gorg.sum(self(x) ** 2)
        return gorg.with_updates(loss, self.optimizer.minimize(loss) | {self.count: self.count + 1})


@either_way
def test_a_model_with_its_optimiser_generator_and_step_goes_on_as_it_would_have(copied):
    model, x = Model(), np.ones((3, 2), np.float32)
    model.step(x)
    other, step = copied(model), copied(model.step)
    expected = [model.step(x) for _ in range(3)]
    assert [other.step(x) for _ in range(3)] == expected == [step(x) for _ in range(3)]
    assert other.tied is other.layer.weight is not model.tied
    assert (other.count.value, other.optimizer.step_count) == (4, 4)
    np.testing.assert_equal(other.state_dict(), model.state_dict())


def test_every_schedule_pickles():
    made = [
        schedules.StepLR(1, 2),
        schedules.MultiStepLR(1, [2]),
        schedules.ExponentialLR(1, gamma=0.5),
        schedules.LinearLR(1),
        schedules.CosineAnnealingLR(1, 5),
        schedules.CosineAnnealingWarmRestarts(1, 2),
        schedules.CyclicLR(0.1, 1, 2),
        schedules.OneCycleLR(1, 10),
        schedules.SequentialLR((schedules.StepLR(k, 1) for k in (1, 2)), [2]),
        schedules.ReduceLROnPlateau(1),
    ]
    assert len(made) == len(schedules.__all__)
    steps = gorg.constant(np.arange(5))
    found, expected = (gorg.evaluate([f(steps) for f in each]) for each in (pickled(made), made))
    np.testing.assert_equal(found, expected)


def test_other_nodes_are_immutable_and_do_not_pickle():
    y = gorg.input("x", "f32[]") + 1
    assert copy.deepcopy({"y": y})["y"] is y
    with pytest.raises(gorg.TypeCheckError, match="cannot be pickled; pickle a compiled function"):
        pickle.dumps(y)


PROGRAM = """
import multiprocessing
import attrs, joblib, numpy as np, gorg

@attrs.frozen
class Twice(gorg.Op):
    def type(self): return gorg.types.parse("a[..s] -> a[..s]")
    def do(self, x): return 2 * x

@gorg.jit(static_argnums=1)
def power(x, n=2):
    return x * power(x, n - 1) if n else 1

def loss(x):
    return power(x, 3)

def call(f):
    return float(f(3.0))

if __name__ == "__main__":
    x, w = gorg.input("x", "f64[]"), gorg.variable(10.0)
    functions = [gorg.compile([x], Twice()(x) + w), power, gorg.jit(gorg.grad(loss))]
    print([call(f) for f in functions])
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map_async(call, functions).get(120))
    functions.append(gorg.jit(lambda x: power(x) + w))
    *found, last = joblib.Parallel(2)(joblib.delayed(call)(f) for f in functions)
    print(found, last)
"""


def test_workers_of_multiprocessing_and_joblib(tmp_path):
    (script := tmp_path / "workers.py").write_text(PROGRAM)
    environment = os.environ | {"PYTHONPATH": os.path.dirname(gorg.__path__[0])}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=environment, timeout=300
    )
    assert done.stdout == "[16.0, 9.0, 27.0]\n" * 3 + "[16.0, 9.0, 27.0] 19.0\n", done.stderr
