"""Cases for convolution, pooling and resizing."""

from functools import partial

import numpy as np

import gorg
from gorg.types.dtypes import NUM
from tests.ops.case import Case, ranked, rearranged
from tests.ops.windows import sliding

# fmt: off
CASES = [
    rearranged("conv1d", "a[n, 2, m]; a[3, 2, 3]; a[3]", partial(gorg.nn.conv1d, padding=1),
               lambda x, w, b: sliding.conv(x, w, 1, 1) + b[:, None], needs_rank=True),
    rearranged("conv2d", "a[n, 4, m, 5]; a[6, 2, 2, 3]",
               partial(gorg.nn.conv2d, stride=(2, 1), padding=(2, 1), dilation=(1, 2), groups=2),
               lambda x, w: sliding.conv(x, w, (2, 1), (2, 1), (1, 2), 2)),
    Case("max_pool2d", "a[n, m, 5]",
         partial(gorg.nn.max_pool2d, kernel_size=3, stride=2, padding=1),
         lambda x: sliding.pool(np.max, x, (3, 3), 2, 1), NUM, signed_zeros=False),
    rearranged("avg_pool1d", "a[n, m]",
               partial(gorg.nn.avg_pool1d, kernel_size=2, padding=1, count_include_pad=False),
               lambda x: sliding.pool(np.mean, x, (2,), 2, 1)),
    ranked("interpolate", "a[2, n, m]", partial(gorg.nn.interpolate, scale_factor=3),
           lambda x: np.repeat(x, 3, -1) + x.dtype.type(0), NUM, signed_zeros=False),
]
# fmt: on
