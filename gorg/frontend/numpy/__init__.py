"""NumPy's functions and ufuncs on nodes. `dispatch.py` looks a call up in one of two tables.

A new function is a row of `FUNCTIONS` in `functions.py`, or of `UFUNCS` in `ufuncs.py`, and an
expression in `tests/frontend/numpy/test_functions.py`. A row that is longer than a lambda goes in
the file for its family, such as `creation`, `layout`, `elementwise`, `reductions` or `products`.
The rows for linear algebra and Fourier transforms are in `algebra.py`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

Row: TypeAlias = Callable[..., Any]
"""It gets what NumPy requires by position, and those options that it lists by name."""


def then(finish: Row, row: Row) -> Row:
    """`finish` of the row's result. It takes the row's options."""
    return wraps(row)(lambda *args, **options: finish(row(*args, **options)))
