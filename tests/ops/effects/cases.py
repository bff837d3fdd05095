"""Cases for the ops that print or check a value as they pass it on."""

from functools import partial

import numpy as np

import gorg
from gorg.errors import DATA_ERRORS
from gorg.ops.effects.checking import guarded
from tests.ops.case import Case


def _always_met(error, x):
    return guarded(x, ~(x < x), error, "an element is below itself")


# fmt: off
CASES = [
    Case("check_numerics", "a[n]", gorg.check_numerics, np.copy),
    Case("debug_print", "a[n]", lambda x: gorg.debug_print("", x), np.copy),
    *(Case(f"require-{name}", "a[n]", partial(_always_met, error), np.copy)
      for name, error in DATA_ERRORS.items()),
]
# fmt: on
