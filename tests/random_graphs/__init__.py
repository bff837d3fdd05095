"""Seeded random graphs that are well typed, and a check of a backend against "numpy" on them.

The test suite runs a few. For a longer hunt:

    python -m tests.random_graphs llvm 0 2000
"""

from tests.random_graphs.basic import Mirror
from tests.random_graphs.checking import check
from tests.random_graphs.graph import RandomGraph

__all__ = ["Mirror", "RandomGraph", "check"]
