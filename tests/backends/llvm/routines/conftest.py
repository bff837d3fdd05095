import pytest

from tests.ops.test_compiled_cases import executable_cpus


@pytest.fixture(params=["host", *executable_cpus()])
def cpu(request, monkeypatch):
    """Each vector width that this machine can run, with two threads."""
    monkeypatch.setenv("GORG_NUM_THREADS", "2")
    if request.param != "host":
        monkeypatch.setenv("GORG_CPU", request.param)
