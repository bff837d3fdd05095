"""Choosing a backend from the `backend` and `device` arguments."""

from __future__ import annotations

from typing import Any

from gorg.backends.contract import Backend
from gorg.errors import BadValueError


def select_backend(name: str | None, device: Any) -> Backend | None:
    """None stands for "numpy", which compiles nothing. A backend is imported when first used."""
    if name == "numpy":
        return None
    if name in (None, "llvm"):
        from gorg.backends.llvm.backend import LlvmBackend

        return LlvmBackend()
    raise BadValueError(f"the backend is 'llvm', 'opencl' or 'numpy', not {name!r}")
