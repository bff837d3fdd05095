import gc

import pytest

import gorg
from tests.backends.training import run_python

SLOW = "gorg.linalg gorg.nn gorg.optim llvmlite numpy.ma pyopencl safetensors subprocess xml"


def test_importing_gorg_leaves_what_is_slow_until_it_is_used():
    program = f"""
import sys, numpy
before = set(sys.modules)
import gorg
print(sorted(set({SLOW.split()}) & set(sys.modules) - before), set(gorg.__all__) - set(dir(gorg)))
from gorg import *
print(nn.__name__, optim.__name__, linalg.__name__, to_dot.__name__)
"""
    run = run_python("-c", program)
    assert run.stdout == "[] set()\ngorg.nn gorg.optim gorg.linalg to_dot\n", run.stderr


@pytest.mark.parametrize("setting", [gc.disable, gc.enable])
def test_a_compile_leaves_the_collector_as_it_was_even_if_it_fails(setting):
    class Broken(gorg.Op):
        def type(self):
            return gorg.types.parse("f64[] -> f64[]")

        def do(self, x):
            return x

        def expand(self, x):
            raise ZeroDivisionError

    x = gorg.input("x", "f64[]")
    setting()
    try:
        gorg.compile([x], -x)
        with pytest.raises(ZeroDivisionError):
            gorg.compile([x], Broken()(x))
        assert gc.isenabled() == (setting is gc.enable)
    finally:
        gc.enable()


def test_a_first_call_imports_linear_algebra_only_if_it_is_used():
    program = """
import sys, numpy as np, gorg
for function in (np.sum, np.linalg.det):
    gorg.jit(lambda x: function(x @ x))(np.eye(2))
    print("gorg.linalg" in sys.modules)
"""
    run = run_python("-c", program)
    assert run.stdout == "False\nTrue\n", run.stderr
