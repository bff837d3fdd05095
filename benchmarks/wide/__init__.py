"""Short programs from many fields, written as their users would write them.

They were chosen before any was timed. Each stays whatever its ratio, and is not rewritten to suit
gorg. To add one, decorate a function with `workload` in the module of its field.
"""

from benchmarks.wide import data, geometry, networks, physics, signals
from benchmarks.wide.workload import Workload

GROUPS = {
    module.__name__.rpartition(".")[2]: [x for x in vars(module).values() if type(x) is Workload]
    for module in (physics, geometry, data, signals, networks)
}
WORKLOADS = {x.name: x for group in GROUPS.values() for x in group}
