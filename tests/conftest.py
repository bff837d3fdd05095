"""The fixtures that choose a backend, and the choice of what `make test` runs.

`make test` leaves the cases that are marked `sweep` to `make test-sweeps`. Two marks divide the
cases of a test between them:

    @pytest.mark.sample(seed=range(5))                # The other seeds are a sweep.
    @pytest.mark.opencl_sample(dtype=[gorg.float32])  # This dtype also runs on OpenCL.

PoCL takes about 0.1 s to build each kernel, so a case whose `backend` or `compiled_backend` is
"opencl" is a sweep unless `opencl_sample` chooses it. A mark chooses the cases that have one of its
values for each parameter that it names, and several marks add up.
"""

import functools
import gc
import importlib
import os

import pytest

import gorg
from gorg.backends.selection import select_backend


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Mark the cases of one test function that are outside its samples."""
    made = yield
    if isinstance(made, list):
        cases = [item for item in made if hasattr(item, "callspec")]
        for case in cases:
            if not _is_in_sample(case):
                case.add_marker(pytest.mark.sweep)
        if cases:
            _require_known_values(cases)
    return made


def _is_in_sample(case):
    parameters = case.callspec.params
    if "opencl" in (parameters.get("backend"), parameters.get("compiled_backend")):
        return any(_chooses(mark, parameters) for mark in case.iter_markers("opencl_sample"))
    marks = list(case.iter_markers("sample"))
    return not marks or any(_chooses(mark, parameters) for mark in marks)


def _chooses(mark, parameters):
    return all(parameters[name] in values for name, values in mark.kwargs.items())


def _require_known_values(cases):
    """A value that was misspelt or renamed would otherwise leave the sample unnoticed."""
    first = cases[0]
    for mark in (*first.iter_markers("sample"), *first.iter_markers("opencl_sample")):
        for name, values in mark.kwargs.items():
            known = [case.callspec.params[name] for case in cases]
            unknown = [value for value in values if value not in known]
            assert not unknown, f"{first.originalname} has no case whose {name} is in {unknown}"


def pytest_collection_finish():
    """Keep thousands of collected tests out of each later pass of the garbage collector."""
    gc.collect()
    gc.freeze()


@functools.cache
def _opencl_problem():
    try:
        select_backend("opencl", None)
    except gorg.DeviceError as error:
        return str(error)
    return None


@pytest.fixture(scope="session")
def missing():
    """Skips for want of some part of OpenCL, or fails where all of it is known to be installed."""
    return pytest.fail if os.environ.get("GORG_TEST_REQUIRE_OPENCL") == "1" else pytest.skip


@pytest.fixture
def opencl(missing):
    """The name of the backend, if it has a device that works."""
    if problem := _opencl_problem():
        missing(problem)
    return "opencl"


@pytest.fixture(scope="session")
def torch():
    """For tests marked `peer`. No test module imports it, since all of them are collected."""
    return importlib.import_module("torch")


def _usable(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else request.param


@pytest.fixture(params=["numpy", "llvm", "opencl"])
def backend(request):
    """Each backend in turn."""
    return _usable(request)


@pytest.fixture(params=["llvm", "opencl"])
def compiled_backend(request):
    """Each backend that generates code."""
    return _usable(request)
