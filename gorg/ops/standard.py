"""What the `gorg` namespace says of itself to code that is written to the array API standard."""

from __future__ import annotations

from typing import Any, NoReturn

from gorg.errors import LeftOutError
from gorg.graph import source
from gorg.ops.base import check_device
from gorg.ops.dtype_info import isdtype
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.terms import MAX_RANK

_DEPENDS = "would give a shape that depends on the data"
_UNIQUE = (
    f"{_DEPENDS}\n  call NumPy's on the array and pass the result in;"
    " or, with s = gorg.sort(x), a new value starts wherever gorg.diff(s) != 0"
)
_LEFT_OUT = {
    "nonzero": f"{_DEPENDS}\n  write gorg.where(mask, x, 0) for x[mask],"
    " gorg.count_nonzero(mask) for how many, or gorg.argmax(mask) for the first",
    **dict.fromkeys(["unique_all", "unique_counts", "unique_inverse", "unique_values"], _UNIQUE),
    "unique": _UNIQUE,
    **dict.fromkeys(["complex64", "complex128", "fft"], "would need complex numbers"),
}


def missing(name: str) -> NoReturn:
    """For a name that `gorg` does not have."""
    if name in _LEFT_OUT:
        problem, *advice = f"there is no gorg.{name}: it {_LEFT_OUT[name]}".split("\n")
        raise LeftOutError("\n".join([source.located(problem), *advice]))
    raise AttributeError(f"module 'gorg' has no attribute {name!r}")


class Info:
    """The standard's inspection functions. A node is on no device, which they call None."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> None:
        return None

    def devices(self) -> list[None]:
        return [None]

    def default_dtypes(self, *, device: None = None) -> dict[str, DType]:
        check_device(device)
        return {"real floating": dtypes.F64, "integral": dtypes.I64, "indexing": dtypes.I64}

    def dtypes(self, *, device: None = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        found = (dtype for dtype in dtypes.ANY if kind is None or isdtype(dtype, kind))
        return {dtype.name: dtype for dtype in sorted(found, key=lambda x: (x.kind, x.itemsize))}
