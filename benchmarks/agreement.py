"""Checking that two libraries compute the same thing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

RESULTS = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-9}
"""The most that any element may differ by, as a share of the greatest one."""

CHANGES = 0.02
"""The same for how a parameter changes, in the Euclidean norm. Adam divides a gradient by its own
size, so rounding decides the whole move of the odd element whose gradient is nearly zero."""


def differences(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> list[str]:
    """What is wrong between two records that `Session.record` wrote."""
    if set(ours) != set(theirs):
        return [f"one has {sorted(ours)} and the other {sorted(theirs)}"]
    found = []
    for name in ours:
        a, b = ours[name], theirs[name]
        if a.shape != b.shape:
            found.append(f"{name}: shapes {a.shape} and {b.shape}")
            continue
        order, limit = (np.inf, RESULTS[a.dtype]) if name == "results" else (2, CHANGES)
        error, size = (np.linalg.norm(x.ravel(), order) for x in (a - b, b))
        if not error <= limit * size < np.inf:  # NaN is a disagreement too.
            found.append(f"{name}: off by {error:.1e} in {size:.1e}, over the share of {limit:g}")
    return found


def require_agreement(ours: Any, theirs: Any, slack: float = 0) -> None:
    """To the square root of the precision, as a share of the greatest element, plus `slack`."""
    pairs = zip(*(x if isinstance(x, tuple) else [x] for x in (ours, theirs)), strict=True)
    for pair in pairs:
        a, b = map(np.asarray, pair)
        if a.shape != b.shape:
            raise AssertionError(f"shapes {a.shape} and {b.shape}")
        share = np.finfo(a.dtype).eps ** 0.5 if a.dtype.kind in "fc" else 0
        limit = share * np.abs(b[np.isfinite(b)]).max(initial=0) + slack
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, equal_nan=False)
