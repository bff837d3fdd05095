import pytest

import gorg
from tests.nn.widths import doubles


@pytest.fixture
def without_f64(monkeypatch):
    """Checks all that the test compiles, since f64 gives the same answers at half the speed."""
    graphs, original = [], gorg.Executable.__init__

    def recording(self, frozen, *args, **keywords):
        graphs.append(frozen)
        original(self, frozen, *args, **keywords)

    monkeypatch.setattr(gorg.Executable, "__init__", recording)
    yield
    assert graphs
    assert [found for graph in graphs for found in doubles(graph)] == []
