"""Timing the calls of several libraries in one process."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

_PAUSE = 0.02
_MOST_PAUSES = 10


def _wait_until_idle() -> None:
    """The threads of the library that ran before may spin for a while, and would take a core."""
    for _ in range(_MOST_PAUSES):
        start = time.process_time()
        time.sleep(_PAUSE)
        if time.process_time() - start < _PAUSE / 10:
            return


def median_time(call: Callable[[], Any], seconds: float = 0.1) -> float:
    """Of as many calls as fit in about `seconds`, and at least five."""
    _wait_until_idle()
    count = max(int(seconds / timeit.timeit(call, number=1)), 5)
    return float(np.median(timeit.repeat(call, number=1, repeat=count)))
