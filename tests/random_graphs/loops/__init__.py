"""Seeded random programs that update arrays in nested loops and branches.

Each is written out twice, for gorg and as plain Python that changes NumPy arrays in place, and the
second is the oracle for the first and for its derivatives.

    python -m tests.random_graphs llvm 0 2000 --loops
    python -m tests.random_graphs llvm 137 1 --loops --shrink  # prints the least case that fails
    python -m tests.random_graphs llvm 0 2000 --copies         # checks that updates are in place
"""

from tests.random_graphs.loops import copies
from tests.random_graphs.loops.cases import Case
from tests.random_graphs.loops.checking import check
from tests.random_graphs.loops.shrinking import shrunk

__all__ = ["Case", "check", "copies", "shrunk"]
