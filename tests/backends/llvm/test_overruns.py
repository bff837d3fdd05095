"""Kernels touch nothing outside their buffers, which here lie against pages that cannot be read."""

import ctypes
import os
import signal

import numpy as np
import pytest

import gorg
from tests.random_graphs.checking import cpus
from tests.random_graphs.guards import fenced, guarded

MASKED = {
    "a masked load with one masked user": ("f64[5, 1, 3]", lambda x, on: x @ on.ones((5, 3, 16))),
    "a strided tail": ("f64[33, 4]", lambda x, on: x[:, 1].sum()),
    "a tail of one lane": ("f32[257, 3]", lambda x, on: x.sum(0)),
    "a short strided row": ("f64[128, 2, 3]", lambda x, on: x.sum(-1) + on.arange(2.0)),
    "a tail that leaves a register empty": ("f64[2, 60]", lambda x, on: x.max(-1)),
}


@pytest.mark.parametrize("name", MASKED)
@pytest.mark.parametrize("cpu", cpus())
def test_a_masked_load_stays_in_its_buffer(monkeypatch, cpu, name):
    monkeypatch.setenv("GORG_CPU", cpu)
    declared, function = MASKED[name]
    x = gorg.input("x", declared)
    value = np.random.default_rng(0).integers(-9, 9, x.shape).astype(x.dtype)
    with guarded():
        executable = gorg.compile([x], function(x, gorg))
    np.testing.assert_array_equal(executable(value), function(value, np))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("at_end", "outside"), [(True, 24), (False, -1)])
def test_the_guards_stop_a_read_of_one_byte_too_many(at_end, outside):
    memory, address = fenced(24, at_end)
    assert np.isnan(memory.view(np.float64)).all()
    if not (child := os.fork()):
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        os._exit(len(ctypes.string_at(address + outside, 1)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (-signal.SIGSEGV, -signal.SIGBUS)
