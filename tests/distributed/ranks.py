"""What each of two ranks runs. The arguments are a function's name and its own arguments."""

import itertools
import os
import signal
import sys

import numpy as np
import pytest
from mpi4py import MPI

import gorg
import mlp
from gorg.distributed import DataParallel, all_reduce
from gorg.distributed.world import WORLD

RANK = MPI.COMM_WORLD.rank


def assert_equal_on_all_ranks(variables):
    first, second = MPI.COMM_WORLD.allgather([stored.value for stored in variables])
    np.testing.assert_equal(first, second)


def exchanges():
    """A list that grows by each buffer that is summed from now on."""
    seen, original = [], WORLD.sum
    WORLD.sum = lambda array, what: seen.append(array) or original(array, what)
    return seen


def sums(backend):
    def call(function, *args):
        return gorg.jit(function, backend=backend)(*args)

    for array in [np.arange(6, dtype=np.int8).reshape(2, 3), np.float32(1.5), np.zeros((0, 2))]:
        np.testing.assert_array_equal(call(all_reduce, array * (RANK + 1)), array * 3, strict=True)
    with pytest.raises(gorg.TypeCheckError):
        all_reduce(np.array([True]))
    np.testing.assert_equal(call(gorg.vmap(all_reduce), np.eye(2) * RANK), np.eye(2))

    def recurrence(total):
        def loss(x):
            return gorg.scan(lambda h, each: (gorg.sin(total(h * each)) + h, None), x[0], x)[0]

        return loss

    # One process plays both ranks, along a last axis.
    both = np.array([[0.3, -0.2], [0.5, 0.9], [1.1, 0.4]])
    alone = recurrence(gorg.sum)
    own = both[:, RANK].copy()
    wanted = gorg.grad(lambda x: gorg.sum(alone(x)))(both)[:, RANK]
    np.testing.assert_allclose(call(gorg.grad(recurrence(all_reduce)), own), wanted, rtol=1e-12)
    wanted = gorg.jvp(alone, (both,), (both,))[1][RANK]
    found = call(lambda x: gorg.jvp(recurrence(all_reduce), (x,), (x,))[1], own)
    np.testing.assert_allclose(found, wanted, rtol=1e-12)


def wrapping():
    """The arrays are long enough for a library's vector code."""
    for dtype in "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8":
        limits = np.iinfo(dtype)
        both = np.random.default_rng(0).integers(limits.min, limits.max, (2, 1000), dtype)
        found = gorg.evaluate(all_reduce(both[RANK]))
        np.testing.assert_array_equal(found, both[0] + both[1], strict=True)


def dtypes():
    """MPI has no 16-bit floats, and a count of 100,000 is beyond f16."""
    for dtype in gorg.float16, gorg.bfloat16, gorg.complex64:
        unit = np.array([1.5, -0.5j if dtype is gorg.complex64 else -0.5]).astype(dtype)
        own = (unit * (RANK + 1)).astype(dtype)
        assert gorg.evaluate(all_reduce(own)).tolist() == (unit * 3).tolist()
        w = gorg.variable(own)
        updates = DataParallel(gorg.optim.SGD(1)).apply_gradients({w: own}, count=100_000)
        gorg.compile([], [], updates=updates)()
        assert (w.dtype, w.value.tolist()) == (dtype, (unit * -0.5).tolist())


def order(backend):
    """The ranks' graphs differ, in ways that could drop, merge or swap a sum on one of them."""
    x = gorg.input("x", "f64[]")
    first, second = [all_reduce(each) for each in ([x, x] if RANK else [10 * x, 100 * x])]
    outputs = [second, first] if RANK else [first, second]
    assert gorg.compile([x], outputs, backend=backend)(1.0) == ([101, 11] if RANK else [11, 101])

    def logged(x):
        total = all_reduce(x)
        looped = gorg.scan(lambda h, _: (h, all_reduce(h)), x, length=2)[1]
        return x if RANK else total + looped[1]

    assert gorg.jit(logged, backend=backend)(1.0) == (1 if RANK else 4)

    for wrong in [lambda: all_reduce(np.zeros(RANK)), lambda: first if RANK else all_reduce(x)]:
        with pytest.raises(gorg.DeviceError, match=r"out of step:\n  rank 0 .*\n  rank 1 .*f64"):
            gorg.compile([x], wrong(), backend=backend)(1.0)


