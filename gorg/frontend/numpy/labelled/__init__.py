"""Series, frames, masked arrays and quantities in a trace: plain data, where that is right.

A `Labelled` stands for one, and for all that is computed from it. It is a node and a `Form`. What
is defined here gives the library's own answer, or makes the call raise if the data would not.
Everything else is refused. An argument is one from the start. A captured value stays the library's
until it meets a node. A transform gives plain arrays back.
"""

from gorg.frontend.numpy.labelled.arithmetic import binary as binary
from gorg.frontend.numpy.labelled.arithmetic import in_place as in_place
from gorg.frontend.numpy.labelled.arithmetic import unhooked as unhooked
from gorg.frontend.numpy.labelled.forms import take_off as take_off
from gorg.frontend.numpy.labelled.functions import call as call
from gorg.frontend.numpy.labelled.functions import for_gorg as for_gorg
from gorg.frontend.numpy.labelled.functions import method as method
from gorg.frontend.numpy.labelled.functions import of_ufunc as of_ufunc
from gorg.frontend.numpy.labelled.functions import require_callable as require_callable
from gorg.frontend.numpy.labelled.indexing import element as element
from gorg.frontend.numpy.labelled.indexing import item as item
from gorg.frontend.numpy.labelled.marks import CHANGING as CHANGING
from gorg.frontend.numpy.labelled.marks import Labelled as Labelled
from gorg.frontend.numpy.labelled.marks import is_buffer as is_buffer
from gorg.frontend.numpy.labelled.marks import is_involved as is_involved
from gorg.frontend.numpy.labelled.marks import is_labelled as is_labelled
from gorg.frontend.numpy.labelled.marks import is_unmarked as is_unmarked
from gorg.frontend.numpy.labelled.marks import like as like
from gorg.frontend.numpy.labelled.marks import marked as marked
from gorg.frontend.numpy.labelled.marks import plain as plain
from gorg.frontend.numpy.labelled.marks import require_changeable as require_changeable
from gorg.frontend.numpy.labelled.marks import stripped as stripped
