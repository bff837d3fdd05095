import pytest

from gorg.backends.opencl import driver as drivers


@pytest.fixture
def driver(opencl, monkeypatch):
    """A new driver for the default device, which a test may alter. It is the only one listed."""
    real = drivers.best_driver()
    new = drivers.Driver(real._cl, real._device)
    monkeypatch.setattr(drivers, "_devices", [new])
    return new
