"""Nests: tuples, lists, dicts, named tuples, dataclasses and attrs instances of leaves."""

from gorg.tree.arrays import MASKED as MASKED
from gorg.tree.arrays import is_masked as is_masked
from gorg.tree.arrays import ravel
from gorg.tree.arrays import to_numpy as to_numpy
from gorg.tree.containers import Opaque as Opaque
from gorg.tree.structure import LEAF as LEAF
from gorg.tree.structure import Fixed as Fixed
from gorg.tree.structure import Structure as Structure
from gorg.tree.structure import flatten as flatten
from gorg.tree.structure import leaves, map
from gorg.tree.structure import shallow as shallow
from gorg.tree.structure import split as split

__all__ = ["leaves", "map", "ravel"]
