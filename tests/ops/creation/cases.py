"""Cases for arrays made from sizes, and for random draws."""

import numpy as np
import scipy.stats

import gorg
from gorg.graph.node import like
from gorg.ops.creation.arrays import Count
from gorg.ops.creation.random import FlatIndex, Sample, floats
from gorg.types.dtypes import FLOAT, NUMBER
from tests.ops.case import (
    Case,
    Operand,
    looping,
    middling,
    positions,
    positive,
    ranked,
    same,
    smooth,
)

# fmt: off
CASES = [
    same("zeros_like", "a[n, 2]"),
    same("full_like", "a[n, 2]", True),
    same("ones_like", "a[n, 2]", dtype=np.int16),
    Case("full", "a[]; i64[n]", lambda x, y: gorg.full((y.shape[0], 2), x),
         lambda x, y: np.full((len(y), 2), x)),
    Case("arange", "a[n]", lambda x: gorg.arange(x.shape[-1], 0, -3),
         lambda x: np.arange(len(x), 0, -3)),
    Case("count", "a[n, 2]", Count(), lambda x: np.array(x.size).astype(x.dtype), NUMBER),
    Case("empty", "a[n]", lambda x: gorg.empty((x.shape[-1], 2), x.dtype),
         lambda x: np.zeros((len(x), 2), x.dtype)),
    Case("empty_like", "a[n, 2]", gorg.empty_like, np.zeros_like),
    Case("from_dlpack", "a[n]", gorg.from_dlpack, np.copy),
    looping("linspace", "a[]; a[2]; bool[n]", lambda x, y, z: gorg.linspace(x, y, z.shape[0]),
            lambda x, y, z: np.linspace(x, y, len(z))),
    looping("linspace-open", "a[n]",
            lambda x: x * gorg.linspace(-1, 2.5, x.shape[0], endpoint=False, dtype=x.dtype),
            lambda x: x * np.linspace(-1, 2.5, len(x), endpoint=False, dtype=x.dtype)),
    ranked("meshgrid", "a[n]; a[m]", lambda *xs: gorg.stack(gorg.meshgrid(*xs)),
           lambda *xs: np.stack(np.meshgrid(*xs))),
    Case("one_hot", ["a[m]", Operand("u8[n]", positions("m"))],
         lambda x, i: gorg.one_hot(i, x.shape[-1], dtype=x.dtype),
         lambda x, i: np.eye(len(x), dtype=x.dtype)[i]),
    Case("FlatIndex", "a[n, 1, m]", lambda x: FlatIndex()(like(x)),
         lambda x: np.arange(x.size, dtype=np.uint64).reshape(x.shape)),
    Case("uniform", "u64[n]; a[n]", lambda bits, x: x * floats("uniform", bits, x.dtype),
         lambda bits, x: x * np.ldexp((bits >> 63 - np.finfo(x.dtype).nmant).astype(x.dtype),
                                      -1 - np.finfo(x.dtype).nmant), FLOAT),
    smooth("truncated_normal", [Operand("u64[n]", middling), *[Operand("a[n]", positive)] * 2],
           lambda bits, x, y: Sample("truncated_normal")(bits, -x, y),
           lambda bits, x, y: scipy.stats.truncnorm.ppf(
               bits / 2**64, -x.astype(float), y.astype(float)).astype(x.dtype)),
]
# fmt: on
