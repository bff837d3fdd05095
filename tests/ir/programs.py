"""Running the passes on a graph with no backend, to look at the program that they give."""

import attrs

from gorg.compiler.freeze import freeze
from gorg.compiler.lower import Lowering
from gorg.ir import expr, pipeline
from gorg.ir.expr import Apply
from gorg.ir.scope import Tuning

# Splitting reductions is off, so that a reduction is one kernel unless a test asks otherwise.
_TUNING = Tuning(fits_scratch=lambda row: True, few_outputs=0, chunk=1024)


def program_of(inputs, outputs, updates=None, **tuning):
    frozen = freeze(inputs, outputs, updates or {})
    lowered = Lowering(frozen, frozen.signature().symbols)
    steps, interface = lowered.builder.steps, lowered.interface
    return pipeline.optimize(steps, interface, attrs.evolve(_TUNING, **tuning))


def kinds(program):
    return [kernel.kind for kernel in program.kernels]


def temporaries(program):
    return [buffer for slot in program.slots for buffer in slot]


def count(program, primitive):
    """How many places in the program compute this primitive."""
    nests = (nest for kernel in program.kernels for nest in kernel.nests)
    parts = (part for nest in nests for part in expr.walk([*nest.bodies, *nest.values]))
    return sum(isinstance(part, Apply) and part.primitive == primitive for part in parts)


def printed_passes(printed):
    """From the name of each pass to the program after it, given what GORG_PRINT_IR wrote."""
    texts = {}
    for section in printed.split("== after ")[1:]:
        heading, _, text = section.rstrip().partition("\n")
        name, _, no_change = heading.partition(": ")
        texts[name] = list(texts.values())[-1] if no_change else text
    return texts
