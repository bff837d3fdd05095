"""The built-in ops, a folder for each family. `by_indices.py` is the one to read first.

Ops are made through their functions in the `gorg` namespace, which fill in ranks and axes.
"""

from gorg.ops.by_indices import ByIndices, ByIndicesDiff

__all__ = ["ByIndices", "ByIndicesDiff"]
