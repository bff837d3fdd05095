"""The table of op cases, which `test_cases.py` and `test_compiled_cases.py` go through.

A new op needs one row, in the `cases.py` of the folder that is named after its family.
"""

from tests.ops.control import cases as control
from tests.ops.creation import cases as creation
from tests.ops.decompositions import cases as decompositions
from tests.ops.effects import cases as effects
from tests.ops.elementwise import cases as elementwise
from tests.ops.fourier import cases as fourier
from tests.ops.indexing import cases as indexing
from tests.ops.linalg import cases as linalg
from tests.ops.products import cases as products
from tests.ops.reductions import cases as reductions
from tests.ops.rewrites import cases as rewrites
from tests.ops.shapes import cases as shapes
from tests.ops.sorting import cases as sorting
from tests.ops.windows import cases as windows

ELEMENTWISE = elementwise.ROWS

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "broadcasts": elementwise.CASES,
    "shapes": shapes.CASES,
    "creation": creation.CASES,
    "indexing": indexing.CASES,
    "reductions": reductions.CASES,
    "products": products.CASES,
    "sorting": sorting.CASES,
    "control": control.CASES,
    "effects": effects.CASES,
    "windows": windows.CASES,
    "linalg": linalg.CASES,
    "fourier": fourier.CASES,
    "decompositions": decompositions.CASES,
    "rewrites": rewrites.CASES,
}
CASES = [case for family in FAMILIES.values() for case in family]
