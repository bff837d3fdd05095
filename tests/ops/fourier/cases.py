"""Cases for `gorg.fft` and the ops behind it."""

from functools import partial

import numpy as np

import gorg
from gorg.types.dtypes import FLOAT, INEXACT
from tests.ops.case import rearranged


def _case(name, operands, *args, dtypes=INEXACT, least=1, **options):
    def applied(library, x):
        return getattr(library, name.split("-")[0])(x, *args, **options)

    ours, theirs = partial(applied, gorg.fft), partial(applied, np.fft)
    return rearranged(name, operands, ours, theirs, dtypes=dtypes, least=least)


CASES = [
    _case("fft", "a[m, n]"),
    _case("ifft", "a[n, 3]", 6, -2, least=0),
    _case("rfft", "a[m, n]", dtypes=FLOAT, norm="ortho"),
    _case("irfft", "a[m, n]", least=2),
    _case("hfft", "a[n, 2]", 5, -2, least=0),
    _case("fftshift", "a[m, n]", -1, least=0),
]
