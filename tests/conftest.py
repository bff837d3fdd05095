import functools
import importlib
import os

import pytest

import gorg
from gorg.backends.selection import select_backend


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
