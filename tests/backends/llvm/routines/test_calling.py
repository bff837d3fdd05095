"""What all routines share: failing, stopping, and compiling for other machines."""

import signal
import sys

import numpy as np
import pytest

import gorg
from gorg import linalg
from gorg.backends.llvm import codegen, routines, target
from gorg.ir import regions
from gorg.ir.stages import Routine
from tests.backends.llvm.routines.building import compiled
from tests.backends.llvm.routines.test_matrices import definite, everything
from tests.backends.training import run_python

NO_ROOM = """
import resource, numpy as np, gorg
x = gorg.input("x", "f64[n, n]")
functions = [gorg.linalg.eigvalsh(x), gorg.linalg.svdvals(x), gorg.top_k(x.reshape(-1), 3)[1]]
calls = [gorg.compile([x], y) for y in functions]
small, large = np.eye(40), np.eye(4000)
expected = [call(small) for call in calls]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for call, room, result in zip(calls, [0.5, 0.5, 1.5], expected):
    resource.setrlimit(resource.RLIMIT_AS, (used + int(room * large.nbytes), -1))
    try:
        call(large)
    except MemoryError as error:
        print(isinstance(error, gorg.GorgError), (call(small) == result).all())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_routine_with_no_room_raises_and_works_afterwards():
    run = run_python("-c", NO_ROOM, GORG_NUM_THREADS="1")
    assert run.stdout == "True True\n" * 3, run.stderr


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (linalg.inv, (1, 2500, 2500)),
        (linalg.eigvalsh, (3000, 40, 40)),
        (gorg.argsort, (1, 1, 2**24)),
    ],
    ids=["inv", "eigvalsh", "argsort"],
)
@pytest.mark.sample(function=[linalg.eigvalsh])
def test_a_handler_that_raises_stops_a_long_routine(function, shape):
    def interrupt(*_):
        raise KeyboardInterrupt

    f = compiled(function, "f64[s, m, n]" if function is gorg.argsort else "f64[s, n, n]")
    small = definite(2, 40)
    expected = f(small)
    large = np.random.default_rng(0).normal(size=shape)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            f(large)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_array_equal(f(small), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["f32", "c128"])
def test_every_routine_compiles_for_aarch64(name):
    def every(a):
        ordered = gorg.sort(a.real), gorg.argsort(a.real)
        others = linalg.eig(a), np.linalg.lstsq(a[0], a[0])[0], np.linalg.qr(a, "raw")
        line = a.real[0, 0]
        listed = np.nonzero(line > 0), np.repeat(line, line.astype(np.int64))
        return everything(a), ordered, others, np.fft.fft(a), listed

    program = compiled(every, f"{name}[s, n, n]")._draft.program
    arm = target.named("neoverse-n1")
    calls = [x for x in regions.walk(program.launches) if isinstance(x, Routine)]
    assert {x.name for x in calls} == set(routines.TABLE)
    for variant in {variant for x in calls for variant in routines._variants(x, arm)[0]}:
        assert codegen.generate(routines.written(variant).text, arm).startswith(b"\x7fELF")
