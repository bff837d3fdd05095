import pytest


@pytest.fixture(params=["numpy", "llvm"])
def backend(request):
    """Each backend in turn."""
    return request.param


@pytest.fixture(params=["llvm"])
def compiled_backend(request):
    """Each backend that generates code."""
    return request.param
