"""How each kind of kernel runs on a CPU."""

from __future__ import annotations

from collections.abc import Callable

from gorg.backends.llvm.schedules.base import Schedule
from gorg.backends.llvm.schedules.columns import Columns
from gorg.backends.llvm.schedules.contraction import Tiles
from gorg.backends.llvm.schedules.maps import Maps
from gorg.backends.llvm.schedules.rows import Cumulative, Rows
from gorg.backends.llvm.schedules.scatter import Scatter
from gorg.backends.llvm.target import Target
from gorg.ir.kernels import Kernel

SCHEDULES: dict[str, Callable[[Kernel, Target], Schedule]] = {
    "map": Maps,
    "reduce": Columns,
    "row": Rows,
    "contraction": Tiles,
    "cumulative": Cumulative,
    "scatter": Scatter,
}
