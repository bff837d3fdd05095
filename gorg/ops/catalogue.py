"""Every built-in op, by the name that it is saved under.

An op enters the table when its module is imported. These are the modules with ops that
`import gorg` leaves out. A test fails if one is missing.
"""

import gorg.ops.elementwise.activations
import gorg.ops.elementwise.exponents
import gorg.ops.fourier.transforms
import gorg.ops.linalg.determinants
import gorg.ops.linalg.general
import gorg.ops.linalg.least_squares
import gorg.ops.linalg.orthogonal
import gorg.ops.linalg.singular
import gorg.ops.linalg.symmetric
import gorg.ops.linalg.ties
import gorg.ops.linalg.triangular
import gorg.ops.reductions.norms
import gorg.ops.sorting.membership
import gorg.ops.sorting.selection
import gorg.ops.windows.convolution
import gorg.ops.windows.pooling  # noqa: F401
from gorg.ops.saved import OPS, RECORDS

__all__ = ["OPS", "RECORDS"]
