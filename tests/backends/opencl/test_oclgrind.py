"""Each kind of kernel on a simulated GPU, which reports the races and overruns that PoCL hides."""

import functools
import re
import shutil

import pytest

from tests.backends.opencl import simulated
from tests.backends.training import run_python

# The optimiser could remove a bad access, and makes instructions that the simulator lacks.
OPTIONS = ("--data-races", "--uniform-writes", "--build-options", "-cl-opt-disable")
LIMITS = {
    "ordinary": (),
    # Neither is a power of two.
    "small groups": ("--max-wgsize", "24", "--compute-units", "3"),
    "little local memory": ("--local-mem-size", "1000", "--compute-units", "2"),
}


@pytest.fixture(autouse=True)
def _installed(missing):
    if not shutil.which("oclgrind"):
        missing("Oclgrind is not installed (on Debian and Ubuntu: apt install oclgrind)")


@functools.cache
def logs(limits, names):
    """What was reported for each name. Oclgrind exits with 0 whatever it finds."""
    command = ["oclgrind", *OPTIONS, *limits]
    # pyopencl's cache knows nothing of Oclgrind's options.
    result = run_python("-m", simulated.__name__, *names, under=command, PYOPENCL_NO_CACHE="1")
    assert result.returncode == 0, result.stderr[-3000:]
    # Its compiler remarks on such things as `x == x`.
    log = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stderr)
    _, *parts = log.split(simulated.MARK)
    return dict(part.split("\n", 1) for part in parts)


@pytest.mark.sweep
@pytest.mark.parametrize("name", simulated.GRAPHS)
@pytest.mark.parametrize("limits", LIMITS)
def test_a_graph_is_right_and_has_no_race_or_overrun(limits, name):
    log = logs(LIMITS[limits], tuple(simulated.GRAPHS))[name]
    assert not log, log[:3000]


@pytest.mark.parametrize(
    ("sabotage", "name", "complaint"),
    [
        ("no barriers", "reduce along rows", "data race at local memory"),
        ("one element too many", "map", "Invalid write"),
    ],
)
def test_a_bad_kernel_is_caught(sabotage, name, complaint):
    assert complaint in logs((), (sabotage, name))[name]