def training(backend):
    """Against one process with whole batches, with two dtypes, clipping and a frozen layer."""
    batches = [np.random.default_rng(n).normal(size=(n, 3)) for n in (8, 5, 1, 4)]

    def trained(seed, optimizer, share, count):
        gorg.random.seed(seed)
        layer, rng = gorg.nn.Linear(3, 3, dtype=gorg.float64), np.random.default_rng(seed)
        layer.freeze()
        w, b = gorg.variable(rng.normal(size=(3, 2))), gorg.variable(np.float32(rng.normal()))
        v, own = gorg.variable(rng.normal(size=2)), gorg.variable(1.0 + RANK, trainable=False)

        def step(x):
            loss = gorg.mean(gorg.sin(layer(x) @ w + v) + 0 * own) * b.astype(gorg.float64)
            wrt = [w, v, b][:: -1 if RANK else 1]
            return optimizer.step(loss, wrt, **count(x))

        # With no signature, the ranks trace it again at different steps.
        signature = None if backend == "numpy" else "f64[n, 3] -> f64[]"
        step = gorg.jit(step, signature=signature, backend=backend)
        for batch in batches:
            step(batch[share])
        assert own.value == 1 + RANK
        return [w, b, v, *layer.parameters()]

    rules = [lambda: gorg.optim.SGD(0.1, 0.9, clip_norm=0.1), lambda: gorg.optim.Adam(0.1)]
    for rule in rules if backend == "numpy" else rules[:1]:
        wanted = trained(0, rule(), slice(None), lambda x: {})
        seen, optimizer = exchanges(), DataParallel(rule())
        found = trained(RANK, optimizer, slice(RANK, None, 2), lambda x: {"count": x.shape[0]})
        assert_equal_on_all_ranks(found)
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-5)
        assert [(x.dtype, x.size) for x in seen] == [("f8", 9), ("f4", 2)] * optimizer.step_count
        assert optimizer.step_count == len(batches)


def settings():
    w, inner = gorg.variable(1.0 + RANK), gorg.optim.SGD(1, 0.5)
    if RANK == 0:  # As if it alone had loaded a checkpoint.
        gorg.compile([], [], updates=inner.apply_gradients({w: 4.0}))()
    optimizer = DataParallel(inner)
    step = gorg.compile([], [], updates=optimizer.apply_gradients({w: 2.0 * RANK}))
    optimizer.learning_rate = 2
    step()
    assert (w.value, optimizer.step_count, inner.learning_rate) == (1 - 4 - 2 * (2 + 1), 2, 2)

    with pytest.raises(gorg.DeviceError, match=r"f64\[1\] from rank 0\n.*f64\[2\] from rank 0"):
        optimizer.minimize(gorg.sum(gorg.variable(np.ones(1 + RANK))))
    with pytest.raises(gorg.TypeCheckError, match="count must be a scalar"):
        optimizer.minimize(w * w, count=np.ones(2))
    with pytest.raises(gorg.TypeCheckError, match="is an optimiser"):
        DataParallel(gorg.optim.SGD)


def example():
    """The last batch of each epoch has 29 rows in the digits, and one in the first 129 of them."""
    (images, labels), _ = mlp.load(None)
    for rows in (len(images), 129):
        train = images[:rows], labels[:rows]
        alone, shared = (
            mlp.fit(train, 2, "llvm", np.random.default_rng(0), *place).variables
            for place in [(0, 1), (RANK, 2)]
        )
        assert_equal_on_all_ranks(shared)
        for ours, theirs in zip(shared, alone, strict=True):
            np.testing.assert_allclose(ours.value, theirs.value, rtol=0, atol=2e-6)


def failure(how):
    at = gorg.input("at", "i64[]")
    step = gorg.compile([at], all_reduce(gorg.constant(np.ones(3))[at]))
    for turn in itertools.count():
        if RANK == 1 and turn == 2:
            match how:
                case "raise":
                    step(7)
                case "exit":
                    sys.exit("no more data")
                case "return":
                    return
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
        step(0)


def finalizing(how):
    try:
        if how == "raise":
            failure(how)
        assert gorg.evaluate(all_reduce(1)) == 2
    finally:
        MPI.Finalize()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print(f"rank {RANK} is done")
